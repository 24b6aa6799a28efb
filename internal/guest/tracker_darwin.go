package guest

import (
	"maps"
	"syscall"
)

// On macOS processes carry no tag, and a command is known only by its process group.
func withTag(_ tag, fork func()) { fork() }

func tagOf(int) (tag, bool) { return 0, false }

// tracker remembers the process groups that have outlived their leaders.
type tracker struct {
	groups map[int]tag
}

func (t *tracker) leaderExited(pid int, owner tag) {
	if t.groups == nil {
		t.groups = map[int]tag{}
	}
	t.groups[pid] = owner
	t.forgetEnded()
}

func (t *tracker) findGroups(selected func(tag) bool, visit func(group int, t tag)) {
	t.forgetEnded()
	for group, owner := range t.groups {
		if selected(owner) {
			visit(group, owner)
		}
	}
}

// forgetEnded drops groups that are empty, or that have a leader again and so are someone else's.
func (t *tracker) forgetEnded() {
	maps.DeleteFunc(t.groups, func(group int, _ tag) bool {
		return syscall.Kill(-group, 0) != nil || syscall.Kill(group, 0) == nil
	})
}

// KillTagged does nothing on macOS, where the processes of a dead guest cannot be told from others.
func KillTagged([]byte) {}

// HoldTagged does nothing here either.
func HoldTagged([]byte, int, bool) {}
