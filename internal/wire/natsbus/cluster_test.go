package natsbus

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"
)

func TestASingleServersCallIsRepeatedOnlyAfterALostConnection(t *testing.T) {
	single, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: t.TempDir(), NoSigs: true})
	require.NoError(t, err)
	single.Start()
	t.Cleanup(func() { single.Shutdown(); single.WaitForShutdown() })
	require.True(t, single.ReadyForConnections(time.Minute))
	conn, err := Connect(single.ClientURL())
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })

	calls := 0
	_, err = Retry(t.Context(), conn, func(context.Context) (any, error) {
		if calls++; calls == 1 {
			require.NoError(t, conn.NATS().ForceReconnect())
			require.Eventually(t, func() bool { return conn.NATS().Stats().Reconnects == 1 && conn.NATS().IsConnected() }, time.Minute, time.Millisecond)
		}
		return nil, context.DeadlineExceeded
	})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.Equal(t, 2, calls)
}
