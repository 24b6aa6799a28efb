package placement

import "godel.dev/godel/pkg/api"

// reserveDivisor keeps a ninth of each node for teams that hold little there. It is the same for all others,
// so that it does not change their shares.
const reserveDivisor = 9

// TakeFor is Take for sandboxes that count towards a team's share of the node.
func (n *NodeInfo) TakeFor(team string, count int, size api.Resources) {
	n.Take(count, size)
	if n.usedBy == nil {
		n.usedBy = map[string]api.Capacity{}
	}
	if n.usedBy[team] = plus(n.usedBy[team], count, size); n.usedBy[team].Sandboxes == 0 {
		delete(n.usedBy, team)
	}
}

// Holds reports whether a team has a sandbox on the node.
func (n *NodeInfo) Holds(team string) bool { return n.usedBy[team].Sandboxes > 0 }

func plus(used api.Capacity, count int, size api.Resources) api.Capacity {
	return api.Capacity{Sandboxes: used.Sandboxes + count, CPU: used.CPU + api.CPU(count)*size.CPU, Memory: used.Memory + api.Size(count)*size.Memory}
}

// IsOverShare reports whether the sandbox would take room that its team must leave for the others: as
// much as it holds itself, up to the node's reserve.
func (c *Cluster) IsOverShare(n *NodeInfo, w *Workload) bool {
	if len(c.Directory.Teams) < 2 {
		return false
	}
	own, all := plus(n.usedBy[w.View.Team], 1, w.Request.Resources), plus(n.Used, 1, w.Request.Resources)
	// Less room than a default sandbox takes would be of no use to anyone, and a team's first sandbox may have any size.
	isOver := func(own, all, capacity, unit int64) bool {
		spare := min(own, capacity/reserveDivisor) / unit * unit
		return spare > 0 && all+spare > capacity
	}
	unit := n.Capabilities.DefaultResources()
	return own.Sandboxes > 1 && (isOver(int64(own.Sandboxes), int64(all.Sandboxes), int64(n.Capacity.Sandboxes), 1) ||
		isOver(int64(own.CPU), int64(all.CPU), int64(n.Capacity.CPU), int64(unit.CPU)) ||
		isOver(int64(own.Memory), int64(all.Memory), int64(n.Capacity.Memory), int64(unit.Memory)))
}

// Stores reports whether a sandbox leaves something in its team's storage: its files, or a job's output.
func Stores(spawn *api.Spawn) bool { return !spawn.Ephemeral || len(spawn.Command) > 0 }
