package core

import (
	"slices"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
)

// Node is a driver node with what it holds.
type Node struct {
	api.Node
	// Unsettled are the sandboxes on which the log and the node's last inventory may differ.
	Unsettled map[string]Unsettled `json:"unsettled,omitempty"`
	// Strays are the generations in that inventory that the log does not have there.
	Strays []control.Ref `json:"strays,omitempty"`
	// Unstocked says that it has yet to be told of the pools as they are now, or of RemovedVolumes.
	Unstocked      bool     `json:"unstocked,omitempty"`
	RemovedVolumes []string `json:"removed_volumes,omitempty"`

	used api.Capacity
}

// Unsettled is one sandbox as a restarted node reported it.
type Unsettled struct {
	Generation int  `json:"generation"`
	Held       bool `json:"held"`
}

func (n *Node) take(count int, size api.Resources) {
	n.used.Sandboxes += count
	n.used.CPU += api.CPU(count) * size.CPU
	n.used.Memory += api.Size(count) * size.Memory
}

func (s *State) node(name string) *Node {
	if s.Nodes[name] == nil {
		s.Nodes[name] = &Node{Node: api.Node{Name: name}}
	}
	return s.Nodes[name]
}

func (s *State) join(inventory control.Inventory) {
	node := s.node(inventory.Node.Name)
	node.Node, node.Unsettled, node.Strays = inventory.Node, map[string]Unsettled{}, nil
	node.Unstocked = len(node.RemovedVolumes) > 0 || len(s.Catalog.Teams) > 0
	s.spoilMoves(node.Name)
	for _, capture := range s.Captures {
		capture.Commanded = capture.Commanded && capture.Node != node.Name
	}
	for id, sandbox := range s.Sandboxes {
		if sandbox.View.Node == node.Name && !sandbox.View.State.Ended() {
			node.Unsettled[id] = Unsettled{Generation: sandbox.View.Generation}
			if sandbox.PolicyChanged {
				s.outdate(sandbox)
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
		case sandbox == nil || sandbox.View.State.Ended():
			node.Strays = append(node.Strays, held)
		case sandbox.View.State == reported && generations[held.ID] == 1:
			delete(node.Unsettled, held.ID)
		default:
			node.Unsettled[held.ID] = Unsettled{Generation: held.Generation, Held: true}
		}
	}
}

func (s *State) settle(node, id string) {
	if s.Nodes[node] != nil {
		delete(s.Nodes[node].Unsettled, id)
	}
}

func (s *State) applyStop(order control.StopOrder) {
	if node := s.Nodes[order.Node]; node != nil {
		node.Strays = slices.DeleteFunc(node.Strays, func(stray control.Ref) bool { return stray == order.Ref })
	}
	if sandbox := s.find(order.Node, order.Ref); sandbox != nil {
		sandbox.Interim = order.Interim
		s.settle(order.Node, order.ID)
	}
}
