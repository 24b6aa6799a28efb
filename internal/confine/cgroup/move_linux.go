package cgroup

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"
)

// moveAsItsUser writes a thread's id with that thread's user as the effective one. Without the host's root, v1 accepts
// nothing else. It takes the root of a user namespace that has that user.
func moveAsItsUser(dir, name, thread string) error {
	status, err := os.ReadFile("/proc/" + thread + "/status")
	if err != nil {
		return syscall.ESRCH
	}
	_, ids, _ := strings.Cut(string(status), "\nUid:")
	var user uintptr
	if _, err := fmt.Sscan(ids, &user); err != nil {
		return err
	}
	own, done := os.Geteuid(), make(chan error)
	go func() {
		// The thread stays locked, and so ends with this goroutine. syscall.Setresuid would change all the others too.
		runtime.LockOSThread()
		const unchanged = ^uintptr(0)
		if _, _, errno := syscall.RawSyscall(syscall.SYS_SETRESUID, unchanged, user, unchanged); errno != 0 {
			done <- errno
			return
		}
		done <- errors.Join(syscall.Setfsuid(own), write(dir, name, thread))
	}()
	return <-done
}
