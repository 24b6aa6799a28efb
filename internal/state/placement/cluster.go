// Package placement says in which order a team's sandboxes start, which nodes can take one, and why
// one has to wait. The scheduler decides with it and the gateway explains with it, so the two agree.
// It has no I/O and no clock.
package placement

import (
	"slices"
	"time"

	"godel.dev/godel/internal/state/catalog"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Cluster is one cell at one moment. Its methods change nothing.
type Cluster struct {
	Now       time.Time
	Directory *tenancy.Directory
	Catalog   *catalog.Catalog
	// Nodes are sorted by name.
	Nodes []*NodeInfo
	// Used is what counts towards each scope's quota.
	Used     map[api.Scope]tenancy.Use
	Breakers Breakers
	// Sandbox finds a sandbox by its id, or returns nil.
	Sandbox func(id string) *api.Sandbox
}

// Workload is what placement needs to know of a sandbox. Its JSON is part of checkpoints.
type Workload struct {
	View api.Sandbox `json:"view"`
	// Request is kept until the sandbox has ended.
	Request   *api.Spawn               `json:"request,omitempty"`
	Provision events.Provision         `json:"provision,omitzero"`
	Attempts  events.PlacementAttempts `json:"course,omitzero"`
	// Order rises with each sandbox that is admitted. A later generation keeps that of the first.
	Order uint64 `json:"order"`
}

// NodeInfo is a node with the room that is taken on it.
type NodeInfo struct {
	api.Node
	Used api.Capacity `json:"-"`
	// usedBy has each team's part of that.
	usedBy map[string]api.Capacity
}

// Take adds count sandboxes of that size to what is used. A negative count frees room.
func (n *NodeInfo) Take(count int, size api.Resources) { n.Used = plus(n.Used, count, size) }

// IsolationFor is the weakest level that the node offers at or above the floor, or "".
func (n *NodeInfo) IsolationFor(floor api.Isolation) api.Isolation {
	for _, level := range []api.Isolation{api.IsolationNone, api.IsolationProcess, api.IsolationVM} {
		if _, offered := n.Capabilities.Isolations[level]; offered && level.AtLeast(floor) {
			return level
		}
	}
	return ""
}

func (n *NodeInfo) hasRoom(spawn *api.Spawn) bool {
	return !n.Silent && n.Pressure == "" && n.Used.Sandboxes < n.Capacity.Sandboxes &&
		n.Used.CPU+spawn.CPU <= n.Capacity.CPU && n.Used.Memory+spawn.Memory <= n.Capacity.Memory
}

func (n *NodeInfo) emptierThan(other *NodeInfo) bool {
	return n.Used.Sandboxes*other.Capacity.Sandboxes < other.Used.Sandboxes*n.Capacity.Sandboxes
}

// FullScope is the narrowest scope whose quota has no room for the sandbox.
func (c *Cluster) FullScope(view *api.Sandbox) (scope api.Scope, found bool) {
	for _, scope := range slices.Backward(view.Scopes()) {
		if field, _ := c.exceededCap(scope, view); field != "" {
			return scope, true
		}
	}
	return scope, false
}

func (c *Cluster) exceededCap(scope api.Scope, view *api.Sandbox) (field, limit string) {
	return c.Used[scope].Plus(1, view.Resources).Over(c.Directory.Caps(scope))
}

// Volumes returns each volume of a sandbox once.
func (c *Cluster) Volumes(w *Workload) (volumes []api.Volume) {
	for _, entry := range w.Request.Volume {
		name, _, _ := api.SplitVolume(entry)
		if volume := c.Catalog.Of(w.View.Team).Volumes[name]; !slices.Contains(volumes, volume) {
			volumes = append(volumes, volume)
		}
	}
	return volumes
}
