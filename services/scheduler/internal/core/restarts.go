package core

import (
	"cmp"
	"slices"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// lossLifetime is how long a report that a node is lost may have waited to be read. The node may be back.
const lossLifetime = 10 * time.Second

// mayRestart reports whether the request allows a restart after a failure, or after a job's success.
func (s *Sandbox) mayRestart(failed bool) bool {
	policy := s.Request.Restart
	return (policy == api.RestartAlways || (failed && policy.Restarts())) && s.View.Restarts < cmp.Or(s.Request.MaxRestarts, api.DefaultMaxRestarts)
}

// mayStartTwice is false for a job that may have begun on a node which has not said so.
func (s *Sandbox) mayStartTwice() bool { return !s.View.IsJob() || s.Request.Restart.Restarts() }

// restart queues the generation after one that has ended as view, to wait for the health service.
// It reports false if that would leave work behind, which the sandbox's end keeps.
func (s *step) restart(sandbox *Sandbox, view api.Sandbox) bool {
	var next *Sandbox
	switch saved := s.Catalog.Snapshots[sandbox.Saving]; {
	case view.Reason == api.ReasonSaveFailed:
		return false
	case saved.State == api.Ready && saved.Occasion == api.ForStop:
		next = s.continuation(sandbox, saved.ID)
		next.View.Snapshot = saved.ID
	case view.Work != nil && view.Work.Changed:
		return false
	default:
		next = s.fromCheckpoint(sandbox)
	}
	next.View.Previous, next.View.Reason = ending(view, view.Reason, view.Error), api.ReasonAwaitsRestart
	next.View.Restarts++
	next.StayPaused = ""
	s.enqueue(next, sandbox.Spawned)
	return true
}

// checkpointOf is the latest snapshot that Godel took of the generation as it ran, or "".
func (s *State) checkpointOf(sandbox *Sandbox) string {
	saved := s.Catalog.Snapshots[sandbox.View.Snapshot]
	if saved.Generation == sandbox.View.Generation && isCheckpoint(saved) {
		return saved.ID
	}
	return ""
}

func isCheckpoint(snapshot api.Snapshot) bool {
	return snapshot.Occasion == api.ForCheckpoint || snapshot.Occasion == api.ForPause
}

// fromCheckpoint is the next generation of a sandbox whose files are out of reach.
func (s *step) fromCheckpoint(sandbox *Sandbox) *Sandbox {
	if checkpoint := s.checkpointOf(sandbox); checkpoint != "" {
		return s.continuation(sandbox, checkpoint)
	}
	next := s.again(sandbox)
	if next.Provision.OrFiles = true; next.Request.From == "" && !next.Request.Dirty && sandbox.View.Commit != "" {
		// The ref may have moved on.
		next.Request.Ref = sandbox.View.Commit
	}
	return next
}

func (s *step) probed(node string, report control.ProbeReport) {
	sandbox := s.find(node, report.Ref)
	if sandbox == nil || sandbox.View.State != api.Running {
		return
	}
	view, kind := sandbox.View, events.SandboxHealthy
	if view.Health, view.HealthCause = api.Healthy, report.Failure; report.Failure != "" {
		view.Health, kind = api.Unhealthy, events.SandboxUnhealthy
	}
	if view.Health != sandbox.View.Health {
		emit(s, kind, about(view, sandbox.Spawned), view)
	}
}

func (s *step) needed(report control.NeedReport) {
	sandbox := s.Sandboxes[report.ID]
	if sandbox == nil || sandbox.View.Generation != report.Generation {
		return
	}
	switch view := sandbox.View; {
	case report.Need == control.NeedStart && view.Reason == api.ReasonAwaitsRestart && view.State == api.Queued:
		view.Reason = ""
		emit(s, events.SandboxRestarting, about(view, sandbox.Spawned), view)
	case view.State != api.Running || view.IsMigrating() || s.node(view.Node).Silent:
	case report.Need == control.NeedRestart && view.Health == api.Unhealthy && view.Restart.Restarts():
		view.Reason, view.Error = api.ReasonUnhealthy, api.Errorf(api.CodeUnavailable, "the sandbox is unhealthy: %s", view.HealthCause)
		s.wind(sandbox, view, api.DefaultGrace, sandbox.Spawned, sandbox.mayRestart(true))
	case report.Need == control.NeedCheckpoint && !sandbox.Checkpointed.After(report.Since) && s.canSnapshot(sandbox) && !s.isBeingCaptured(view.ID):
		emitSnapshot(s, events.SnapshotRequested, s.newSnapshot(sandbox, api.ForCheckpoint, true), sandbox.Spawned)
	}
}

func (s *State) isBeingCaptured(id string) bool {
	for pending := range s.Captures {
		if s.Catalog.Snapshots[pending].Sandbox == id {
			return true
		}
	}
	return false
}

func (s *step) lost(report control.LossReport, reported time.Time) {
	if node := s.Nodes[report.Node]; node != nil && node.Silent && !node.Lost && s.now.Sub(reported) < lossLifetime {
		changed := node.Node
		changed.Lost = true
		emit(s, control.NodeChanged, events.Meta{Subject: node.Name}, changed)
	}
}

// isGivenUp says whether nobody waits for the node any more, and whether the operator has said so.
func (s *State) isGivenUp(name string) (givenUp, forced bool) {
	node := s.Nodes[name]
	if node == nil || !node.Silent {
		return false, false
	}
	forced = s.Directory.Drains[name].Force
	return node.Lost || forced, forced
}

// strand notes the sandboxes on nodes that are given up.
func (s *State) strand() {
	s.stranded = nil
	for _, sandbox := range s.Sandboxes {
		if givenUp, _ := s.isGivenUp(sandbox.View.Node); givenUp && !sandbox.View.State.Ended() {
			s.stranded = append(s.stranded, sandbox)
		}
	}
	slices.SortFunc(s.stranded, byOrder)
}

// recover starts one stranded sandbox elsewhere. While no node has room it stays, since its own may
// come back with more of its work.
func (s *step) recover() {
	s.stranded = slices.DeleteFunc(s.stranded, func(sandbox *Sandbox) bool { return sandbox.View.State.Ended() })
	for _, sandbox := range s.stranded {
		view := sandbox.View
		_, forced := s.isGivenUp(view.Node)
		fault := api.Errorf(api.CodeUnavailable, "node %s is lost", view.Node)
		if next := s.replacement(sandbox, forced); next != nil && (forced || s.best(s.candidates(s.sortedNodes(), next), next) != nil) {
			next.View.Previous = ending(view, api.ReasonLost, fault)
			s.succeed(sandbox, next, sandbox.Spawned)
			return
		}
		if forced {
			// If the node does come back, this saves the work.
			s.commandStop(control.StopOrder{Ref: sandbox.ref(), Node: view.Node, Reason: api.ReasonLost}, sandbox.Spawned)
			view.Reason, view.Error = api.ReasonLost, fault
			s.end(sandbox, view, sandbox.Spawned)
			return
		}
	}
}

// replacement is the next generation of a sandbox that has gone with its node, or nil if it is to have none.
func (s *step) replacement(sandbox *Sandbox, forced bool) (next *Sandbox) {
	switch view := &sandbox.View; {
	case view.State == api.Starting && sandbox.mayStartTwice():
		next = s.again(sandbox)
		next.Attempts.Prefer = sandbox.Attempts.Prefer
		return next
	case view.State != api.Running && view.State != api.Paused:
		return nil
	case sandbox.mayRestart(true), forced && !view.IsJob() && s.checkpointOf(sandbox) != "":
		next = s.fromCheckpoint(sandbox)
		next.View.Restarts++
		if next.StayPaused = ""; view.State == api.Paused {
			next.StayPaused = view.Reason
		}
	}
	return next
}
