package placement

import (
	"fmt"
	"slices"

	"godel.dev/godel/pkg/api"
)

// AwaitsSnapshot reports whether the sandbox is a fork whose parent is still being saved.
func (c *Cluster) AwaitsSnapshot(w *Workload) bool {
	return c.Catalog.Snapshots[w.View.From].State == api.Pending
}

// IsBackingOff reports whether a queued sandbox waits for its restart or for its next round of tries.
func (c *Cluster) IsBackingOff(w *Workload) bool {
	return w.View.Reason == api.ReasonAwaitsRestart || w.Attempts.NotBefore.After(c.Now)
}

// WhyQueued says what a sandbox that has not been placed waits for, as a reason and as words to follow
// "waiting for". If nothing else holds it back, it waits for its turn.
func (c *Cluster) WhyQueued(w *Workload) (reason api.Reason, waitingFor string) {
	switch {
	case c.AwaitsSnapshot(w):
		return api.ReasonNoSnapshot, "its parent's snapshot"
	case w.View.Reason == api.ReasonAwaitsRestart:
		return api.ReasonAwaitsRestart, "the health service to end the back-off of its restart"
	case c.IsBackingOff(w):
		return api.ReasonRetrying, "another try, after: " + w.View.Previous.Error.Message
	}
	for _, scope := range slices.Backward(w.View.Scopes()) {
		if c.Directory.Exhausted(scope, c.Now) {
			return api.ReasonNoBudget, fmt.Sprintf("a higher budget for %s", scope)
		}
	}
	if scope, full := c.FullScope(&w.View); full {
		field, limit := c.exceededCap(scope, &w.View)
		return api.ReasonNoQuota, fmt.Sprintf("room in the quota of %s, whose max_%s is %s", scope, field, limit)
	}
	if c.AwaitsStorage(w) {
		return api.ReasonNoQuota, fmt.Sprintf("room in the storage of team %s, whose max_storage is %s", w.View.Team, c.Directory.Teams[w.View.Team].MaxStorage)
	}
	return c.whyNoNode(w)
}

// AwaitsStorage reports whether the sandbox would add to the storage of a team that has gone over its
// quota since it was admitted. One that has run before goes on.
func (c *Cluster) AwaitsStorage(w *Workload) bool {
	limit := c.Directory.Teams[w.View.Team].MaxStorage
	return limit > 0 && w.View.Generation == 1 && Stores(w.Request) && c.Catalog.Of(w.View.Team).StorageUsed() > limit
}

func (c *Cluster) whyNoNode(w *Workload) (reason api.Reason, waitingFor string) {
	candidates := c.Candidates(c.Nodes, w)
	if len(candidates) == 0 {
		for _, node := range c.Feasible(c.Nodes, w) {
			if c.BreakerIsOpen(node.Backend, w.View.Team) {
				return api.ReasonBreakerOpen, "the " + node.Backend + " backend to recover, whose breaker is open" + c.floorNote(w)
			}
		}
	}
	up := filter(candidates, isUp)
	switch {
	case len(up) == 0:
		return api.ReasonNoNode, "a node to come up" + c.floorNote(w)
	case slices.ContainsFunc(up, func(node *NodeInfo) bool { return node.Pressure == "" }):
		return api.ReasonNoCapacity, "its turn for room on a node"
	}
	return api.ReasonNoCapacity, "room on a node: " + up[0].Pressure + c.floorNote(w)
}

// floorNote explains why the sandbox does not fall back to a node that is up.
func (c *Cluster) floorNote(w *Workload) string {
	for _, node := range c.TooWeak(w) {
		if isUp(node) && !c.Directory.IsDraining(node.Name) {
			return fmt.Sprintf("; %s is below the isolation floor %s", node.Backend, w.Request.Isolation)
		}
	}
	return ""
}
