package jail

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

// Exec confines the calling process and turns it into the Boot's Program. It returns only an error.
func Exec(boot Boot, control *os.File) error {
	runtime.LockOSThread()
	hooks, err := Enter(boot, nil)
	if err != nil {
		return err
	}
	if err := hooks.PrepareLauncher(); err != nil {
		return err
	}
	ReportBoot(control, nil)
	if _, err := control.Read(make([]byte, 1)); err != nil {
		return errors.New("the driver is gone")
	}
	if writable := boot.Program.WritableFD; writable != 0 {
		if err := unix.Dup3(writable, 0, 0); err != nil {
			return err
		}
		// A call that "fails" with error 0 returns 0, which is now the writable descriptor.
		redirect := when(unix.BPF_JEQ, unix.SYS_OPENAT, load(argument(2)), when(unix.BPF_JEQ, unix.O_RDWR, fail(0)), allow())
		if _, err := install(slices.Concat(load(callOffset), redirect, allow()), 0); err != nil {
			return err
		}
	}
	argv := boot.Program.Argv
	return fmt.Errorf("starting %s: %w", argv[0], unix.Exec(argv[0], argv, []string{}))
}
