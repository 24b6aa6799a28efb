package blob

import (
	"io"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
)

func newStore(t *testing.T) *Store {
	store, err := Open(t.TempDir())
	require.NoError(t, err)
	return store
}

func begin(t *testing.T, store *Store, id, content string) *Writer {
	writer := store.Write(id, Bundle, 8)
	_, err := io.WriteString(writer, content)
	require.NoError(t, err)
	return writer
}

func read(t *testing.T, store *Store, id string) string {
	file, err := store.Read(id, Bundle)
	require.NoError(t, err)
	defer file.Close()
	content, err := io.ReadAll(file)
	require.NoError(t, err)
	return string(content)
}

func TestOnlyCommittedBlobsExist(t *testing.T) {
	store := newStore(t)
	first := begin(t, store, "sb", "first")
	_, err := store.Read("sb", Bundle)
	assert.True(t, api.HasCode(err, api.CodeNotFound))
	require.NoError(t, first.Commit())
	first.Abandon()

	begin(t, store, "sb", "second").Abandon()
	assert.Equal(t, "first", read(t, store, "sb"))
	entries, err := os.ReadDir(store.dir)
	require.NoError(t, err)
	assert.Len(t, entries, 1)

	require.NoError(t, store.Write("empty", Bundle, 0).Commit())
	assert.Empty(t, read(t, store, "empty"))
}

func TestBlobOverItsLimitCannotBeCommitted(t *testing.T) {
	writer := begin(t, newStore(t), "sb", "12345678")
	defer writer.Abandon()
	_, err := io.WriteString(writer, "9")
	assert.True(t, api.HasCode(err, api.CodeTooLarge))
	assert.True(t, api.HasCode(writer.Commit(), api.CodeTooLarge))
}

func TestPruneRemovesOnlyOldBlobs(t *testing.T) {
	store, now := newStore(t), time.Now()
	require.NoError(t, begin(t, store, "old", "old").Commit())
	require.NoError(t, begin(t, store, "new", "new").Commit())
	require.NoError(t, os.Chtimes(store.Path("old", Bundle), now, now.Add(-2*api.Retention)))
	require.NoError(t, store.Prune(func(id string, written time.Time) bool { return id != "old" || now.Sub(written) < api.Retention }))
	assert.NoFileExists(t, store.Path("old", Bundle))
	assert.Equal(t, "new", read(t, store, "new"))
}
