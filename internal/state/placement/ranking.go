package placement

import (
	"cmp"
	"slices"

	"godel.dev/godel/pkg/api"
)

// Penalties are added to a backend's place in a team's fallback chain.
const (
	// confinedPenalty puts a request for isolation none where it gets that.
	confinedPenalty = 1_000
	// emulatedPenalty is for VMs that are slower than a jail and no safer. They are a last resort.
	emulatedPenalty = 10_000
	refusedPenalty  = 100_000
)

// Choose returns the node on which the sandbox would start now, quotas aside, or nil.
func (c *Cluster) Choose(w *Workload) *NodeInfo { return c.Best(c.Candidates(c.Nodes, w), w) }

// Feasible returns, in the order of its chain, the nodes that could run a sandbox if they were empty and healthy.
func (c *Cluster) Feasible(nodes []*NodeInfo, w *Workload) []*NodeInfo {
	team := c.Directory.Teams[w.View.Team]
	return ranked(filter(nodes, func(node *NodeInfo) bool { return c.inChain(node, w, &team) && c.checkNode(node, w) == nil }), w, &team)
}

// Candidates are the feasible nodes that are neither draining nor behind an open breaker.
func (c *Cluster) Candidates(nodes []*NodeInfo, w *Workload) []*NodeInfo {
	return slices.DeleteFunc(c.Feasible(nodes, w), func(node *NodeInfo) bool {
		return c.Directory.IsDraining(node.Name) || c.BreakerIsOpen(node.Backend, w.View.Team)
	})
}

// Best is the emptiest candidate with room on the first backend that has one, or nil. A backend that has
// refused the sandbox comes last, and so does that node among its peers.
func (c *Cluster) Best(candidates []*NodeInfo, w *Workload) (best *NodeInfo) {
	team, lowest := c.Directory.Teams[w.View.Team], 0
	for _, node := range candidates {
		rank := 2 * node.rank(w, &team)
		if slices.Contains(w.Attempts.Refused, node.Backend) {
			rank += refusedPenalty
		}
		if previous := w.View.Previous; previous != nil && previous.Node == node.Name && previous.Reason == api.ReasonStartFailed {
			rank++
		}
		if node.hasRoom(w.Request) && !c.IsOverShare(node, w) && (best == nil || rank < lowest || (rank == lowest && node.emptierThan(best))) {
			best, lowest = node, rank
		}
	}
	return best
}

// FirstChoice is a node at the head of the chain of a sandbox that is not admitted yet, or nil.
func (c *Cluster) FirstChoice(w *Workload) *NodeInfo {
	team := c.Directory.Teams[w.View.Team]
	nodes := ranked(filter(c.Nodes, func(node *NodeInfo) bool {
		return c.inChain(node, w, &team) && node.IsolationFor(w.Request.Isolation) != ""
	}), w, &team)
	if len(nodes) == 0 {
		return nil
	}
	return nodes[max(slices.IndexFunc(nodes, isUp), 0)]
}

func isUp(node *NodeInfo) bool { return !node.Silent }

func filter(nodes []*NodeInfo, keep func(*NodeInfo) bool) []*NodeInfo {
	return slices.DeleteFunc(slices.Clone(nodes), func(node *NodeInfo) bool { return !keep(node) })
}

// placeInChain puts a backend that the team's chain lacks after all that it has.
func placeInChain(team *api.Team, backend string) int {
	chain := team.Backends
	if len(chain) == 0 {
		chain = api.DefaultChain
	}
	if place := slices.Index(chain, backend); place >= 0 {
		return place
	}
	return len(chain)
}

// inChain reports whether the node's backend is in the sandbox's chain, which begins at the team's default
// unless that is below the sandbox's floor.
func (c *Cluster) inChain(n *NodeInfo, w *Workload, team *api.Team) bool {
	switch {
	case !team.MayUse(n.Backend):
		return false
	case w.Request.Backend != "":
		return w.Request.Backend == n.Backend
	case team.DefaultBackend == "" || n.Backend == w.Attempts.Prefer:
		return true
	default:
		return placeInChain(team, n.Backend) >= placeInChain(team, team.DefaultBackend) || c.IsBelowFloor(team.DefaultBackend, w.Request.Isolation)
	}
}

// rank orders the nodes of a sandbox's chain, lowest first.
func (n *NodeInfo) rank(w *Workload, team *api.Team) int {
	if n.Backend == cmp.Or(w.Request.Backend, w.Attempts.Prefer) {
		return -1
	}
	rank := placeInChain(team, n.Backend)
	if w.Request.Isolation == api.IsolationNone && n.IsolationFor(api.IsolationNone) != api.IsolationNone {
		rank += confinedPenalty
	}
	if n.Capabilities.Monitor != "" && n.IsolationFor(api.IsolationVM) == "" && len(team.Backends) == 0 && team.DefaultBackend != n.Backend {
		rank += emulatedPenalty
	}
	return rank
}

// ranked sorts nodes in place, and leaves out the last resorts if another node is there to do the job.
func ranked(nodes []*NodeInfo, w *Workload, team *api.Team) []*NodeInfo {
	slices.SortStableFunc(nodes, func(a, b *NodeInfo) int { return cmp.Compare(a.rank(w, team), b.rank(w, team)) })
	isLastResort := func(node *NodeInfo) bool { return node.rank(w, team) >= emulatedPenalty }
	if slices.ContainsFunc(nodes, func(node *NodeInfo) bool { return isUp(node) && !isLastResort(node) }) {
		return slices.DeleteFunc(nodes, isLastResort)
	}
	return nodes
}
