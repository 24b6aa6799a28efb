package core

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/placement"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// reader follows a cell's log as the gateway does.
type reader struct {
	queues *placement.Queues
	queued map[string]*api.Sandbox
	read   int
}

func newReader() *reader {
	return &reader{queues: placement.NewQueues(), queued: map[string]*api.Sandbox{}}
}

// shown lists a team's queued sandboxes by the positions that users see.
func (r *reader) shown(c *cell, team string) (ids []string) {
	for ; r.read < len(c.log); r.read++ {
		require.NoError(c.t, r.queues.Apply(c.log[r.read]))
		if view, carried := events.SandboxOf(c.log[r.read]); carried {
			if r.queued[view.ID] = &view; view.State != api.Queued {
				delete(r.queued, view.ID)
			}
		}
	}
	for _, view := range slices.SortedFunc(maps.Values(r.queued), r.queues.Compare) {
		if view.Team == team {
			ids = append(ids, view.ID)
		}
	}
	return ids
}

// requireAgreement checks that the reader has the scheduler's order and the scheduler's reasons.
func (r *reader) requireAgreement(c *cell) {
	cluster := c.state.begin(c.now).cluster
	for team := range c.state.Directory.Teams {
		var offered []string
		for _, sandbox := range c.state.queues[team] {
			if sandbox.View.ID == c.state.FairShare.Reserved {
				offered = slices.Insert(offered, 0, sandbox.View.ID)
			} else {
				offered = append(offered, sandbox.View.ID)
			}
		}
		require.Equal(c.t, offered, r.shown(c, team))
		for _, id := range offered {
			reason, words := cluster.WhyQueued(&c.state.Sandboxes[id].Workload)
			shownReason, shownWords := cluster.WhyQueued(r.queues.Workload(r.queued[id]))
			require.Equal(c.t, []any{reason, words}, []any{shownReason, shownWords})
		}
	}
}

// startOrder ends whatever is placed until nothing is queued, and lists the sandboxes as they are placed.
func (c *cell) startOrder() (ids []string) {
	from := len(c.log)
	for len(c.state.queues) > 0 {
		before := len(c.log)
		for _, sandbox := range slices.SortedFunc(maps.Values(c.state.Sandboxes), byOrder) {
			if view := sandbox.View; view.Node != "" && !view.State.Ended() {
				observe(c, view.Node, control.ObservedEnd, control.EndReport{Ref: sandbox.ref()})
			}
		}
		require.Greater(c.t, len(c.log), before, "the queue moves")
	}
	for _, event := range c.log[from:] {
		if event.Type == events.SandboxStarting.Name {
			ids = append(ids, event.Subject)
		}
	}
	return ids
}

func TestSandboxesStartInTheOrderShown(t *testing.T) {
	c := newCell(t)
	observe(c, "n", control.ObservedInventory, control.Inventory{Node: keeperNode("n", 1)})
	c.request(api.DefaultTeam, "spawn", "parent", `{}`)
	parent := c.log[1].Subject
	observe(c, "n", control.ObservedStart, control.StartReport{Ref: control.Ref{ID: parent, Generation: 1}})
	// The clock stands still, so only the log tells which of these came first.
	c.request(api.DefaultTeam, "spawn", "before", `{}`)
	c.request(api.DefaultTeam, "fork", "forks", `{"id":"`+parent+`","count":5}`)
	c.request(api.DefaultTeam, "spawn", "after", `{}`)
	c.request(api.DefaultTeam, "spawn", "urgent", `{"priority":5}`)
	snapshot := slices.Collect(maps.Values(c.state.Catalog.Snapshots))[0]
	observe(c, "n", control.ObservedSnapshot, control.SnapshotReport{Snapshot: snapshot.ID})

	shown := newReader().shown(c, api.DefaultTeam)
	require.Len(t, shown, 8)
	require.Equal(t, snapshot.Forks, shown[2:7])
	require.Equal(t, shown, c.startOrder())
}

func TestAReservedSandboxIsShownFirst(t *testing.T) {
	c := newCluster(t, api.Capacity{Sandboxes: 100, CPU: 8 * api.Core, Memory: api.TiB}, `[{"name":"red"},{"name":"blue"}]`)
	c.spawn("blue", `{"cpu":4}`, 1)
	c.spawn("red", `{"cpu":8}`, 1)
	c.spawn("blue", `{"cpu":1}`, 1)
	c.spawn("red", `{"cpu":8,"priority":5}`, 1)

	shown := newReader().shown(c.cell, "red")
	require.Equal(t, c.state.FairShare.Reserved, shown[0])
	require.Equal(t, shown, slices.DeleteFunc(c.startOrder(), func(id string) bool { return c.state.Sandboxes[id].View.Team != "red" }))
}
