package core

import (
	"maps"
	"slices"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Next returns one decision that the state calls for by itself, or nothing when it is at rest.
// Call it until then after every input, and again at NextDeadline.
func (s *State) Next(now time.Time) []events.Event {
	decision := s.begin(now)
	s.considered = decision.now
	for _, consider := range []func(){
		decision.tendMoves, decision.tendCaptures, decision.failOrphan, decision.reconcile, decision.recover, decision.updatePolicy,
		decision.expire, decision.enforceBudgets, decision.place, decision.restock, decision.sweep,
	} {
		if consider(); len(decision.events) > 0 {
			break
		}
	}
	return decision.events
}

// NextDeadline is when time alone gives Next something to do, or zero.
func (s *State) NextDeadline(now time.Time) time.Time {
	var times []time.Time
	if sandbox := s.deadlines.first(); sandbox != nil {
		times = append(times, sandbox.Deadline)
	}
	if reserved := s.Sandboxes[s.Turns.Reserved]; reserved != nil {
		_, until := reserved.holdsRoom(now)
		times = append(times, until)
	}
	if len(s.queues) > 0 && len(s.Directory.Notices) > 0 {
		// A new month has a new budget.
		year, month, _ := now.UTC().Date()
		times = append(times, time.Date(year, month+1, 1, 0, 0, 0, 0, time.UTC))
	}
	for id := range s.Captures {
		times = append(times, s.Catalog.Snapshots[id].CreatedAt.Add(CaptureTimeout))
	}
	times = append(times, s.upkeepDeadlines()...)
	if !s.nextSweep.IsZero() {
		times = append(times, s.nextSweep)
	}
	if len(times) == 0 {
		return time.Time{}
	}
	return slices.MinFunc(times, time.Time.Compare)
}

// upkeepDeadlines are those of retries, breakers and migrations. The passing of the first two is not
// logged, so they count until Next has seen it.
func (s *State) upkeepDeadlines() (times []time.Time) {
	s.retries = slices.DeleteFunc(s.retries, func(sandbox *Sandbox) bool { return !sandbox.Attempts.NotBefore.After(s.considered) })
	for _, sandbox := range s.retries {
		times = append(times, sandbox.Attempts.NotBefore)
	}
	for _, count := range s.Breakers {
		if count.Until.After(s.considered) {
			times = append(times, count.Until)
		}
	}
	for _, move := range s.Moves {
		if move.Started == nil && !move.Deadline.IsZero() {
			times = append(times, move.Deadline)
		}
	}
	return times
}

// enforceBudgets pauses one running sandbox whose owner has spent a budget.
func (s *step) enforceBudgets() {
	for ; len(s.suspects) > 0; s.suspects = s.suspects[1:] {
		sandbox := s.suspects[0]
		if sandbox.View.State != api.Running || s.overBudget(&sandbox.View) == nil {
			continue
		}
		if view := sandbox.View; s.Nodes[view.Node].Capabilities.Pause {
			s.pause(sandbox, api.ReasonNoBudget, sandbox.Spawned)
		} else {
			view.Reason = api.ReasonNoBudget
			s.stop(sandbox, view, 0, sandbox.Spawned)
		}
		return
	}
}

func (s *step) overBudget(view *api.Sandbox) error {
	for _, scope := range view.Scopes() {
		if s.Directory.Exhausted(scope, s.now) {
			return api.Errorf(api.CodeOverBudget, "%s has spent its budget of $%s for this month; an administrator can raise it", scope, s.Directory.Caps(scope).Budget)
		}
	}
	return nil
}

func (s *step) expire() {
	sandbox := s.deadlines.first()
	if sandbox == nil || sandbox.Deadline.After(s.now) || s.pauseExpired(sandbox) {
		return
	}
	view := sandbox.View
	view.Reason = api.ReasonExpired
	if view.State == api.Starting {
		view.Reason = api.ReasonStartTimeout
		view.Error = api.Errorf(api.CodeTimeout, "node %s did not start the sandbox within %s", view.Node, sandbox.startTimeout())
		// It may be the team's own repository or image that is slow.
		s.countAgainst(view.Backend, view.Team, view.Team)
		if next := s.retry(sandbox, view.Reason, view.Error); next != nil && sandbox.mayStartTwice() {
			s.succeed(sandbox, next, sandbox.Spawned)
			return
		}
	}
	s.stop(sandbox, view, api.DefaultGrace, sandbox.Spawned)
}

// reconcile settles one sandbox of a node that has restarted. Such a node ignores every command
// from before its inventory, so whatever is still wanted is commanded again.
func (s *step) reconcile() {
	for _, node := range s.sortedNodes() {
		if len(node.Strays) > 0 {
			s.dismiss(node.Name, node.Strays[0])
			return
		}
		if len(node.Unsettled) == 0 {
			continue
		}
		id := slices.Min(slices.Collect(maps.Keys(node.Unsettled)))
		ref := control.Ref{ID: id, Generation: node.Unsettled[id].Generation}
		switch sandbox := s.find(node.Name, ref); {
		case sandbox.View.State == api.Starting:
			s.commandStart(sandbox, sandbox.View)
		case sandbox.View.State == api.Stopping:
			s.commandStopAgain(sandbox, sandbox.Grace, sandbox.Stopped, sandbox.Interim)
		case node.Unsettled[id].Held:
			s.commandPause(sandbox, sandbox.View.State == api.Paused, sandbox.Spawned)
		case !s.rescue(sandbox):
			view := sandbox.View
			view.Reason, view.Error = api.ReasonLost, api.Errorf(api.CodeUnavailable, "node %s came back without the sandbox", node.Name)
			if !sandbox.mayRestart(true) || !s.restart(sandbox, view) {
				s.end(sandbox, view, sandbox.Spawned)
			}
		}
		return
	}
}
