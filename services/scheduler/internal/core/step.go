package core

import (
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

const source = "/godel/scheduler"

// step gathers the events of one decision.
type step struct {
	*State
	now    time.Time
	events []events.Event
}

// begin starts a decision. Logged time never runs backwards, whatever the clock does.
func (s *State) begin(now time.Time) *step {
	if now.Before(s.Now) {
		now = s.Now
	}
	return &step{State: s, now: now.UTC()}
}

func emit[T any](s *step, kind events.Type[T], meta events.Meta, data T) {
	meta.Source, meta.Time = source, s.now
	meta.ID = eventwire.DeriveID(s.Applied+uint64(len(s.events)), kind.Name, meta.Subject, meta.Cause.TraceParent, s.now.UnixNano())
	s.events = append(s.events, kind.New(meta, data))
}

func about(view api.Sandbox, cause api.Cause) events.Meta {
	return events.Meta{Subject: view.ID, Team: view.Team, Cause: cause}
}

func (s *Sandbox) ref() control.Ref { return control.Ref{ID: s.View.ID, Generation: s.View.Generation} }

func (s *step) startOrder(sandbox *Sandbox, placed api.Sandbox) control.StartOrder {
	request := *sandbox.Request
	request.Isolation = placed.Isolation
	order := control.StartOrder{Ref: sandbox.ref(), Node: placed.Node, Team: placed.Team, Request: request, Access: sandbox.Access, Provision: sandbox.Provision}
	if order.Policy = s.policy(sandbox); order.Provision.Recipe != nil {
		order.Room = s.room(placed.Team)
	}
	return order
}

func (s *step) commandStart(sandbox *Sandbox, placed api.Sandbox) {
	emit(s, control.StartCommand, events.Meta{Subject: placed.ID, Cause: sandbox.Spawned}, s.startOrder(sandbox, placed))
}

func (s *step) commandStop(order control.StopOrder, cause api.Cause) {
	emit(s, control.StopCommand, events.Meta{Subject: order.ID, Cause: cause}, order)
}

// dismiss stops what a node holds although the log does not have it there.
func (s *step) dismiss(node string, ref control.Ref) {
	sandbox := s.Sandboxes[ref.ID]
	unwanted := sandbox != nil && (sandbox.View.Generation != ref.Generation || sandbox.View.Reason == api.ReasonDiscarded)
	s.commandStop(control.StopOrder{Ref: ref, Node: node, Reason: api.ReasonLost, Discard: unwanted}, api.Cause{})
}

// commandStopAgain repeats the order of a sandbox that is stopping.
func (s *step) commandStopAgain(sandbox *Sandbox, grace api.Duration, cause api.Cause, interim bool) {
	order := control.StopOrder{Ref: sandbox.ref(), Node: sandbox.View.Node, Reason: sandbox.View.Reason, Grace: grace, Interim: interim}
	if snapshot := s.Catalog.Snapshots[sandbox.Saving]; snapshot.State == api.Pending && snapshot.Occasion == api.ForStop {
		order.Capture = new(s.capture(snapshot))
	}
	s.commandStop(order, cause)
}

func (s *step) commandPause(sandbox *Sandbox, paused bool, cause api.Cause) {
	emit(s, control.PauseCommand, events.Meta{Subject: sandbox.View.ID, Cause: cause}, control.PauseOrder{Ref: sandbox.ref(), Node: sandbox.View.Node, Paused: paused})
}

func (s *step) pause(sandbox *Sandbox, reason api.Reason, cause api.Cause) {
	view := sandbox.View
	view.State, view.Reason = api.Paused, reason
	emit(s, events.SandboxPaused, about(view, cause), view)
	s.commandPause(sandbox, true, cause)
	// A job could not go on from its files alone.
	if s.canSnapshot(sandbox) && !view.IsJob() {
		emitSnapshot(s, events.SnapshotRequested, s.newSnapshot(sandbox, api.ForPause, false), cause)
	}
}

// stop moves a sandbox that is on a node to stopping. view has the reason.
func (s *step) stop(sandbox *Sandbox, view api.Sandbox, grace api.Duration, cause api.Cause) {
	s.wind(sandbox, view, grace, cause, false)
}

// wind is stop, which with interim is followed by a restart.
func (s *step) wind(sandbox *Sandbox, view api.Sandbox, grace api.Duration, cause api.Cause, interim bool) {
	// A graceful stop saves all of the files. So does the end of a fork's job, so that the best one
	// can be carried on from, and a build's end is what makes its template.
	saves := interim || (grace > 0 && sandbox.View.State != api.Starting) || (view.Parent != "" && view.Reason == api.ReasonFinished)
	if sandbox.Provision.Recipe != nil {
		saves = view.Reason == api.ReasonFinished
	}
	if sandbox.View.State == api.Paused {
		// Its commands are not paid for, so they do not run again.
		grace = 0
	}
	view.State = api.Stopping
	emit(s, events.SandboxStopping, about(view, cause), events.Stopping{Sandbox: view, Grace: grace})
	order := control.StopOrder{Ref: sandbox.ref(), Node: view.Node, Reason: view.Reason, Grace: grace, Interim: interim}
	if saves && s.canSnapshot(sandbox) {
		snapshot := s.newSnapshot(sandbox, api.ForStop, true)
		emitSnapshot(s, events.SnapshotRequested, snapshot, cause)
		order.Capture = new(s.capture(snapshot))
	}
	s.commandStop(order, cause)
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
	if saved := s.Catalog.Snapshots[sandbox.Saving]; saved.State == api.Ready && sandbox.Provision.Recipe == nil {
		view.Snapshot = saved.ID
	} else if !view.StartedAt.IsZero() && (view.Work != nil || view.Unsaved() || s.checkpointOf(sandbox) == "") {
		view.Snapshot = ""
	}
	emit(s, kind, about(view, cause), view)
	if view.IsJob() {
		emit(s, events.SandboxFinished, about(view, sandbox.Spawned), view)
	}
	if sandbox.Provision.Recipe != nil {
		s.concludeBuild(sandbox, view)
	}
}

// Read records how far the inputs have been acted on. It belongs in the same log entry as what
// they led to, which is what makes each input count once.
func (s *State) Read(now time.Time, cursors control.Cursors) []events.Event {
	decision := s.begin(now)
	emit(decision, control.InputRead, events.Meta{}, cursors)
	return decision.events
}
