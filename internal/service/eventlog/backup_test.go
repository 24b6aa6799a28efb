package eventlog

import (
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
)

func TestARestoreWaitsForItsSubjectToCrossTheCluster(t *testing.T) {
	broker, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: -1, NoLog: true, NoSigs: true, Cluster: server.ClusterOpts{Name: "godel", Host: "127.0.0.1", Port: -1}})
	require.NoError(t, err)
	broker.Start()
	defer broker.WaitForShutdown()
	defer broker.Shutdown()
	require.True(t, broker.ReadyForConnections(time.Minute))
	bus, err := Connect("", nats.InProcessServer(broker))
	require.NoError(t, err)
	defer bus.Close()
	require.True(t, bus.conn.IsClustered())
	conn := bus.conn.NATS()

	var answer string
	done := make(chan error, 1)
	go func() {
		done <- bus.callAPI(t.Context(), "upload", []byte(`"chunk"`), &answer)
	}()
	// The first message back says that no one listens.
	require.Eventually(t, func() bool { return conn.Stats().InMsgs > 0 }, time.Minute, time.Millisecond)
	_, err = conn.Subscribe("upload", func(chunk *nats.Msg) { _ = chunk.Respond(chunk.Data) })
	require.NoError(t, err)
	require.NoError(t, <-done)
	require.Equal(t, "chunk", answer)
}
