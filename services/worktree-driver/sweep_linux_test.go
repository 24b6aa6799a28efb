package worktree

import (
	"context"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/confine/cgroup"
	"godel.dev/godel/internal/testkit/hosttest"
)

func prepareStackProcess(driverDir string) error {
	if err := unix.Setrlimit(unix.RLIMIT_RTTIME, &unix.Rlimit{Cur: hosttest.Mark(driverDir), Max: unix.RLIM_INFINITY}); err != nil {
		return err
	}
	return restrictHost()
}

func sweepHost(driverDir string) (left []string) {
	// A process in v1's freezer outlives SIGKILL.
	stack := cgroup.Own().Child(hostenv.CgroupName(driverDir))
	frozen, _ := os.ReadDir(stack.Freezer)
	for _, entry := range frozen {
		_ = stack.Child(entry.Name()).Thaw()
	}
	for id, command := range hosttest.MarkedProcesses(driverDir) {
		left = append(left, "the process "+command)
		_ = id.End(context.Background(), syscall.SIGKILL)
	}
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	for line := range strings.Lines(string(mounts)) {
		if target := strings.Fields(line)[4]; strings.HasPrefix(target, driverDir) {
			left = append(left, "the mount "+target)
			_ = unix.Unmount(target, unix.MNT_DETACH)
		}
	}
	return append(left, hosttest.RemoveStackCgroups(hostenv.CgroupName(driverDir))...)
}
