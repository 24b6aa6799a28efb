package node

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// lingerTimeout is how long a node that shuts down goes on with sandboxes whose files are saved. Their
// users have been told of the end, and the node may never come back.
const lingerTimeout = 5 * time.Second

// state is where a sandbox is in its life on this node. The scheduler has its own, coarser view, api.State.
type state string

// Whether the commands are paused is no state of its own: it can change in any of the four live
// states, running to lost, and the freezer has it.
const (
	// stateStarting: the files are fetched, an instance is claimed and the job is started.
	stateStarting state = "starting"
	// stateAdopting: the node has restarted, and finds out from the record where the sandbox was.
	stateAdopting state = "adopting"

	// stateRunning: the guest is connected, or is being dialled again.
	stateRunning state = "running"
	// stateHibernated: the sandbox is paused, its memory is in a file, and it has no processes.
	stateHibernated state = "hibernated"
	// stateExited: the job has ended, which is reported, or a restart has broken off a stop. A stop order follows.
	stateExited state = "exited"
	// stateLost: the guest is gone, which is reported. The scheduler answers with a stop order.
	stateLost state = "lost"

	// stateStopping: the commands are ended.
	stateStopping state = "stopping"
	// stateSaving: the job's output and a snapshot of the files are stored.
	stateSaving state = "saving"
	// stateDeriving: git turns the saved work into a bundle and a patch. The end may be reported already.
	stateDeriving state = "deriving"
	// stateUnsaved: saving has failed. The files are kept until the next stop order.
	stateUnsaved state = "unsaved"
	// stateDestroying: the instance is destroyed, the end is reported and the record is removed.
	stateDestroying state = "destroying"
	stateGone       state = "gone"
)

// states is the state machine. A step does a state's work, or handles one event, and returns the next
// state. That is the same state or one of next. Calls are refused in a state that is closed.
var states = map[state]struct {
	step   func(*sandbox, context.Context) state
	next   []state
	closed bool
}{
	stateStarting:   {step: (*sandbox).start, next: []state{stateRunning, stateDestroying}},
	stateAdopting:   {step: (*sandbox).adopt, next: []state{stateRunning, stateHibernated, stateDeriving, stateUnsaved, stateDestroying}},
	stateRunning:    {step: (*sandbox).whileRunning, next: []state{stateHibernated, stateExited, stateLost, stateStopping}},
	stateHibernated: {step: (*sandbox).whileHibernated, next: []state{stateRunning, stateStopping}},
	stateExited:     {step: (*sandbox).whileExited, next: []state{stateStopping}},
	stateLost:       {step: (*sandbox).whileLost, next: []state{stateStopping}, closed: true},
	stateStopping:   {step: (*sandbox).stop, next: []state{stateSaving, stateDestroying}, closed: true},
	stateSaving:     {step: (*sandbox).save, next: []state{stateDeriving, stateUnsaved, stateDestroying}, closed: true},
	stateDeriving:   {step: (*sandbox).derive, next: []state{stateDestroying}, closed: true},
	stateUnsaved:    {step: (*sandbox).whileUnsaved, next: []state{stateSaving}, closed: true},
	stateDestroying: {step: (*sandbox).destroy, next: []state{stateGone}, closed: true},
}

// run is the sandbox's goroutine. If ctx ends first, the sandbox stays as it is. The next run of the
// node adopts it if it has a record, and starts it anew if not. A sandbox that is to be destroyed still is,
// or the next run could thaw the source of a migration beside its target.
func (s *sandbox) run(ctx context.Context, current state) {
	defer s.release()
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(lingerTimeout, cancel) })()
	for current != stateGone {
		within := ctx
		if current == stateDeriving || current == stateDestroying {
			within = lingering
		}
		if within.Err() != nil && current != stateDestroying {
			break
		}
		next := states[current].step(s, within)
		if next != current && !slices.Contains(states[current].next, next) {
			panic(fmt.Sprintf("sandbox %s cannot go from %s to %s", s.ID, current, next))
		}
		if states[next].closed && !states[current].closed {
			s.snapshots.refuseOrders()
			s.guest.refuseCalls()
		}
		current = next
	}
	s.endSpareGuest(ctx, current)
}
