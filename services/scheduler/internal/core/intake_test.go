package core

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func TestARequestLoggedInTheClearIsKnownAgainWhenConcealed(t *testing.T) {
	c := newCell(t)
	ask := func(value string, intake *control.Intake) string {
		event := events.SpawnRequest.New(events.Meta{ID: "once", Source: "/test"}, api.Spawn{Env: map[string]string{"KEY": value}})
		decisions := c.state.Request(c.now, control.Request{Team: api.DefaultTeam, Verb: "spawn", Event: event, Intake: intake})
		c.commit(decisions)
		return decisions[0].Type
	}
	sealing := &control.Intake{Seal: func(_, value string) string { return fmt.Sprintf("%x", value) }}
	assert.Equal(t, events.SandboxQueued.Name, ask("first", nil))
	assert.Equal(t, events.RequestRepeated.Name, ask("first", sealing))
	assert.Equal(t, events.RequestRejected.Name, ask("other", sealing))
}
