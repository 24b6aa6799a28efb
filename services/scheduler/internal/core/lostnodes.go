package core

import (
	"slices"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// lossLifetime is how long a report that a node is lost may have waited to be read. The node may be back.
const lossLifetime = 10 * time.Second

func (s *step) onNodeLost(report control.LossReport, reported time.Time) {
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

// findOnLostNodes notes the sandboxes on nodes that are given up.
func (s *State) findOnLostNodes() {
	s.onLostNodes = nil
	for _, sandbox := range s.Sandboxes {
		if givenUp, _ := s.isGivenUp(sandbox.View.Node); givenUp && !sandbox.View.Finished() {
			s.onLostNodes = append(s.onLostNodes, sandbox)
		}
	}
	slices.SortFunc(s.onLostNodes, byOrder)
}

// replaceLost starts one sandbox of a lost node elsewhere. While no node has room it stays, since its own may
// come back with more of its work. One whose files are saved needs no node.
func (s *step) replaceLost() bool {
	s.onLostNodes = slices.DeleteFunc(s.onLostNodes, func(sandbox *Sandbox) bool { return sandbox.View.Finished() })
	for _, sandbox := range s.onLostNodes {
		view := sandbox.View
		if view.State.Ended() {
			s.finishWork(sandbox, nil, "its node is lost")
			return true
		}
		_, forced := s.isGivenUp(view.Node)
		fault := api.Errorf(api.CodeUnavailable, "node %s is lost", view.Node)
		if next := s.nextAfterLoss(sandbox, forced); next != nil && (forced || s.cluster.Choose(&next.Workload) != nil) {
			next.View.Previous = describeEnd(view, api.ReasonLost, fault)
			s.startNextGeneration(sandbox, next, sandbox.SpawnCause)
			return true
		}
		if forced {
			// If the node does come back, this saves the work.
			order := control.StopOrder{Ref: sandbox.ref(), Node: view.Node, Reason: api.ReasonLost}
			order.Unconfirmed = s.savesFiles(sandbox, order)
			s.commandStop(order, sandbox.SpawnCause)
			view.Reason, view.Error = api.ReasonLost, fault
			s.end(sandbox, view, sandbox.SpawnCause)
			return true
		}
	}
	return false
}

// nextAfterLoss is the next generation of a sandbox that has gone with its node, or nil if it is to have none.
func (s *step) nextAfterLoss(sandbox *Sandbox, forced bool) (next *Sandbox) {
	switch view := &sandbox.View; {
	case view.State == api.Starting && sandbox.mayStartTwice():
		next = s.nextGeneration(sandbox)
		next.Attempts.Prefer = sandbox.Attempts.Prefer
		return next
	case view.State != api.Running && view.State != api.Paused:
		return nil
	case sandbox.mayRestart(true), forced && !view.IsJob() && s.checkpointOf(sandbox) != "":
		next = s.nextFromCheckpoint(sandbox)
		next.View.Restarts++
		if next.StayPaused = ""; view.State == api.Paused {
			next.StayPaused = view.Reason
		}
	}
	return next
}
