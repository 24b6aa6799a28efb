package core

import (
	"maps"
	"slices"
	"strings"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// maxPools keeps an order within a log entry.
const maxPools = 2000

// syncPools tells one node about the pools and volumes that have changed.
func (s *step) syncPools() bool {
	for _, node := range s.sortedNodes() {
		if !node.StalePools {
			continue
		}
		order := control.PoolsOrder{Node: node.Name, RemovedVolumes: node.RemovedVolumes}
		for _, name := range slices.Sorted(maps.Keys(s.Catalog.Teams)) {
			if team := s.Directory.Teams[name]; team.MayUse(node.Backend) {
				order.Pools = append(order.Pools, s.pools(team, node)...)
			}
		}
		order.Pools = order.Pools[:min(len(order.Pools), maxPools)]
		emit(s, control.PoolsCommand, events.Meta{Subject: node.Name}, order)
		return true
	}
	return false
}

// pools are for each template's latest ready version. A team has at most api.MaxWarmPool in all.
func (s *State) pools(team api.Team, node *Node) (pools []control.Pool) {
	stored, left := s.Catalog.Of(team.Name), api.MaxWarmPool
	for _, name := range slices.SortedFunc(maps.Keys(stored.Templates), strings.Compare) {
		if template, _ := stored.Template(name); template.State == api.Ready && template.WarmPool > 0 && left > 0 {
			size := min(template.WarmPool, left)
			left -= size
			pools = append(pools, control.Pool{Team: team.Name, Snapshot: template.Snapshot, Resources: template.Or(team.Defaults).Or(node.Capabilities.DefaultResources()), Size: size})
		}
	}
	return pools
}

func (s *State) markPoolsStale() {
	for _, node := range s.Nodes {
		node.StalePools = true
	}
}
