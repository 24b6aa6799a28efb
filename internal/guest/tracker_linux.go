package guest

import (
	"errors"
	"iter"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// On Linux a process carries its tag in its soft RLIMIT_LOCKS. The kernel has not used that limit
// since 2.4, and it is inherited through setsid, double forks and a cleared environment.

// tagLimit is RLIMIT_RSS, which is as unused, in a guest that is itself another's command.
var tagLimit = sync.OnceValue(func() int {
	var inherited unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_LOCKS, &inherited) == nil && inherited.Cur != inherited.Max {
		return unix.RLIMIT_RSS
	}
	return unix.RLIMIT_LOCKS
})

// withTag runs fork while the guest itself has the tag. It must not run on the launcher's thread,
// where a jail turns setting this limit into a no-op. If the host's hard limit leaves no room for
// tags, commands are known only by their process groups.
func withTag(t tag, fork func()) {
	var original unix.Rlimit
	if unix.Getrlimit(tagLimit(), &original) == nil &&
		unix.Setrlimit(tagLimit(), &unix.Rlimit{Cur: uint64(t), Max: original.Max}) == nil {
		defer unix.Setrlimit(tagLimit(), &original) //nolint:errcheck // It was just allowed.
	}
	fork()
}

// tracker finds the process groups of commands. Here the processes themselves hold all it needs.
type tracker struct{}

func (tracker) leaderExited(int, tag) {}

func (tracker) findGroups(selected func(tag) bool, visit func(group int, t tag)) {
	self := os.Getpid()
	for found := range taggedProcesses(selected) {
		// The guest's own dead child may have forked just now, so it calls for another look.
		if !found.dead || found.parent == self {
			visit(found.group, found.tag)
		}
	}
}

// KillTagged kills what is left of the commands and tools of a guest that has died, given its key.
// It is for guests without a PID namespace to take their processes with them.
func KillTagged(key []byte) {
	guest := newTagSource(key).guest
	// A process that is stuck in the kernel has its SIGKILL, and need not be waited for.
	deadline := time.Now().Add(5 * time.Second)
	for pause := killBackoff(); time.Now().Before(deadline); {
		left := false
		for found := range taggedProcesses(func(t tag) bool { return t&guestMask == guest }) {
			// Not by group: a guest that died in a fork has a tag, and may share its group with anyone.
			if !found.dead && syscall.Kill(found.pid, syscall.SIGKILL) == nil {
				left = true
			}
		}
		if !left {
			return
		}
		time.Sleep(pause.Next())
	}
}

// HoldTagged stops the commands of the guest with that key, from outside, or lets them go on.
func HoldTagged(key []byte, guestPid int, held bool) {
	guest, signal := newTagSource(key).guest, syscall.SIGCONT
	if held {
		signal = syscall.SIGSTOP
	}
	// Each pass finds the children that were forked during the one before.
	const mostPasses = 100
	told := map[int]bool{}
	for pass, before := 0, -1; pass < mostPasses && len(told) > before; pass++ {
		before = len(told)
		for found := range taggedProcesses(func(t tag) bool { return t&guestMask == guest }) {
			// The guest itself has a tag while it forks.
			if !found.dead && !told[found.pid] && found.pid != guestPid {
				_ = syscall.Kill(found.pid, signal)
				told[found.pid] = true
			}
		}
	}
}

type taggedProcess struct {
	procStat
	pid, group int
	tag        tag
}

// taggedProcesses never yields the caller. It starts with the newest, the likeliest to be forking.
func taggedProcesses(selected func(tag) bool) iter.Seq[taggedProcess] {
	return func(yield func(taggedProcess) bool) {
		listing, err := os.Open("/proc")
		if err != nil {
			return
		}
		names, _ := listing.Readdirnames(-1)
		_ = listing.Close()
		self := os.Getpid()
		for _, name := range slices.Backward(names) {
			pid, err := strconv.Atoi(name)
			if err != nil || pid == self {
				continue
			}
			if t, ok := tagOf(pid); ok && selected(t) {
				if found, ok := inspect(pid, t); ok && !yield(found) {
					return
				}
			}
		}
	}
}

func tagOf(pid int) (tag, bool) {
	var limit unix.Rlimit
	err := unix.Prlimit(pid, tagLimit(), nil, &limit)
	if !errors.Is(err, syscall.EPERM) || syscall.Kill(pid, 0) != nil {
		return tag(limit.Cur), err == nil
	}
	// prlimit is refused for a process that changed its user or group, even if it can be killed.
	limits, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/limits")
	_, line, _ := strings.Cut(string(limits), map[int]string{unix.RLIMIT_LOCKS: "Max file locks", unix.RLIMIT_RSS: "Max resident set"}[tagLimit()])
	soft, _, _ := strings.Cut(strings.TrimSpace(line), " ")
	value, err := strconv.ParseUint(soft, 10, 64)
	return tag(value), err == nil
}

func inspect(pid int, t tag) (taggedProcess, bool) {
	group, err := syscall.Getpgid(pid)
	if err != nil {
		return taggedProcess{}, false
	}
	found := taggedProcess{pid: pid, group: group, tag: t}
	found.procStat, _ = readStat(pid)
	return found, true
}
