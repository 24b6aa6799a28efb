package core

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func TestARequestTakesThePrefixOfAnID(t *testing.T) {
	c := newCell(t)
	answer := func(verb, data string) events.Event {
		before := len(c.log)
		c.request(api.DefaultTeam, verb, fmt.Sprint(before), data)
		return c.log[before]
	}
	// Two of seventeen ids share their first digit.
	byDigit, shared := map[string]string{}, ""
	for shared == "" {
		id := answer("spawn", `{}`).Subject
		if digit := id[3:4]; byDigit[digit] == "" {
			byDigit[digit] = id
		} else {
			shared = digit
		}
	}
	for verb, data := range map[string]string{"stop": `{"id": %q}`, "spawn": `{"from": %q}`} {
		rejection, err := events.RequestRejected.Data(answer(verb, fmt.Sprintf(data, shared)))
		require.NoError(t, err)
		require.Contains(t, rejection.Message, byDigit[shared])
	}
	require.Equal(t, byDigit[shared], answer("stop", fmt.Sprintf(`{"id": %q}`, byDigit[shared][:10])).Subject)

	const forgotten = "sb-0123456789ab"
	c.state.Catalog.Snapshots["sn-1"] = api.Snapshot{ID: "sn-1", Sandbox: forgotten, Team: api.DefaultTeam, Occasion: api.ForStop, State: api.Ready}
	c.state.Origins["sn-1"] = Origin{Request: &api.Spawn{}}
	queued, err := events.SandboxQueued.Data(answer("spawn", `{"from": "01234567"}`))
	require.NoError(t, err)
	require.Equal(t, "sn-1", queued.From)
}
