package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"godel.dev/godel/internal/base/home"
)

// start runs godeld with exactly these variables and flags. Of two values of a variable the last counts.
func start(ctx context.Context, local home.Home, variables, flags []string) (home.Stack, error) {
	const largestLog = 16 << 20
	if info, err := os.Stat(local.LogFile()); err == nil && info.Size() > largestLog {
		_ = os.Rename(local.LogFile(), local.LogFile()+".old")
	}
	log, err := os.OpenFile(local.LogFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return home.Stack{}, err
	}
	defer log.Close()
	before, err := log.Stat()
	if err != nil {
		return home.Stack{}, err
	}
	daemon, err := daemonCommand(local, append([]string{"--fresh"}, flags...)...)
	if err != nil {
		return home.Stack{}, err
	}
	daemon.Env = slices.Concat(variables, []string{"GODEL_HOME=" + string(local)})
	withholdInheritedFiles()
	daemon.Stdout, daemon.Stderr, daemon.SysProcAttr = log, log, &syscall.SysProcAttr{Setsid: true}
	if err := daemon.Start(); err != nil {
		return home.Stack{}, err
	}
	exited := make(chan error, 1)
	go func() { exited <- daemon.Wait() }()
	for {
		select {
		case <-exited:
			said, _ := os.ReadFile(local.LogFile())
			return home.Stack{}, fmt.Errorf("godeld did not start; %s says:\n%s", local.LogFile(), said[max(min(before.Size(), int64(len(said))), int64(len(said))-2000):])
		case <-ctx.Done():
			return home.Stack{}, errors.Join(ctx.Err(), daemon.Process.Signal(syscall.SIGTERM))
		case <-time.After(2 * time.Millisecond):
			if stack, running := local.Stack(); running {
				return stack, nil
			}
		}
	}
}

// withholdInheritedFiles keeps a caller's pipes and locks, such as make's or flock's, from staying
// open for as long as the stack runs.
func withholdInheritedFiles() {
	open, _ := os.ReadDir("/dev/fd")
	for _, entry := range open {
		if descriptor, err := strconv.Atoi(entry.Name()); err == nil && descriptor > syscall.Stderr {
			syscall.CloseOnExec(descriptor)
		}
	}
}

func findDaemon() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	if self, err = filepath.EvalSymlinks(self); err != nil {
		return "", err
	}
	for _, candidate := range []string{filepath.Join(filepath.Dir(self), "godeld"), "godeld"} {
		if path, err := exec.LookPath(candidate); err == nil {
			return filepath.EvalSymlinks(path)
		}
	}
	return "", fmt.Errorf("godeld is neither beside %s nor on PATH; `make build` makes it", self)
}

// daemonCommand runs godeld. An ordinary user's goes into a systemd scope of its own where one can
// be had, which is what lets it put limits on sandboxes.
func daemonCommand(local home.Home, args ...string) (*exec.Cmd, error) {
	daemon, err := findDaemon()
	if err != nil {
		return nil, err
	}
	command := exec.Command(daemon, args...)
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); err == nil && os.Geteuid() != 0 {
		inScope := func(words ...string) *exec.Cmd {
			return exec.Command("systemd-run", append([]string{"--user", "--scope", "--quiet", "--collect", "--property=Delegate=yes", "--"}, words...)...)
		}
		if inScope("true").Run() == nil {
			command = inScope(command.Args...)
		}
	}
	command.Env = append(os.Environ(), "GODEL_HOME="+string(local))
	return command, nil
}
