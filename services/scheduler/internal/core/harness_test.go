package core

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/internal/testkit/bustest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// cell drives a State as the service does, and keeps its log.
type cell struct {
	t     require.TestingT
	state *State
	now   time.Time
	log   []events.Event
	sent  uint64
}

func newCell(t require.TestingT) *cell {
	return &cell{t: t, state: Restore(nil), now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)}
}

// commit applies a decision and all that follows from it.
func (c *cell) commit(decisions []events.Event) {
	for len(decisions) > 0 {
		require.LessOrEqual(c.t, control.EncodedSize(decisions...), control.MaxEntrySize)
		for _, event := range decisions {
			require.NoError(c.t, c.state.Apply(event))
			c.log = append(c.log, event)
		}
		decisions = c.state.Next(c.now)
	}
}

func (c *cell) requireValid(from int) {
	for _, event := range c.log[from:] {
		bustest.RequireValid(c.t, event)
	}
}

func (c *cell) request(team, verb, id, data string) { c.requestAs(nil, team, verb, id, data) }

// apply configures the cell as the operator.
func (c *cell) apply(config string) {
	c.requestAs(&tenancy.Operator, api.DefaultTeam, "apply", fmt.Sprint("apply-", c.sent), config)
}

func (c *cell) requestAs(caller *api.Caller, team, verb, id, data string) {
	c.sent++
	body := fmt.Sprintf(`{"specversion":"1.0","id":%q,"source":"/test","type":"dev.godel.%s.v1","data":%s}`, id, verb, data)
	request := eventlog.DecodeRequest(events.RequestSubject(team, verb), nil, []byte(body))
	request.Sequence, request.Caller = c.sent, caller
	c.commit(c.state.Request(c.now, request))
}

func observe[T any](c *cell, node string, kind events.Type[T], data T) {
	decisions, err := c.state.Observe(c.now, kind.New(events.Meta{ID: "observation", Source: control.NodeSource(node), Time: c.now}, data))
	require.NoError(c.t, err)
	c.commit(decisions)
}

// spend reports, as billing does, how much of a budget a team has spent.
func (c *cell) spend(team string, spent, budget api.Money) {
	observe(c, control.BillingNode, control.ObservedBudget, api.BudgetNotice{
		Scope: api.Scope{Team: team}, Month: c.now.Format(api.MonthLayout), Budget: budget, Spent: spent, Exhausted: spent >= budget,
	})
}

func (c *cell) wait(duration time.Duration) {
	c.now = c.now.Add(duration)
	c.commit(c.state.Next(c.now))
}

// reloaded is the state after a trip through a checkpoint.
func (c *cell) reloaded() *State {
	var checkpoint *State
	require.NoError(c.t, json.Unmarshal(c.encode(c.state), &checkpoint))
	return Restore(checkpoint)
}

func (c *cell) encode(state *State) []byte {
	encoded, err := json.Marshal(state)
	require.NoError(c.t, err)
	return encoded
}

// keeperNode has snapshots, images and volumes.
func keeperNode(name string, sandboxes int) api.Node {
	node := testNode(name, sandboxes, api.IsolationProcess)
	node.Capabilities.Snapshots, node.Capabilities.Images, node.Capabilities.Volumes = true, true, true
	return node
}

func testNode(name string, sandboxes int, levels ...api.Isolation) api.Node {
	node := api.Node{
		Name: name, Backend: "test", Capacity: api.Capacity{Sandboxes: sandboxes, CPU: 4 * api.Core, Memory: 16 * api.GiB},
		Capabilities: api.Capabilities{
			Pause:      true,
			Isolations: map[api.Isolation]api.Limits{},
			Missing:    map[api.Isolation]string{api.IsolationProcess: "user namespaces are off; turn them on"},
		},
	}
	for _, level := range levels {
		node.Capabilities.Isolations[level] = api.Limits{}
	}
	return node
}
