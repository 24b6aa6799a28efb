package eventlog_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/testkit/bustest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func TestATeamThatIsAddedAfterItsFirstFactCatchesUpAlone(t *testing.T) {
	server := bustest.Start(t, "red", "blue")
	bus := server.Services()
	relay := eventlog.NewRelay(bus, cell)
	t.Cleanup(relay.Close)
	accounts := map[string]*eventlog.Bus{}
	add := func(team string, createdAfter uint64) <-chan string {
		account, err := server.ConnectTeam(api.Team{Name: team})
		require.NoError(t, err)
		accounts[team] = account
		require.NoError(t, relay.Add(t.Context(), team, account, createdAfter))
		member, ids := server.Member(team), make(chan string, 8)
		background(t, func(ctx context.Context) error {
			return member.Consume(ctx, events.Consumer{Stream: events.TeamStream, Name: "mine"}, func(_ context.Context, entry events.Entry) error {
				ids <- entry.Events[0].ID
				return nil
			})
		})
		return ids
	}
	red := add("red", 0)
	background(t, relay.Run)
	appendFacts(t, bus, fact("red", "a", "r0"))
	require.Equal(t, "r0", <-red)
	createdAfter, err := bus.LastSequence(t.Context(), eventlog.LogSubjects)
	require.NoError(t, err)
	appendFacts(t, bus, fact("blue", "b", "b1"), fact("red", "a", "r1"))
	require.Equal(t, "r1", <-red)
	sent := accounts["red"].JetStream().Conn().Stats().OutMsgs
	blue := add("blue", createdAfter)
	appendFacts(t, bus, fact("blue", "b", "b2"))
	require.Equal(t, "b1", <-blue)
	require.Equal(t, "b2", <-blue)
	require.Equal(t, sent, accounts["red"].JetStream().Conn().Stats().OutMsgs, "the relay did not start over for the other team")
}
