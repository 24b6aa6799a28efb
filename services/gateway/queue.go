package gateway

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"godel.dev/godel/internal/state/placement"
	"godel.dev/godel/pkg/api"
)

// withQueuePlaces says where each queued sandbox stands now. That changes with every start, so it is
// worked out when it is asked for rather than logged.
func (v *view) withQueuePlaces(sandboxes ...*api.Sandbox) []*api.Sandbox {
	if !slices.ContainsFunc(sandboxes, func(sandbox *api.Sandbox) bool { return sandbox.State == api.Queued }) {
		return sandboxes
	}
	return read(v, func(k known) []*api.Sandbox { return k.withQueuePlaces(sandboxes) })
}

func (k known) withQueuePlaces(sandboxes []*api.Sandbox) []*api.Sandbox {
	load, clusters := k.load(), map[string]*placement.Cluster{}
	for index, sandbox := range sandboxes {
		if sandbox.State != api.Queued {
			continue
		}
		queue := load.queued[api.Scope{Team: sandbox.Team}]
		if clusters[sandbox.Team] == nil {
			slices.SortFunc(queue, k.Queues.Compare)
			clusters[sandbox.Team] = k.cluster(k.Directory.CellOf(sandbox.Team), load)
		}
		ahead, _ := slices.BinarySearchFunc(queue, sandbox, k.Queues.Compare)
		placed := *sandbox
		placed.Queue = &api.QueuePlace{Position: ahead + 1}
		placed.Reason, placed.Queue.Waiting = clusters[sandbox.Team].WhyQueued(k.Queues.Workload(sandbox))
		sandboxes[index] = &placed
	}
	return sandboxes
}

// cluster is a cell as placement sees it, but for the room that is taken on each node, which no reason depends on.
func (k known) cluster(cell string, load load) *placement.Cluster {
	cluster := &placement.Cluster{
		Now: time.Now(), Directory: k.Directory, Catalog: k.Catalog, Used: load.used, Breakers: k.breakersIn(cell),
		Sandbox: func(id string) *api.Sandbox { return k.Sandboxes[id] },
	}
	for _, name := range slices.Sorted(maps.Keys(k.Nodes)) {
		if cmp.Or(k.NodeCells[name], cell) == cell {
			cluster.Nodes = append(cluster.Nodes, &placement.NodeInfo{Node: k.Nodes[name]})
		}
	}
	return cluster
}
