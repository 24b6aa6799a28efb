package core

import (
	"cmp"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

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
	switch saved := s.finalSnapshot(sandbox); {
	case view.Reason == api.ReasonSaveFailed:
		return false
	case saved.State == api.Ready:
		next = s.nextFromOwnSnapshot(sandbox, saved.ID)
		next.View.Snapshot = saved.ID
	case view.Work != nil && view.Work.Changed:
		return false
	default:
		next = s.nextFromCheckpoint(sandbox)
	}
	next.View.Previous, next.View.Reason = describeEnd(view, view.Reason, view.Error), api.ReasonAwaitsRestart
	next.View.Restarts++
	next.StayPaused = ""
	s.enqueue(next, sandbox.SpawnCause)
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

// nextFromCheckpoint is the next generation of a sandbox whose files are out of reach.
func (s *step) nextFromCheckpoint(sandbox *Sandbox) *Sandbox {
	if checkpoint := s.checkpointOf(sandbox); checkpoint != "" {
		return s.nextFromOwnSnapshot(sandbox, checkpoint)
	}
	next := s.nextGeneration(sandbox)
	if next.Provision.OrFiles = true; next.Request.From == "" && !next.Request.Dirty && !next.Request.WorkTree && sandbox.View.Commit != "" {
		// The ref may have moved on.
		next.Request.Ref = sandbox.View.Commit
	}
	return next
}

func (s *step) onProbe(node string, report control.ProbeReport) {
	sandbox := s.find(node, report.Ref)
	if sandbox == nil || sandbox.View.State != api.Running {
		return
	}
	view, kind := sandbox.View, events.SandboxHealthy
	if view.Health, view.HealthCause = api.Healthy, report.Failure; report.Failure != "" {
		view.Health, kind = api.Unhealthy, events.SandboxUnhealthy
	}
	if view.Health != sandbox.View.Health {
		emit(s, kind, about(view, sandbox.SpawnCause), view)
	}
}

func (s *step) onHealthAdvice(report control.NeedReport) {
	sandbox := s.Sandboxes[report.ID]
	if sandbox == nil || sandbox.View.Generation != report.Generation {
		return
	}
	switch view := sandbox.View; {
	case report.Need == control.NeedStart && view.Reason == api.ReasonAwaitsRestart && view.State == api.Queued:
		view.Reason = ""
		emit(s, events.SandboxRestarting, about(view, sandbox.SpawnCause), view)
	case view.State != api.Running || view.IsMigrating() || s.node(view.Node).Silent:
	case report.Need == control.NeedRestart && view.Health == api.Unhealthy && view.Restart.Restarts():
		view.Reason, view.Error = api.ReasonUnhealthy, api.Errorf(api.CodeUnavailable, "the sandbox is unhealthy: %s", view.HealthCause)
		s.beginStop(sandbox, view, api.DefaultGrace, sandbox.SpawnCause, sandbox.mayRestart(true))
	case report.Need == control.NeedCheckpoint && !sandbox.CheckpointedAt.After(report.Since) && s.canSnapshot(sandbox) && !s.isBeingCaptured(view.ID):
		emitSnapshot(s, events.SnapshotRequested, s.newSnapshot(sandbox, api.ForCheckpoint, true), sandbox.SpawnCause)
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
