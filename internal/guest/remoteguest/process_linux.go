package remoteguest

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/guest"
)

// protectFromCommands keeps commands, which have the guest's user, out of its memory, and has the kernel pick
// them first when memory runs out.
func protectFromCommands() (aroundFork func(func()), err error) {
	// The file is root's once the process is closed.
	if score, err := unix.Open("/proc/self/oom_score_adj", unix.O_RDWR|unix.O_CLOEXEC, 0); err == nil {
		own := make([]byte, 16)
		length, _ := unix.Read(score, own)
		aroundFork = func(fork func()) {
			_, _ = unix.Write(score, []byte("1000"))
			fork()
			_, _ = unix.Write(score, own[:max(length, 0)])
		}
	}
	return aroundFork, unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
}

// ownsEveryProcess is so for the first process of a container. It then needs no tags, which a
// command can shed, and one signal reaches all of them at once.
func ownsEveryProcess() bool { return os.Getpid() == 1 }

func pauseCommands(tagKey []byte, paused bool) error {
	if !ownsEveryProcess() {
		guest.HoldTagged(tagKey, os.Getpid(), paused)
		return nil
	}
	signal := unix.SIGCONT
	if paused {
		signal = unix.SIGSTOP
	}
	if err := unix.Kill(-1, signal); !errors.Is(err, unix.ESRCH) {
		return err
	}
	return nil
}

func killCommands(tagKey []byte) {
	if ownsEveryProcess() {
		_ = unix.Kill(-1, unix.SIGKILL)
	}
	guest.KillTagged(tagKey)
}

// countOutOfMemory reads the container's cgroup, or else the counter of a machine that is all the sandbox's.
// Without a whole /sys this is a jail on another's machine, where neither says anything of the sandbox.
func countOutOfMemory() int {
	if _, err := os.Stat("/sys/class"); err != nil {
		return 0
	}
	for _, name := range []string{"/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control", "/proc/vmstat"} {
		content, _ := os.ReadFile(name)
		if _, rest, found := strings.Cut(string(content), "\noom_kill "); found {
			line, _, _ := strings.Cut(rest, "\n")
			count, _ := strconv.Atoi(line)
			return count
		}
	}
	return 0
}
