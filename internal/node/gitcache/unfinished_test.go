package gitcache

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/internal/testkit/gittest"
)

func TestATaskIsMeasuredByWhatItsOwnRepositoryWrites(t *testing.T) {
	f, source := newFixture(t), gittest.New(t)
	resolve := func(team string) (*Checkout, func() int64) {
		var places diskspace.Places
		k, err := f.Resolve(diskspace.WithPlaces(t.Context(), &places), Source{Team: team, Repo: source.Dir})
		require.NoError(t, err)
		return k, func() int64 {
			taken, err := places.All()[k.repo.dir]()
			require.NoError(t, err)
			return taken.Bytes
		}
	}
	const size = 1 << 20
	k, red := resolve("red")
	_, blue := resolve("blue")
	fill := func(dir string) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, "large"), make([]byte, size), 0o600))
	}
	fetching, err := k.repo.newScratch(k.from.local.Format)
	require.NoError(t, err)
	fill(fetching.GitDir)
	require.ErrorIs(t, k.repo.publish("trees", "next", func(dir string) (seal, error) {
		fill(dir)
		assert.Greater(t, red(), int64(2*size))
		assert.Less(t, blue(), int64(size))
		return seal{}, os.ErrClosed
	}), os.ErrClosed)
}
