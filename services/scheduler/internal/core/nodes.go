package core

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/placement"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Node is a driver node with what it holds.
type Node struct {
	placement.NodeInfo
	// Unreconciled are the sandboxes on which the log and the node's last inventory may differ.
	Unreconciled map[string]Unreconciled `json:"unsettled,omitempty"`
	// Strays are the generations in that inventory that the log does not have there.
	Strays []control.Ref `json:"strays,omitempty"`
	// StalePools says that it has yet to be told of the pools as they are now, or of RemovedVolumes.
	StalePools     bool     `json:"unstocked,omitempty"`
	RemovedVolumes []string `json:"removed_volumes,omitempty"`
}

// Unreconciled is one sandbox as a restarted node reported it.
type Unreconciled struct {
	Generation int  `json:"generation"`
	Held       bool `json:"held"`
	// SetAside says that the node has its instance, but no record of it.
	SetAside bool `json:"set_aside,omitempty"`
}

// node gives an empty one, which is not kept, for a sandbox that was never placed or a node that has not joined.
func (s *State) node(name string) *Node {
	if node := s.Nodes[name]; node != nil {
		return node
	}
	return &Node{}
}

func (s *State) sortedNodes() []*Node {
	return slices.SortedFunc(maps.Values(s.Nodes), func(a, b *Node) int { return cmp.Compare(a.Name, b.Name) })
}

func (s *State) applyInventory(inventory control.Inventory) {
	node := s.node(inventory.Node.Name)
	s.Nodes[inventory.Node.Name] = node
	node.Node, node.Unreconciled, node.Strays = inventory.Node, map[string]Unreconciled{}, nil
	node.StalePools = len(node.RemovedVolumes) > 0 || len(s.Catalog.Teams) > 0
	s.abortMovesOn(node.Name)
	for _, capture := range s.Captures {
		capture.Commanded = capture.Commanded && capture.Node != node.Name
	}
	for id, sandbox := range s.Sandboxes {
		view := &sandbox.View
		setAside := sandbox.Request != nil && slices.Contains(inventory.SetAside, view.Instance)
		if view.Node == node.Name && (!view.Finished() || setAside) {
			node.Unreconciled[id] = Unreconciled{Generation: view.Generation, SetAside: setAside}
			if sandbox.PolicyChanged && !view.State.Ended() {
				s.markPolicyStale(sandbox)
			}
		}
	}
	generations := map[string]int{}
	for _, held := range inventory.Sandboxes {
		generations[held.ID]++
	}
	for _, held := range inventory.Sandboxes {
		reported := api.Running
		if slices.Contains(inventory.Paused, held.ID) {
			reported = api.Paused
		}
		switch sandbox := s.find(node.Name, held); {
		case sandbox == nil:
			node.Strays = append(node.Strays, held)
		case sandbox.View.State.Ended():
			node.Strays = append(node.Strays, held)
			delete(node.Unreconciled, held.ID)
		case sandbox.View.State == reported && generations[held.ID] == 1:
			delete(node.Unreconciled, held.ID)
		default:
			node.Unreconciled[held.ID] = Unreconciled{Generation: held.Generation, Held: true}
		}
	}
}

func (s *State) markReconciled(node, id string) {
	if s.Nodes[node] != nil {
		delete(s.Nodes[node].Unreconciled, id)
	}
}

func (s *State) applyStop(order control.StopOrder) {
	if node := s.Nodes[order.Node]; node != nil {
		node.Strays = slices.DeleteFunc(node.Strays, func(stray control.Ref) bool { return stray == order.Ref })
	}
	if sandbox := s.find(order.Node, order.Ref); sandbox != nil {
		sandbox.WillRestart = order.Interim
		s.markReconciled(order.Node, order.ID)
	}
}

// reconcile repairs one difference between the log and a restarted node. Such a node ignores every command
// from before its inventory, so whatever is still wanted is commanded again.
func (s *step) reconcile() bool {
	for _, node := range s.sortedNodes() {
		if len(node.Strays) > 0 {
			s.stopStray(node.Name, node.Strays[0])
			return true
		}
		if len(node.Unreconciled) == 0 {
			continue
		}
		id := slices.Min(slices.Collect(maps.Keys(node.Unreconciled)))
		ref := control.Ref{ID: id, Generation: node.Unreconciled[id].Generation}
		switch sandbox := s.find(node.Name, ref); {
		case node.Unreconciled[id].SetAside:
			s.commandRecovery(sandbox)
		case sandbox.View.State.Ended():
			s.finishWork(sandbox, nil, "its node came back without the sandbox")
		case sandbox.View.State == api.Starting:
			s.commandStart(sandbox, sandbox.View)
		case sandbox.View.State == api.Stopping:
			s.commandStopAgain(sandbox, sandbox.Grace, sandbox.StopCause, sandbox.WillRestart)
		case node.Unreconciled[id].Held:
			s.commandPause(sandbox.View, sandbox.SpawnCause)
		case !s.restartPaused(sandbox):
			view := sandbox.View
			view.Reason, view.Error = api.ReasonLost, api.Errorf(api.CodeUnavailable, "node %s came back without the sandbox", node.Name)
			if !sandbox.mayRestart(true) || !s.restart(sandbox, view) {
				s.end(sandbox, view, sandbox.SpawnCause)
			}
		}
		return true
	}
	return false
}

// Presence records what a node's heartbeats say about it, or with silentSince their absence.
func (s *State) Presence(now time.Time, name string, silentSince time.Time, pressure string) []events.Event {
	next, silent := s.begin(now), !silentSince.IsZero()
	if node := s.Nodes[name]; node != nil && (node.Silent != silent || node.Pressure != pressure) {
		changed := node.Node
		changed.Silent, changed.Lost, changed.LastHeard, changed.Pressure = silent, silent && node.Lost, silentSince.UTC(), pressure
		emit(next, control.NodeChanged, events.Meta{Subject: name}, changed)
	}
	return next.out.Events
}
