package natsd

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/pkg/events"
)

func TestTheLogOpensWithoutCheckpointsThatLackRoom(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	bus, stop := open(t, dir)
	require.NoError(t, bus.SetUp(ctx))
	last, err := bus.Append(ctx, eventlog.NodeFactSubject("main", "a"), events.Event{ID: "kept"})
	require.NoError(t, err)
	store := func(name string, size int) {
		checkpoints, state := eventlog.NewCheckpoints[string](bus, name, 1), strings.Repeat("x", size)
		for range eventlog.CheckpointInterval {
			checkpoints.Folded(ctx, state, last)
		}
		checkpoints.Wait()
	}
	store("small", 1)
	store("large", 9<<20)
	stop()
	// This is the first file as a crash leaves it, while the large checkpoint is being replaced.
	files := filepath.Join(dir, "jetstream/GODEL/streams", eventlog.CheckpointStream, "msgs")
	before, err := os.ReadFile(filepath.Join(files, "1.blk"))
	require.NoError(t, err)
	bus, stop = open(t, dir)
	store("large", 1)
	stop()
	require.NoError(t, os.WriteFile(filepath.Join(files, "1.blk"), before, 0o600))
	require.NoError(t, os.Remove(filepath.Join(files, "index.db")))
	require.NoError(t, os.Symlink("/dev/full", filepath.Join(files, "1.new")))

	bus, stop = open(t, dir)
	defer stop()
	end, err := bus.End(ctx)
	require.NoError(t, err)
	assert.Equal(t, last, end.Sequence)
	load := func() string {
		state, _, err := eventlog.NewCheckpoints[string](bus, "small", 1).Load(ctx)
		require.NoError(t, err)
		return state
	}
	assert.Empty(t, load())
	store("small", 2)
	assert.Equal(t, "xx", load())
}
