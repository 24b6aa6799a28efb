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

func TestLargeRequestsFillOnlyTheirTeamsQueue(t *testing.T) {
	c := newCell(t)
	c.apply(`{"teams": [{"name": "blue"}]}`)
	const size = 32_000
	large := fmt.Sprintf(`{"note": {"text": %q}}`, strings.Repeat("x", size))
	admits := func(team, id string) bool {
		before := len(c.log)
		c.request(team, "spawn", id, large)
		return c.log[before].Type == events.SandboxQueued.Name
	}
	admitted := 0
	for admits(api.DefaultTeam, fmt.Sprint(admitted)) {
		admitted++
	}
	require.InDelta(t, int(MaxQueuedSize)/size, admitted, 5)
	rejection, err := events.RequestRejected.Data(c.log[len(c.log)-1])
	require.NoError(t, err)
	require.True(t, rejection.Retryable)
	require.True(t, admits("blue", "other"))
	require.Equal(t, c.state.queuedSize, c.reloaded().queuedSize)

	observe(c, "x", control.ObservedInventory, control.Inventory{Node: testNode("x", 4, api.IsolationProcess)})
	require.True(t, admits(api.DefaultTeam, "later"))
}
