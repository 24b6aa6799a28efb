package natsd

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/events"
)

func storeCheckpoint(t *testing.T, bus *eventlog.Bus, name string, size int) {
	checkpoints, state := eventlog.NewCheckpoints[string](bus, name, 1), strings.Repeat("x", size)
	for range eventlog.CheckpointInterval {
		checkpoints.Folded(t.Context(), state, 1)
	}
	checkpoints.Wait()
}

func loadCheckpoint(t *testing.T, bus *eventlog.Bus, name string) string {
	state, _, err := eventlog.NewCheckpoints[string](bus, name, 1).Load(t.Context())
	require.NoError(t, err)
	return state
}

func TestTheLogOpensWithoutCheckpointsThatLackRoom(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	bus, stop := open(t, dir)
	require.NoError(t, bus.SetUp(ctx))
	last, err := bus.Append(ctx, eventlog.NodeFactSubject("main", "a"), events.Event{ID: "kept"})
	require.NoError(t, err)
	storeCheckpoint(t, bus, "small", 1)
	storeCheckpoint(t, bus, "large", 9<<20)
	stop()
	// This is the first file as a crash leaves it, while the large checkpoint is being replaced.
	files := filepath.Join(dir, "jetstream/GODEL/streams", eventlog.CheckpointStream, "msgs")
	before, err := os.ReadFile(filepath.Join(files, "1.blk"))
	require.NoError(t, err)
	bus, stop = open(t, dir)
	storeCheckpoint(t, bus, "large", 1)
	stop()
	require.NoError(t, os.WriteFile(filepath.Join(files, "1.blk"), before, 0o600))
	require.NoError(t, os.Remove(filepath.Join(files, "index.db")))
	require.NoError(t, os.Symlink("/dev/full", filepath.Join(files, "1.new")))

	bus, stop = open(t, dir)
	defer stop()
	end, err := bus.End(ctx)
	require.NoError(t, err)
	assert.Equal(t, last, end.Sequence)
	assert.Empty(t, loadCheckpoint(t, bus, "small"))
	storeCheckpoint(t, bus, "small", 2)
	assert.Equal(t, "xx", loadCheckpoint(t, bus, "small"))
}

func TestNoCheckpointIsStoredOnANearlyFullDisk(t *testing.T) {
	dir := t.TempDir()
	hosttest.Require(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=64m") == nil, "the right to mount", "run the tests as root")
	defer func() { assert.NoError(t, unix.Unmount(dir, unix.MNT_DETACH)) }()
	bus, stop := open(t, dir)
	defer stop()
	bus.SetStoreDir(dir)
	require.NoError(t, bus.SetUp(t.Context()))
	filler := filepath.Join(dir, "filler")
	require.NoError(t, os.WriteFile(filler, make([]byte, 56<<20), 0o600))
	storeCheckpoint(t, bus, "reader", 1)
	assert.Empty(t, loadCheckpoint(t, bus, "reader"))

	require.NoError(t, os.Remove(filler))
	storeCheckpoint(t, bus, "reader", 1)
	assert.Equal(t, "x", loadCheckpoint(t, bus, "reader"))
}
