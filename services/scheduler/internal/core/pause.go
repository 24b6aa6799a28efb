package core

import (
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/decision"
)

func (s *step) pauseRequested(request decision.Request) (outcome, error) {
	sandbox, err := s.decodeLiveTarget(request)
	switch {
	case err != nil:
		return outcome{}, err
	case sandbox.View.State == api.Paused && sandbox.View.Reason != api.ReasonIdle:
		emit(s, events.RequestRepeated, about(sandbox.View, request.Cause), sandbox.View)
	case !s.Nodes[sandbox.View.Node].Capabilities.Pause:
		return outcome{}, api.Errorf(api.CodeUnsupported, "node %s cannot pause sandboxes", sandbox.View.Node)
	default:
		s.pause(sandbox, api.ReasonRequested, request.Cause)
	}
	return outcome{sandbox: sandbox.View.ID}, nil
}

func (s *step) resumeRequested(request decision.Request) (outcome, error) {
	sandbox, err := s.decodeLiveTarget(request)
	if err != nil {
		return outcome{}, err
	}
	if err := s.overBudget(&sandbox.View); err != nil {
		return outcome{}, err
	}
	view := sandbox.View
	if view.State == api.Running {
		emit(s, events.RequestRepeated, about(view, request.Cause), view)
		return outcome{sandbox: view.ID}, nil
	}
	s.resume(sandbox, request.Cause)
	return outcome{sandbox: view.ID}, nil
}

// decodeLiveTarget finds the running or paused sandbox that a pause or a resume is about.
func (s *step) decodeLiveTarget(request decision.Request) (*Sandbox, error) {
	var target api.Target
	if err := api.DecodeRequest(request.Event.Data, &target); err != nil {
		return nil, err
	}
	return s.findLive(request, target.ID)
}

func (s *step) pause(sandbox *Sandbox, reason api.Reason, cause api.Cause) {
	view := sandbox.View
	view.State, view.Reason = api.Paused, reason
	emit(s, events.SandboxPaused, about(view, cause), view)
	s.commandPause(view, cause)
	// A job could not go on from its files alone.
	if s.canSnapshot(sandbox) && !view.IsJob() {
		emitSnapshot(s, events.SnapshotRequested, s.newSnapshot(sandbox, api.ForPause, false), cause)
	}
}

// resume lets a paused sandbox go on where it is, unless its node is silent and another can take it.
func (s *step) resume(sandbox *Sandbox, cause api.Cause) {
	if next := s.nextFromPause(sandbox); next != nil && s.node(sandbox.View.Node).Silent && s.cluster.Choose(&next.Workload) != nil {
		next.StayPaused = ""
		s.startNextGeneration(sandbox, next, cause)
		return
	}
	view := sandbox.View
	view.State, view.Reason = api.Running, ""
	emit(s, events.SandboxResumed, about(view, cause), view)
	s.commandPause(view, cause)
}

func (s *step) onIdleChanged(node string, report control.IdleReport) {
	switch sandbox := s.find(node, report.Ref); {
	case sandbox == nil:
	case report.Idle && sandbox.View.State == api.Running && s.node(node).Capabilities.Pause:
		s.pause(sandbox, api.ReasonIdle, sandbox.SpawnCause)
	case !report.Idle && sandbox.View.State == api.Paused && sandbox.View.Reason == api.ReasonIdle:
		// Over its budget it is paused again at once, for that reason.
		s.resume(sandbox, sandbox.SpawnCause)
	}
}

// nextFromPause returns the next generation of a paused sandbox whose files are all in a snapshot, or nil.
func (s *step) nextFromPause(sandbox *Sandbox) *Sandbox {
	if view := &sandbox.View; view.State != api.Paused || view.Snapshot == "" || view.Snapshot != sandbox.Saving {
		return nil
	}
	return s.nextFromOwnSnapshot(sandbox, sandbox.View.Snapshot)
}

// restartPaused starts a paused sandbox anew after its guest was lost, and reports whether it could.
func (s *step) restartPaused(sandbox *Sandbox) bool {
	next := s.nextFromPause(sandbox)
	if next == nil {
		return false
	}
	next.StayPaused = sandbox.View.Reason
	s.startNextGeneration(sandbox, next, sandbox.SpawnCause)
	return true
}
