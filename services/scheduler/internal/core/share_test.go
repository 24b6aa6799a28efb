package core

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// smallHost is what a node with 2 CPUs and 24 GiB admits by default.
var smallHost = api.Capacity{Sandboxes: 2250, CPU: 1280 * api.Core, Memory: 3000 * api.GiB}

func (c *cell) placed(team string) int { return c.state.used[api.Scope{Team: team}].Sandboxes }

func TestNoTeamsIdleLimitsShutOutAnother(t *testing.T) {
	for size, most := range map[string]int{`{}`: 1138, `{"cpu":2}`: 569, `{"memory":"24Gi"}`: 111, `{"cpu":0.01,"memory":"16Mi"}`: 2000} {
		t.Run(size, func(t *testing.T) {
			c := newCluster(t, smallHost, `[{"name":"red","max_rate":100000},{"name":"blue"},{"name":"green"}]`)
			c.spawn("red", size, most+5)
			assert.Equal(t, most, c.placed("red"))
			c.spawn("blue", `{}`, 200)
			assert.Greater(t, c.placed("blue"), 70)
			c.spawn("green", `{}`, 10)
			assert.Equal(t, 10, c.placed("green"))
		})
	}
}

func TestTheOnlyTeamMayTakeAWholeNode(t *testing.T) {
	c := newCell(t)
	node := testNode("n", 20, api.IsolationProcess)
	node.Capacity.CPU, node.Capacity.Memory = smallHost.CPU, smallHost.Memory
	observe(c, "n", control.ObservedInventory, control.Inventory{Node: node})
	for index := range 21 {
		c.request(api.DefaultTeam, "spawn", fmt.Sprint(index), `{}`)
	}
	assert.Equal(t, 20, c.placed(api.DefaultTeam))
}

// lastOf returns the data of the latest event of a type.
func lastOf[T any](c *cell, kind events.Type[T]) (last T) {
	for _, event := range c.log {
		if data, err := kind.Data(event); err == nil {
			last = data
		}
	}
	return last
}

func TestNoSandboxIsLargerThanItsHost(t *testing.T) {
	c := newCell(t)
	node := testNode("n", 10, api.IsolationProcess)
	node.Capabilities.Largest = api.Resources{CPU: 2 * api.Core, Memory: api.GiB, Disk: api.GiB, Pids: 1000}
	c.request(api.DefaultTeam, "spawn", "early", `{}`)
	observe(c, "n", control.ObservedInventory, control.Inventory{Node: node})
	c.request(api.DefaultTeam, "spawn", "whole", `{"cpu":2,"memory":"1Gi","disk":"1Gi","pids":1000}`)
	assert.Equal(t, 2, c.placed(api.DefaultTeam), "the defaults start, and so does the whole host")
	for field, value := range map[string]string{"cpu": `3`, "memory": `"3Gi"`, "disk": `"2Gi"`, "pids": `1001`} {
		c.request(api.DefaultTeam, "spawn", field, fmt.Sprintf(`{%q:%s}`, field, value))
		assert.Regexp(t, "^"+field+": .* is more than the host of node n has", lastOf(c, events.RequestRejected).Message)
	}
}

func TestOutputAndWorkCountAsStorageUntilTheyAreGone(t *testing.T) {
	c := newCell(t)
	observe(c, "n", control.ObservedInventory, control.Inventory{Node: testNode("n", 10, api.IsolationProcess)})
	c.apply(`{"teams":[{"name":"red","max_sandboxes":1,"max_storage":"10Mi"}]}`)
	used := func() api.Size { return c.reloaded().Catalog.Of("red").StorageUsed() }
	finish := func(output api.Size, work *api.Work) string {
		ref := lastOf(c, control.StartCommand).Ref
		observe(c, "n", control.ObservedStart, control.StartReport{Ref: ref})
		observe(c, "n", control.ObservedEnd, control.EndReport{Ref: ref, Work: work, Result: &api.JobResult{Output: api.Output{StdoutBytes: int64(output)}}})
		return ref.ID
	}
	const job, ephemeralJob = `{"command":["work"]}`, `{"command":["work"],"ephemeral":true}`
	c.request("red", "spawn", "first", job)
	c.request("red", "spawn", "second", ephemeralJob)
	first := finish(6*api.MiB, &api.Work{Changed: true, Bytes: int64(5 * api.MiB)})
	assert.Equal(t, 11*api.MiB, used())
	assert.Zero(t, c.placed("red"), "one that was queued before waits")
	c.request("red", "spawn", "third", ephemeralJob)
	assert.Equal(t, api.CodeOverQuota, lastOf(c, events.RequestRejected).Code)

	c.request("red", "stop", "discard", fmt.Sprintf(`{"id":%q,"discard":true}`, first))
	assert.Zero(t, used())
	require.Equal(t, 1, c.placed("red"))
	assert.Equal(t, 10*api.MiB, lastOf(c, control.StartCommand).MaxStorage)

	second := finish(2*api.MiB, nil)
	c.wait(api.Retention - time.Hour)
	c.request("red", "spawn", "fourth", job)
	assert.Equal(t, 2*api.MiB, lastOf(c, control.StartCommand).Stored)
	finish(api.KiB, nil)
	c.wait(time.Hour)
	assert.Equal(t, second, lastOf(c, events.SandboxExpired).ID)
	assert.Zero(t, used())
}
