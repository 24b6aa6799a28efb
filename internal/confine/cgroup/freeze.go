package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// CanFreeze reports whether Freeze works here.
func (g Group) CanFreeze() bool { return g.Dirs[Pids] != "" && (g.Unified || g.Freezer != "") }

func (g Group) frozenDir() string {
	if g.Unified {
		return filepath.Join(g.pidsDir(), "frozen")
	}
	return g.Freezer
}

func (g Group) threadsFile() string {
	if g.Unified {
		return "cgroup.threads"
	}
	return "tasks"
}

// Freeze suspends every thread under the process limit but the guest's own. They are moved into a
// frozen group only now, which keeps that group off the spawn path and the guest out of it.
func (g Group) Freeze(ctx context.Context, guestPid int) error {
	// Threads stay in the frozen group after a thaw, and their children are born there.
	seen := map[string]bool{}
	for _, thread := range readFields(g.frozenDir(), g.threadsFile()) {
		seen[thread] = true
	}
	unfrozen := g.unseenThreads(guestPid, seen)
	if len(seen) == 0 {
		return nil
	}
	if err := g.createFrozen(); err != nil {
		return err
	}
	// Each pass finds what was forked during the one before.
	for ; len(unfrozen) > 0; unfrozen = g.unseenThreads(guestPid, seen) {
		if err := errors.Join(g.moveToFrozen(unfrozen), ctx.Err()); err != nil {
			return err
		}
	}
	// A thread that is stuck in the kernel freezes when it comes out, and need not be waited for.
	for pause := 100 * time.Microsecond; pause < time.Second && !g.isFrozen(); pause *= 2 {
		time.Sleep(pause)
	}
	return nil
}

// createFrozen makes the frozen group if need be, and freezes it.
func (g Group) createFrozen() error {
	frozen := g.frozenDir()
	if err := os.MkdirAll(frozen, 0o755); err != nil {
		return err
	}
	if g.Unified {
		return errors.Join(write(frozen, "cgroup.type", "threaded"), write(frozen, "cgroup.freeze", 1))
	}
	return write(frozen, "freezer.state", "FROZEN")
}

// unseenThreads lists the commands' threads that are not in seen, and adds them to it.
func (g Group) unseenThreads(guestPid int, seen map[string]bool) (unseen []string) {
	var threads []string
	// The commands of a nested jail may have made groups of their own.
	for _, dir := range groupsAt(g.pidsDir()) {
		threads = append(threads, readFields(dir, g.threadsFile())...)
	}
	for _, thread := range threads {
		if seen[thread] {
			continue
		}
		if _, err := os.Stat(fmt.Sprintf("/proc/%d/task/%s", guestPid, thread)); err != nil {
			seen[thread], unseen = true, append(unseen, thread)
		}
	}
	return unseen
}

func (g Group) moveToFrozen(threads []string) error {
	for _, thread := range threads {
		err := write(g.frozenDir(), g.threadsFile(), thread)
		// A thread may change its user meanwhile.
		for tries := 0; errors.Is(err, syscall.EACCES) && os.Geteuid() == 0 && tries < 10; tries++ {
			err = moveAsItsUser(g.frozenDir(), g.threadsFile(), thread)
		}
		if err != nil && !errors.Is(err, syscall.ESRCH) {
			return err
		}
	}
	return nil
}

func (g Group) isFrozen() bool {
	if g.Unified {
		return readCounter(g.frozenDir(), "cgroup.events", "frozen") == 1
	}
	return slices.Contains(readFields(g.frozenDir(), "freezer.state"), "FROZEN")
}

// Thaw undoes Freeze. It does nothing to a group that was never frozen.
func (g Group) Thaw() error {
	if !g.CanFreeze() {
		return nil
	}
	name, value := "freezer.state", "THAWED"
	if g.Unified {
		name, value = "cgroup.freeze", "0"
	}
	if err := write(g.frozenDir(), name, value); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
