package chaos

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// loseTheCluster does what the runbook says when every NATS server has lost its disk.
func (l *load) loseTheCluster() {
	t, ctx := l.t, l.t.Context()
	operator := func(command string, input []byte) []byte {
		var complaint bytes.Buffer
		godeld := l.godeld(filepath.Join(l.dir, "operator"), command, "--blob-dir", l.blobs.dir, "--nats-accounts", "--nats-url", strings.Join(l.servers, ","))
		godeld.Stdin, godeld.Stderr = bytes.NewReader(input), &complaint
		output, err := godeld.Output()
		require.NoError(t, err, "%s", &complaint)
		return output
	}
	green := l.teams["green"]
	_, err := green.client.Resume(ctx, green.resident.ID)
	require.NoError(t, err)
	backup := operator("log-backup", nil)
	forgotten, err := green.client.Spawn(ctx, api.Spawn{}, client.SpawnOptions{})
	require.NoError(t, err)

	// Like the services, the watch must stop: a consumer that is made during a restore leaves NATS unhealthy.
	l.watch.stop()
	l.end(syscall.SIGKILL, l.processes...)
	for _, server := range l.of(natsService) {
		require.NoError(t, os.RemoveAll(filepath.Join(server.disk.dir, "jetstream")))
	}
	l.serve(l.of(natsService)...)
	operator("log-restore", backup)
	operator("take-over", nil)
	l.serve(l.processes...)

	log, err := l.bus.JetStream().Stream(ctx, eventlog.LogStream)
	require.NoError(t, err)
	require.Equal(t, 3, log.CachedInfo().Config.Replicas)
	result, err := green.client.Output(ctx, green.resident.ID, api.Exec{Command: []string{"ls"}})
	require.NoError(t, err)
	require.Equal(t, "released\n", string(result.Stdout), "a sandbox outlives the loss of the log")
	require.NoError(t, green.client.ReportSpend(ctx, spend, client.SpendOptions{}))
	restored := &checker{l, newHistory()}
	require.NoError(t, eventually(func() error { return restored.orphans().err() }))
	require.False(t, slices.ContainsFunc(l.guests(), func(running guest) bool { return running.ID == forgotten.ID }))
	require.NoError(t, eventually(func() error { return restored.copyIsWhole(green) }))
}
