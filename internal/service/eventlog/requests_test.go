package eventlog_test

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/testkit/bustest"
	"godel.dev/godel/pkg/events"
)

func TestARequestBelongsToTheTeamOfItsStream(t *testing.T) {
	bus := bustest.Start(t).Services()
	require.NoError(t, bus.SetUpRequests(t.Context(), "red", 0))
	stream, err := bus.JetStream().Stream(t.Context(), events.RequestStream("red"))
	require.NoError(t, err)
	foreign := []string{"godel.dead.mine", "godel.request.blue.spawn", "godel.stamped.blue.spawn", "godel.request.redder.spawn"}
	config := stream.CachedInfo().Config
	config.Subjects = foreign
	_, err = bus.JetStream().UpdateStream(t.Context(), config)
	require.NoError(t, err)

	requests := make(chan control.Request, len(foreign))
	background(t, func(ctx context.Context) error {
		return bus.FollowRequests(ctx, "red", 0, func(request control.Request) error {
			requests <- request
			return nil
		})
	})
	for _, subject := range foreign {
		_, err := bus.JetStream().PublishMsg(t.Context(), &nats.Msg{
			Subject: subject, Data: []byte(`{"specversion":"1.0","id":"1","source":"/ci","type":"dev.godel.spawn.v1"}`),
		})
		require.NoError(t, err)
		request := <-requests
		require.Equal(t, "red", request.Team, subject)
		require.Nil(t, request.Caller, subject)
		require.NotNil(t, request.Fault, subject)
	}
}

func TestATeamsRequestsAreReadAtAPaceAfterABurst(t *testing.T) {
	const size, count = 256 << 10, 72
	bus := bustest.Start(t).Services()
	require.NoError(t, bus.SetUpRequests(t.Context(), "red", 0))
	for range count {
		_, err := bus.JetStream().Publish(t.Context(), events.RequestSubject("red", "spawn"), make([]byte, size))
		require.NoError(t, err)
	}

	began, read := time.Now(), make(chan uint64, count)
	background(t, func(ctx context.Context) error {
		return bus.FollowRequests(ctx, "red", 0, func(request control.Request) error {
			read <- request.Sequence
			return nil
		})
	})
	for index := range uint64(count) {
		require.Equal(t, index+1, <-read)
	}
	require.GreaterOrEqual(t, time.Since(began), 500*time.Millisecond, "2 MiB are beyond the burst")
}
