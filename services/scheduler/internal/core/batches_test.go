package core

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func TestTasksAndSpawnsDoNotFillEachOthersQueue(t *testing.T) {
	c := newCell(t)
	observe(c, "k", control.ObservedInventory, control.Inventory{Node: keeperNode("k", 1)})
	answer := func(verb, data string) events.Event {
		before := len(c.log)
		c.request(api.DefaultTeam, verb, fmt.Sprint(before), data)
		return c.log[before]
	}
	parent := answer("spawn", `{}`).Subject
	observe(c, "k", control.ObservedStart, control.StartReport{Ref: control.Ref{ID: parent, Generation: 1}})
	fork := fmt.Sprintf(`{"id": %q, "command": ["work"], "tasks": [%s"last"]}`, parent, strings.Repeat(`"task", `, 9))
	spawns, tasks := queuePart{api.DefaultTeam, false}, queuePart{api.DefaultTeam, true}

	c.state.queuedSize[spawns] = queueSize{count: MaxQueued}
	require.Equal(t, events.RequestRejected.Name, answer("spawn", `{}`).Type)
	require.Equal(t, events.SnapshotRequested.Name, answer("fork", fork).Type)
	require.Equal(t, 10, c.state.queuedSize[tasks].count)

	c.state.queuedSize = map[queuePart]queueSize{tasks: {count: MaxQueuedTasks - 9}}
	rejection, err := events.RequestRejected.Data(answer("fork", fork))
	require.NoError(t, err)
	require.Equal(t, []any{api.QueueField, true}, []any{rejection.Field, rejection.Retryable})
	require.Equal(t, events.SandboxQueued.Name, answer("spawn", `{}`).Type)
}
