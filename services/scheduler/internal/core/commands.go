package core

import (
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func (s *step) startOrder(sandbox *Sandbox, placed api.Sandbox) control.StartOrder {
	request := *sandbox.Request
	request.Isolation = placed.Isolation
	order := control.StartOrder{Ref: sandbox.ref(), Node: placed.Node, Team: placed.Team, Request: request, Access: sandbox.Access, Provision: sandbox.Provision}
	if order.Policy = s.policy(sandbox); order.Provision.Recipe != nil {
		order.Room = s.storageLeft(placed.Team)
	}
	order.Stored, order.MaxStorage = s.Catalog.Of(placed.Team).Stored(), s.Directory.Teams[placed.Team].MaxStorage
	order.Budgeted = s.Directory.HasBudget(placed.Scopes()) && s.Directory.IsPriced(placed.Backend, s.now)
	return order
}

func (s *step) commandStart(sandbox *Sandbox, placed api.Sandbox) {
	emit(s, control.StartCommand, events.Meta{Subject: placed.ID, Cause: sandbox.SpawnCause}, s.startOrder(sandbox, placed))
}

func (s *step) commandStop(order control.StopOrder, cause api.Cause) {
	if sandbox := s.find(order.Node, order.Ref); sandbox != nil && sandbox.Request != nil && sandbox.Request.Push && !order.Discard {
		order.Holder = s.branchHolder(&sandbox.View)
	}
	emit(s, control.StopCommand, events.Meta{Subject: order.ID, Cause: cause}, order)
}

// stopStray stops what a node holds although the log does not have it there.
func (s *step) stopStray(node string, ref control.Ref) {
	sandbox := s.Sandboxes[ref.ID]
	// What is saved must not be replaced by what a power cut has left of it.
	unwanted := sandbox != nil && (sandbox.View.Generation != ref.Generation || sandbox.View.Reason == api.ReasonDiscarded || sandbox.View.Work != nil)
	order := control.StopOrder{Ref: ref, Node: node, Reason: api.ReasonLost, Discard: unwanted}
	if sandbox != nil && !unwanted && sandbox.View.Node == node && sandbox.awaitsFiles() {
		s.addCapture(sandbox, &order, sandbox.SpawnCause)
	}
	s.commandStop(order, api.Cause{})
}

// commandStopAgain repeats the order of a sandbox that is stopping, or whose files could not be saved.
func (s *step) commandStopAgain(sandbox *Sandbox, grace api.Duration, cause api.Cause, restart bool) {
	order := control.StopOrder{Ref: sandbox.ref(), Node: sandbox.View.Node, Reason: sandbox.View.Reason, Grace: grace, Interim: restart}
	s.addCapture(sandbox, &order, cause)
	s.commandStop(order, cause)
}

// commandRecovery tells a node whose files those are that it has set aside. It then finds the guest lost.
func (s *step) commandRecovery(sandbox *Sandbox) {
	order := s.startOrder(sandbox, sandbox.View)
	order.Recover = &control.Recovery{Instance: sandbox.View.Instance, Commit: sandbox.View.Commit}
	emit(s, control.StartCommand, events.Meta{Subject: order.ID, Cause: sandbox.SpawnCause}, order)
	if sandbox.View.State == api.Stopping {
		s.commandStopAgain(sandbox, 0, sandbox.StopCause, sandbox.WillRestart)
	}
}

// commandPause has the node pause or resume a sandbox, to match that view of it.
func (s *step) commandPause(view api.Sandbox, cause api.Cause) {
	emit(s, control.PauseCommand, events.Meta{Subject: view.ID, Cause: cause}, control.PauseOrder{
		Ref: control.Ref{ID: view.ID, Generation: view.Generation}, Node: view.Node, Paused: view.State == api.Paused, ForBudget: view.Reason == api.ReasonNoBudget,
	})
}
