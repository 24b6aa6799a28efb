package firecracker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"godel.dev/godel/internal/base/proc"
	"godel.dev/godel/services/microvm-driver/internal/monitor"
)

// gate becomes the jailer once it is sent a line, and exits if this process dies before that.
const gate = `read -r line && exec "$@" </dev/null`

// start runs a fresh Firecracker and has configure make a machine of it. A failure leaves no process.
func (v *vmm) start(ctx context.Context, machine monitor.Machine, configure func(chroot) error) error {
	root, err := v.newChroot(machine)
	if err != nil {
		return fmt.Errorf("prepare the jail: %w", err)
	}
	console, err := os.OpenFile(machine.ConsolePath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer console.Close()
	earlier, _ := console.Seek(0, io.SeekEnd)

	command := v.command(machine)
	command.Stdout, command.Stderr = console, console
	release, err := command.StdinPipe()
	if err != nil {
		return err
	}
	defer release.Close()
	offMainThread(func() { err = machine.Cgroup.Fork(v.home, command.SysProcAttr, command.Start) })
	if command.Process == nil {
		return fmt.Errorf("start the jailer: %w", err)
	}
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = command.Wait()
	}()
	abort := func(cause error) error {
		_ = command.Process.Kill()
		<-exited
		return withConsoleTail(cause, machine.ConsolePath(), earlier)
	}
	if err != nil {
		return abort(err)
	}
	if err := recordAndRelease(machine, command.Process.Pid, release); err != nil {
		return abort(err)
	}
	if err := awaitAPI(ctx, root, exited); err != nil {
		return abort(err)
	}
	if err := configure(root); err != nil {
		return abort(err)
	}
	return nil
}

// command leaves out --daemonize and --new-pid-ns, which would lose the console and change the pid,
// and all options for cgroups, with which the jailer could move to another.
func (v *vmm) command(machine monitor.Machine) *exec.Cmd {
	id := strconv.Itoa(v.HostID)
	command := exec.Command("/bin/sh", "-c", gate, "sh", v.Jailer,
		"--id", machine.Name, "--uid", id, "--gid", id, "--exec-file", v.Firecracker,
		"--chroot-base-dir", filepath.Join(machine.Dir, jailsFolder), "--", "--api-sock", "/"+apiSocket)
	command.Env = []string{}
	// All machines have one uid, so only namespaces keep their monitors from each other.
	command.SysProcAttr = &syscall.SysProcAttr{
		Setsid:     true,
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWIPC,
	}
	return command
}

// offMainThread runs do on a thread that may step into another cgroup.
func offMainThread(do func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if syscall.Gettid() != os.Getpid() {
		do()
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		offMainThread(do)
	}()
	<-done
}

func recordAndRelease(machine monitor.Machine, pid int, release io.Writer) error {
	id, err := proc.Identify(pid)
	if err != nil {
		return err
	}
	if err := machine.Started(id); err != nil {
		return err
	}
	_, err = io.WriteString(release, "\n")
	return err
}

func awaitAPI(ctx context.Context, root chroot, exited <-chan struct{}) error {
	for {
		if conn, err := root.dial(ctx, apiSocket); err == nil {
			return conn.Close()
		}
		select {
		case <-exited:
			return errors.New("the jailer or Firecracker exited while starting")
		case <-ctx.Done():
			return fmt.Errorf("wait for Firecracker's API: %w", ctx.Err())
		case <-time.After(time.Millisecond):
		}
	}
}

// withConsoleTail adds the last of what was written to the console after the given offset.
func withConsoleTail(cause error, path string, offset int64) error {
	console, err := os.Open(path)
	if err != nil {
		return cause
	}
	defer console.Close()
	tail := make([]byte, 1000)
	end, _ := console.Seek(0, io.SeekEnd)
	size, _ := console.ReadAt(tail, max(offset, end-int64(len(tail))))
	if tail = bytes.TrimSpace(tail[:size]); len(tail) == 0 {
		return cause
	}
	return fmt.Errorf("%w; its console says %q", cause, tail)
}
