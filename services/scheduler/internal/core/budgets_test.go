package core

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func loggedOf[T any](c *cell, kind events.Type[T]) (all []T) {
	for _, event := range c.log {
		if data, err := kind.Data(event); err == nil {
			all = append(all, data)
		}
	}
	return all
}

func TestOrdersTellANodeOfGrantsAndBudgets(t *testing.T) {
	c := newCell(t)
	observe(c, "n", control.ObservedInventory, control.Inventory{Node: testNode("n", 4, api.IsolationProcess)})
	c.apply(`{"teams":[{"name":"red","budget":1}],"prices":[{"backend":"test","cpu_hour":1}]}`)
	c.requestAs(&tenancy.Operator, "red", "spawn", "a", "{}")
	c.requestAs(&tenancy.Operator, api.DefaultTeam, "spawn", "b", "{}")
	c.requestAs(&api.Caller{Team: api.DefaultTeam, Member: "ada", Role: api.RoleMember}, api.DefaultTeam, "spawn", "c", "{}")
	starts := loggedOf(c, control.StartCommand)
	require.Len(t, starts, 3)
	for index, start := range starts {
		assert.Equal(t, index == 0, start.Budgeted, index)
		assert.Equal(t, index == 1, start.Provision.Host, index)
		observe(c, "n", control.ObservedStart, control.StartReport{Ref: start.Ref})
	}

	c.spend("red", api.Dollar, api.Dollar)
	c.request(api.DefaultTeam, "pause", "d", `{"id":"`+starts[1].ID+`"}`)
	assert.Equal(t, []control.PauseOrder{
		{Ref: starts[0].Ref, Node: "n", Paused: true, ForBudget: true}, {Ref: starts[1].Ref, Node: "n", Paused: true},
	}, loggedOf(c, control.PauseCommand))

	hold := control.Hold{Ref: starts[2].Ref, From: c.now, To: c.now.Add(time.Second)}
	observe(c, "another", control.ObservedHold, hold)
	observe(c, "n", control.ObservedHold, hold)
	assert.Equal(t, []control.Hold{hold}, loggedOf(c, control.SandboxHeld))
	observe(c, control.RestoreNode, control.ObservedRestore, control.RestoreReport{Until: c.now})
	assert.Equal(t, []control.RestoreReport{{Until: c.now}}, loggedOf(c, control.LogRestored))
}
