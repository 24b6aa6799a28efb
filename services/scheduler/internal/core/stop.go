package core

import (
	"cmp"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/decision"
)

func (s *step) stopRequested(request decision.Request) (outcome, error) {
	var stop api.Stop
	if err := api.DecodeRequest(request.Event.Data, &stop); err != nil {
		return outcome{}, err
	}
	grace := *cmp.Or(stop.Grace, new(api.DefaultGrace))
	if grace > api.MaxGrace {
		return outcome{}, api.Invalidf("grace", "%s is over the limit of %s", grace, api.MaxGrace)
	}
	sandbox, err := s.findSandbox(request, stop.ID)
	if err != nil {
		return outcome{}, err
	}
	view, cause := sandbox.View, request.Cause
	if stop.Discard {
		return outcome{sandbox: view.ID}, s.discard(sandbox, cause)
	}
	switch view.State {
	case api.Queued:
		view.Reason = api.ReasonRequested
		s.end(sandbox, view, cause)
	case api.Starting, api.Running, api.Paused:
		view.Reason = api.ReasonRequested
		s.stop(sandbox, view, grace, cause)
	default:
		emit(s, events.RequestRepeated, about(view, cause), view)
		// The node is told again, to cut a grace short or to retry a save.
		if view.State == api.Stopping || view.Unsaved() {
			s.commandStopAgain(sandbox, min(grace, sandbox.Grace), cause, false)
		}
	}
	return outcome{sandbox: view.ID}, nil
}

// stop moves a sandbox that is on a node to stopping. view has the reason.
func (s *step) stop(sandbox *Sandbox, view api.Sandbox, grace api.Duration, cause api.Cause) {
	s.beginStop(sandbox, view, grace, cause, false)
}

// beginStop is stop, after which the sandbox is queued again if restart is set.
func (s *step) beginStop(sandbox *Sandbox, view api.Sandbox, grace api.Duration, cause api.Cause, restart bool) {
	if sandbox.View.State == api.Paused {
		// Its commands are not paid for, so they do not run again.
		grace = 0
	}
	view.State = api.Stopping
	emit(s, events.SandboxStopping, about(view, cause), events.Stopping{Sandbox: view, Grace: grace})
	order := control.StopOrder{Ref: sandbox.ref(), Node: view.Node, Reason: view.Reason, Grace: grace, Interim: restart}
	if sandbox.View.State == api.Starting && !restart {
		order.Unconfirmed = s.savesFiles(sandbox, order)
	} else {
		s.addCapture(sandbox, &order, cause)
	}
	s.commandStop(order, cause)
}

// savesFiles reports whether a stop begins with a snapshot. That of a build is what makes its template.
func (s *step) savesFiles(sandbox *Sandbox, order control.StopOrder) bool {
	switch {
	case sandbox.Request == nil || !s.canSnapshot(sandbox):
		return false
	case sandbox.Provision.Recipe != nil:
		return order.Reason == api.ReasonFinished
	}
	return order.Interim || !sandbox.Request.Ephemeral
}

// addCapture has a stop order save the files, in the snapshot that is pending or else in a new one.
func (s *step) addCapture(sandbox *Sandbox, order *control.StopOrder, cause api.Cause) {
	if !s.savesFiles(sandbox, *order) {
		return
	}
	snapshot := s.finalSnapshot(sandbox)
	if snapshot.State != api.Pending {
		snapshot = s.newSnapshot(sandbox, api.ForStop, true)
		emitSnapshot(s, events.SnapshotRequested, snapshot, cause)
	}
	order.Capture = new(s.captureOrder(snapshot))
	// The outcome of a push is part of the end. A volume is free only when its instance is gone.
	order.Early = !order.Interim && !sandbox.Request.Push && len(sandbox.Provision.Volumes) == 0 && !sandbox.View.State.Ended()
}

// finalSnapshot is the one that the sandbox's stop has asked for, as of this decision, or is empty.
func (s *step) finalSnapshot(sandbox *Sandbox) api.Snapshot {
	snapshot := s.Catalog.Snapshots[sandbox.Saving]
	if s.settled.ID == snapshot.ID {
		snapshot = s.settled
	}
	if snapshot.Occasion != api.ForStop {
		return api.Snapshot{}
	}
	return snapshot
}

// end moves a sandbox to its final state, which is failed if view has an error.
func (s *step) end(sandbox *Sandbox, view api.Sandbox, cause api.Cause) {
	kind := events.SandboxStopped
	view.State, view.EndedAt = api.Stopped, s.now
	if view.Error != nil {
		kind, view.State = events.SandboxFailed, api.Failed
	}
	// What a generation that never ran would have started from is still stored.
	if view.StartedAt.IsZero() && view.Previous != nil && view.Previous.Work != nil {
		view.Work, view.JobResult = view.Previous.Work, view.Previous.Result
	}
	if view.IsJob() && view.JobResult == nil {
		view.JobResult = &api.JobResult{ExitCode: api.ExitGodelFailed, Output: api.Output{Path: api.LogsPath(view.ID)}}
	}
	// An earlier snapshot must not pass for the files that it ended with, unless nothing else is left of them.
	if saved := s.finalSnapshot(sandbox); saved.State == api.Ready && sandbox.Provision.Recipe == nil {
		view.Snapshot = saved.ID
	} else if !view.StartedAt.IsZero() && (view.Work != nil || view.Unsaved() || s.checkpointOf(sandbox) == "") {
		view.Snapshot = ""
	}
	view.Failed = view.HasFailed()
	retry := s.automaticRetry(sandbox, &view)
	if retry != nil {
		view.RetriedAs = retry.ID
	}
	emit(s, kind, about(view, cause), view)
	if view.IsJob() && view.Finished() {
		emit(s, events.SandboxFinished, about(view, sandbox.SpawnCause), view)
	}
	if retry != nil {
		emit(s, events.SandboxQueued, about(retry.Sandbox, sandbox.SpawnCause), *retry)
	}
	if sandbox.Provision.Recipe != nil {
		s.finishBuild(sandbox, view)
	}
}
