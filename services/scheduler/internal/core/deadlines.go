package core

import (
	"cmp"
	"container/heap"
	"time"

	"godel.dev/godel/pkg/api"
)

// deadlineHeap has the earliest deadline on top. One that its sandbox no longer has is dropped when it surfaces.
type deadlineHeap []deadline

type deadline struct {
	at      time.Time
	sandbox *Sandbox
}

func (t *deadlineHeap) add(sandbox *Sandbox) { heap.Push(t, deadline{sandbox.Deadline, sandbox}) }

// first returns the sandbox whose deadline is next, or nil.
func (t *deadlineHeap) first() *Sandbox {
	for len(*t) > 0 {
		if top := (*t)[0]; top.at.Equal(top.sandbox.Deadline) {
			return top.sandbox
		}
		heap.Pop(t)
	}
	return nil
}

func (t *deadlineHeap) Len() int { return len(*t) }

func (t *deadlineHeap) Swap(i, j int) { (*t)[i], (*t)[j] = (*t)[j], (*t)[i] }

func (t *deadlineHeap) Push(item any) { *t = append(*t, item.(deadline)) }

func (t *deadlineHeap) Less(i, j int) bool {
	a, b := (*t)[i], (*t)[j]
	return cmp.Or(a.at.Compare(b.at), byOrder(a.sandbox, b.sandbox)) < 0
}

func (t *deadlineHeap) Pop() any {
	last := len(*t) - 1
	item := (*t)[last]
	(*t)[last], *t = deadline{}, (*t)[:last]
	return item
}

// expire acts on one sandbox whose TTL has ended, that has not started in time, or whose work is due.
func (s *step) expire() bool {
	sandbox := s.deadlines.first()
	if sandbox == nil || sandbox.Deadline.After(s.now) {
		return false
	}
	if sandbox.View.State.Ended() {
		s.expireWork(sandbox)
		return true
	}
	if s.pauseExpired(sandbox) {
		return true
	}
	view := sandbox.View
	view.Reason = api.ReasonExpired
	if view.State == api.Starting {
		view.Reason = api.ReasonStartTimeout
		view.Error = api.Errorf(api.CodeTimeout, "node %s did not start the sandbox within %s", view.Node, sandbox.startTimeout())
		// It may be the team's own repository or image that is slow.
		s.countAgainst(view.Backend, view.Team, view.Team)
		if next := s.nextTry(sandbox, view.Reason, view.Error); next != nil && sandbox.mayStartTwice() {
			s.startNextGeneration(sandbox, next, sandbox.SpawnCause)
			return true
		}
	}
	s.stop(sandbox, view, api.DefaultGrace, sandbox.SpawnCause)
	return true
}
