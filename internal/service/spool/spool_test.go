package spool

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/testkit/bustest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func TestAFactThatTheDiskRefusesIsPublishedAllTheSame(t *testing.T) {
	bus, path, subject := bustest.Start(t).Services(), filepath.Join(t.TempDir(), "facts"), eventlog.NodeFactSubject(api.DefaultCell, "n")
	spool, err := Open(path, bus, subject)
	require.NoError(t, err)
	spool.Close()
	spool.file, err = os.Open(path)
	require.NoError(t, err)
	defer spool.Close()

	spool.Add(events.ExecStarted.New(events.Meta{ID: "refused", Source: "/test"}, events.Execution{}))
	require.NoError(t, spool.publish(t.Context()))
	require.Empty(t, spool.refused)
	var ids []string
	_, err = bus.Replay(t.Context(), subject, 0, func(entry events.Entry) error {
		ids = append(ids, entry.Events[0].ID)
		return nil
	})
	require.NoError(t, err)
	require.Equal(t, []string{"refused"}, ids)
}
