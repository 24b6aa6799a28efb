package core

import (
	"godel.dev/godel/internal/state/placement"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/decision"
)

// restoreRequested first has the node fetch the snapshot, and save what it will replace. Until both
// have been tried the sandbox stays as it is.
func (s *step) restoreRequested(request decision.Request) (outcome, error) {
	var restore api.Restore
	if err := request.Decode(&restore); err != nil {
		return outcome{}, err
	}
	sandbox, err := s.findEnterable(request, restore.ID)
	if err != nil {
		return outcome{}, err
	}
	if sandbox.View.IsJob() {
		return outcome{}, api.Errorf(api.CodeConflict, "sandbox %s is a job, which a restore would end; spawn from the snapshot instead", sandbox.View.ID)
	}
	target, err := s.readySnapshot(request, "snapshot", restore.Snapshot)
	if err != nil {
		return outcome{}, err
	}
	if err := s.overBudget(&sandbox.View); err != nil {
		return outcome{}, err
	}
	restored := s.nextFromSnapshot(sandbox, target.ID, s.Origins[target.ID], restore.FilesOnly)
	if err := s.cluster.CheckFeasible(&restored.Workload); err != nil {
		return outcome{}, err
	}
	undo := s.newSnapshot(sandbox, api.ForRestore, false)
	undo.Restores, undo.RestoresFilesOnly = target.ID, restore.FilesOnly
	emitSnapshot(s, events.SnapshotRequested, undo, request.Cause)
	return outcome{snapshot: undo.ID}, nil
}

// completeRestore gives the next generation the room that the old one had, if the node can run it.
func (s *step) completeRestore(sandbox *Sandbox, undo api.Snapshot, cause api.Cause) {
	next, node := s.nextFromSnapshot(sandbox, undo.Restores, s.Origins[undo.Restores], undo.RestoresFilesOnly), &s.node(sandbox.View.Node).NodeInfo
	if next.View.Snapshot = ""; undo.State == api.Ready {
		next.View.Snapshot = undo.ID
	}
	next.SpawnCause, next.StayPaused = cause, ""
	s.startNextGeneration(sandbox, next, cause)
	if len(s.cluster.Candidates([]*placement.NodeInfo{node}, &next.Workload)) > 0 {
		s.start(next, node)
	}
}
