package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"godel.dev/godel/internal/state/catalog"
	"godel.dev/godel/internal/store/auditlog"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/internal/workspace/overlaystream"
	"godel.dev/godel/pkg/api"
)

// nodeDiskTimeout leaves a node the time to walk, or to delete, millions of files.
const nodeDiskTimeout = 2 * time.Minute

func (g *gateway) diskUsage(w http.ResponseWriter, r *http.Request) error {
	only, err := g.teamFilter(r)
	if err != nil {
		return err
	}
	ctx, caller := r.Context(), callerOf(r)
	if caller.Agent {
		return api.Errorf(api.CodeForbidden, "an agent's token does not see all that its team keeps")
	}
	if err := g.view.CatchUp(ctx); err != nil {
		return err
	}
	usage := api.DiskUsage{Items: []api.DiskItem{}}
	for _, kept := range read(g.view, func(k known) (teams [][]catalog.Holding) {
		sandboxes := map[string][]*api.Sandbox{}
		for _, sandbox := range k.Sandboxes {
			sandboxes[sandbox.Team] = append(sandboxes[sandbox.Team], sandbox)
		}
		for _, team := range slices.Sorted(maps.Keys(k.Directory.Teams)) {
			if cmp.Or(only, team) == team && caller.Spans(k.Directory.Teams[team].Organisation, team) {
				teams = append(teams, k.Catalog.Holdings(team, sandboxes[team], time.Now()))
			}
		}
		return teams
	}) {
		items, err := g.measure(ctx, kept)
		if err != nil {
			return err
		}
		usage.Items = append(usage.Items, items...)
	}
	if caller.IsOperator() && only == "" {
		usage.Nodes, usage.ArchiveBytes = g.askNodes(ctx, http.MethodGet), overlaystream.Part{Dir: auditlog.Dir(g.BlobDir)}.Usage()
		if usage.LogBytes, err = g.Bus.Size(ctx); err != nil {
			return err
		}
	}
	return httpapi.WriteJSON(w, http.StatusOK, usage)
}

// measure adds to each of a team's holdings its share of the snapshot store. The last stands for the rest of that.
func (g *gateway) measure(ctx context.Context, kept []catalog.Holding) (items []api.DiskItem, err error) {
	var snapshots []string
	for _, holding := range kept {
		snapshots = append(snapshots, holding.Snapshot)
	}
	shares, rest, err := g.snapshots.Shares(ctx, kept[0].Team, slices.DeleteFunc(snapshots, func(id string) bool { return id == "" }))
	kept[len(kept)-1].Bytes = rest
	for _, holding := range kept {
		holding.Bytes += shares[holding.Snapshot]
		if delete(shares, holding.Snapshot); holding.Name != "" || holding.Bytes > 0 {
			items = append(items, holding.DiskItem)
		}
	}
	return items, err
}

func (g *gateway) dropCaches(w http.ResponseWriter, r *http.Request) error {
	if !callerOf(r).IsOperator() {
		return api.Errorf(api.CodeForbidden, "the nodes' caches are every team's, so only an administrator of the installation drops them")
	}
	return httpapi.WriteJSON(w, http.StatusOK, g.askNodes(r.Context(), http.MethodDelete))
}

func (g *gateway) askNodes(ctx context.Context, method string) []api.NodeDisk {
	ctx, cancel := context.WithTimeout(ctx, nodeDiskTimeout)
	defer cancel()
	nodes := g.view.allNodes()
	disks := make([]api.NodeDisk, len(nodes))
	var asking sync.WaitGroup
	for index, node := range nodes {
		asking.Go(func() {
			if disks[index].Node = node.Name; node.Silent {
				disks[index].Error = "it is silent"
			} else if err := g.askNode(ctx, method, &disks[index]); err != nil {
				disks[index].Error = err.Error()
			}
		})
	}
	asking.Wait()
	return disks
}

func (g *gateway) askNode(ctx context.Context, method string, disk *api.NodeDisk) error {
	request, err := g.nodeRequest(ctx, &api.Sandbox{Node: disk.Node}, method, "/v1/disk")
	if err != nil {
		return err
	}
	response, err := g.nodes.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return api.ReadError(response.StatusCode, response.Body)
	}
	return json.NewDecoder(response.Body).Decode(disk)
}
