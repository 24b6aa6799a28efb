package core

import (
	"maps"
	"slices"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/placement"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// setMove keeps the room on the target, and with nil ends the move.
func (s *State) setMove(id string, move *control.Move) {
	s.chargeTarget(s.Moves[id], -1)
	s.chargeTarget(move, 1)
	if s.Moves[id] = move; move == nil {
		delete(s.Moves, id)
	}
}

func (s *State) chargeTarget(move *control.Move, count int) {
	if move != nil && move.Migration.Node != "" {
		s.node(move.Migration.Node).Take(count, move.Resources)
	}
}

// applyMigration folds a fact that changes nothing of a sandbox but its Migration.
func (s *State) applyMigration(view api.Sandbox) {
	if sandbox := s.Sandboxes[view.ID]; sandbox != nil {
		sandbox.View.Migration = view.Migration
	}
	if !view.IsMigrating() {
		s.setMove(view.ID, nil)
	}
}

// abortMovesOn fails the moves from or to a node that has restarted: it has resumed the source, or lost the target.
func (s *State) abortMovesOn(node string) {
	for _, move := range s.Moves {
		if move.SourceNode == node || move.Migration.Node == node {
			move.Migration.Error = api.Errorf(api.CodeUnavailable, "node %s restarted during the migration", node)
		}
	}
}

// moveTo returns a copy of the move whose target a node's report is about.
func (s *State) moveTo(node string, ref control.Ref) (move control.Move, found bool) {
	if known := s.Moves[ref.ID]; known != nil && known.Migration.Node == node && known.Migration.Generation == ref.Generation {
		return *known, true
	}
	return move, false
}

// targetEnded reports whether an exit or an end is that of a move's target, which fails the move.
func (s *step) targetEnded(node string, report control.EndReport) bool {
	move, found := s.moveTo(node, report.Ref)
	if !found {
		return false
	}
	if move.Migration.Error = report.Error; report.Error == nil {
		move.Migration.Error = api.Errorf(api.CodeUnavailable, "the sandbox ended on node %s as soon as it had started", node)
	} else if sandbox := s.Sandboxes[report.ID]; sandbox != nil && report.Reason == api.ReasonStartFailed {
		s.countFailure(s.node(node).Backend, sandbox.View.Team, report.Error)
	}
	emit(s, control.MoveChanged, events.Meta{Subject: report.ID}, move)
	return true
}

// advanceMoves takes one migration a step further.
func (s *step) advanceMoves() bool {
	for _, id := range slices.Sorted(maps.Keys(s.Moves)) {
		move := *s.Moves[id]
		source, snapshot, target := s.find(move.SourceNode, move.Source), s.Catalog.Snapshots[move.Snapshot], s.Nodes[move.Migration.Node]
		switch {
		case source == nil || (source.View.State != api.Running && source.View.State != api.Paused):
			s.abortMove(move, api.Errorf(api.CodeConflict, "sandbox %s was stopped, restored or restarted during its migration", id))
		case move.Migration.Error != nil:
			s.abortMove(move, move.Migration.Error)
		case snapshot.State == api.Pending:
			continue
		case snapshot.State == api.Broken:
			s.abortMove(move, snapshot.Error)
		case snapshot.ID == "":
			s.abortMove(move, api.Errorf(api.CodeConflict, "snapshot %s was removed during the migration", move.Snapshot))
		case target == nil:
			s.startTarget(source, move)
		case target.Silent || (move.Started == nil && !move.Deadline.After(s.now)):
			s.abortMove(move, api.Errorf(api.CodeTimeout, "node %s did not start the sandbox in time", target.Name))
		case move.Started != nil && !s.isBeingCaptured(id):
			s.completeMove(source, move, &target.NodeInfo)
		default:
			continue
		}
		return true
	}
	return false
}

func (s *step) startTarget(source *Sandbox, move control.Move) {
	next := s.nextAfterMove(source, &move)
	target, err := s.chooseTarget(next, &move)
	if err != nil {
		s.abortMove(move, api.AsError(err))
		return
	}
	move.Migration.Node, move.Migration.To, move.Deadline = target.Name, target.Backend, s.now.Add(StartTimeout)
	emit(s, control.MoveChanged, events.Meta{Subject: source.View.ID}, move)
	order := s.startOrder(next, placedOn(next, target))
	order.Beside = source.View.Generation
	emit(s, control.StartCommand, events.Meta{Subject: order.ID, Cause: source.SpawnCause}, order)
}

// completeMove makes the target the sandbox. What was asked of the source meanwhile holds for it too.
func (s *step) completeMove(source *Sandbox, move control.Move, target *placement.NodeInfo) {
	next := s.nextAfterMove(source, &move)
	move.Migration.State, move.Migration.EndedAt = api.Ready, s.now
	s.startNextGeneration(source, next, source.SpawnCause)
	next.View = placedOn(next, target)
	emit(s, events.SandboxStarting, about(next.View, source.SpawnCause), next.View)
	view := s.markRunning(next, *move.Started)
	emit(s, control.PolicyCommand, events.Meta{Subject: view.ID}, control.PolicyOrder{Ref: next.ref(), Node: target.Name, Policy: s.policy(next)})
	view.Migration = &move.Migration
	emit(s, events.SandboxMigrated, about(view, move.Cause), view)
}

// abortMove gives a move up, and lets the source go on.
func (s *step) abortMove(move control.Move, fault *api.Error) {
	id, migration := move.Source.ID, move.Migration
	if migration.Node != "" {
		target := control.Ref{ID: id, Generation: migration.Generation}
		s.commandStop(control.StopOrder{Ref: target, Node: migration.Node, Reason: api.ReasonRequested, Discard: true}, move.Cause)
	}
	emit(s, control.StayCommand, events.Meta{Subject: id, Cause: move.Cause}, control.StayOrder{Ref: move.Source, Node: move.SourceNode, Snapshot: move.Snapshot})
	view := s.Sandboxes[id].View
	migration.State, migration.EndedAt, migration.Error, view.Migration = api.Broken, s.now, fault, &migration
	emit(s, events.SandboxStayed, about(view, move.Cause), view)
	if snapshot := s.Catalog.Snapshots[move.Snapshot]; snapshot.State == api.Pending {
		s.failSnapshot(snapshot, fault)
	}
}
