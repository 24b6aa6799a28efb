package gitcache

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
)

// filled is a cache with a delta, whose store has a pack, loose objects and an LFS object.
type filled struct {
	fixture
	source   *gittest.Repo
	checkout *Checkout
	dirs     []string
	want     []map[string]string
}

func newFilled(t *testing.T) filled {
	f := filled{fixture: newFixture(t), source: gittest.New(t)}
	f.source.TrackLFS("*.bin")
	// Git keeps a pack for 100 objects or more.
	for i := range 100 {
		f.source.Write("many/"+strings.Repeat("n", i+1), strings.Repeat("x", i))
	}
	f.source.Commit("a.bin", "large", "gone", "1")
	f.layers(f.resolve(f.source.Dir, ""))
	f.source.Remove("gone")
	f.source.Commit("README.md", "changed")
	f.checkout = f.resolve(f.source.Dir, "")
	f.dirs = f.layers(f.checkout)
	f.want = f.contents()
	return f
}

func (f filled) restart() fixture { return openFixture(f.t, f.options.Dir) }

func (f filled) mend(in fixture) error {
	return in.Mend(f.t.Context(), Source{Team: "team", Repo: f.source.Dir, Ref: f.checkout.Commit()}, f.checkout.Key())
}

// contents describes the layers. An index has stat data, so only its size stays the same.
func (f filled) contents() (layers []map[string]string) {
	for _, dir := range f.dirs {
		files := map[string]string{}
		require.NoError(f.t, walk(dir, func(name string, info fs.FileInfo) {
			content, _ := os.ReadFile(filepath.Join(dir, name))
			if name == ".git/index" {
				content = make([]byte, len(content))
			}
			files[name] = info.Mode().String() + digest(content)
		}))
		layers = append(layers, files)
	}
	return layers
}

func (f filled) requireWhole() {
	require.Equal(f.t, f.want, f.contents())
	workspace := f.write(f.checkout)
	workspace.Git("fsck", "--full")
	require.Equal(f.t, "large", workspace.Read("a.bin"))
}

// damage changes the repository's files whose paths have the given part.
func (f filled) damage(part string, change func(path string, size int64) error) {
	dir, count := f.checkout.repo.dir, 0
	require.NoError(f.t, walk(dir, func(name string, info fs.FileInfo) {
		if path := filepath.Join(dir, name); info.Mode().IsRegular() && info.Size() > 0 && strings.Contains(name, part) {
			count++
			require.NoError(f.t, os.Chmod(path, 0o644))
			require.NoError(f.t, change(path, info.Size()))
		}
	}))
	require.NotZero(f.t, count)
}

func emptied(path string, _ int64) error   { return os.Truncate(path, 0) }
func halved(path string, size int64) error { return os.Truncate(path, size/2) }
func removed(path string, _ int64) error   { return os.Remove(path) }

func flipped(path string, size int64) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	content[size/2] ^= 1
	return os.WriteFile(path, content, 0o644)
}

func TestDamageIsRefilledAtTheSamePaths(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		part   string
		change func(string, int64) error
	}{
		"a file of the base": {"main.go", flipped}, "a file of the delta": {"README.md", removed}, "the head": {"packed-refs", halved},
		"all objects": {"store/objects", halved}, "a pack": {".pack", flipped}, "a pack's index": {".idx", removed},
		"an LFS object": {"store/lfs", flipped}, "the trees' records": {"record", emptied}, "everything": {"", emptied},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFilled(t)
			f.damage(c.part, c.change)
			next := f.restart()
			_, _, found := next.Kept(f.checkout.Key())
			assert.False(t, found)
			assert.Equal(t, f.dirs, next.layers(next.resolve(f.source.Dir, "")))
			f.requireWhole()

			f.damage(c.part, c.change)
			require.NoError(t, f.mend(f.restart()))
			f.requireWhole()
			layers, _, _ := f.restart().Kept(f.checkout.Key())
			assert.Equal(t, f.dirs, layers)
		})
	}
}

func TestASoundCacheIsCheckedWithNoProcess(t *testing.T) {
	f := newFilled(t)
	f.source.Remove(".git")
	commands := spyOnGit(t)
	require.NoError(t, f.mend(f.restart()))
	layers, _, _ := f.restart().Kept(f.checkout.Key())
	assert.Equal(t, f.dirs, layers)
	assert.Empty(t, commands())
	assert.NoDirExists(t, f.checkout.repo.path("aside"))
}

func TestMendNeedsNoSourceWhileTheObjectsAreSound(t *testing.T) {
	t.Parallel()
	f := newFilled(t)
	f.source.Remove(".git")
	f.damage("store/", func(path string, _ int64) error { return os.Chtimes(path, time.Now(), time.Now()) })
	f.damage("state/", emptied)
	f.damage("main.go", emptied)
	require.NoError(t, f.mend(f.restart()))
	f.requireWhole()

	f.damage(".pack", halved)
	assert.ErrorContains(t, f.mend(f.restart()), "not in a git repository")
}

func TestACacheWithNoSealsOrInventoryIsUsable(t *testing.T) {
	t.Parallel()
	f := newFilled(t)
	r := f.checkout.repo
	require.NoError(t, os.RemoveAll(r.path("seals")))
	require.NoError(t, os.Remove(r.inventoryPath()))
	for _, part := range []string{"state/", "record"} {
		f.damage(part, func(path string, size int64) error { return os.Truncate(path, size-int64(len(checksum(nil)))) })
	}
	mounted, err := os.OpenRoot(f.dirs[2])
	require.NoError(t, err)
	defer mounted.Close()
	isStillThere := func() bool {
		_, err := mounted.Stat("src/main.go")
		return err == nil
	}

	require.NoError(t, os.Rename(f.source.Path(".git"), f.source.Path("away")))
	next := f.restart()
	require.NoError(t, f.mend(next))
	f.requireWhole()
	require.NoError(t, os.Rename(f.source.Path("away"), f.source.Path(".git")))
	assert.Equal(t, f.dirs, next.layers(next.resolve(f.source.Dir, "")))

	require.NoError(t, next.Prune([]string{f.checkout.Key()}, time.Now()))
	assert.True(t, isStillThere())
	require.NoError(t, next.Prune(nil, time.Now()))
	assert.False(t, isStillThere())
	f.requireWhole()
}

func TestRefsThatWereMendedFromALaterViewAreNotServed(t *testing.T) {
	t.Parallel()
	f := newFilled(t)
	f.damage("packed-refs", emptied)
	f.source.Git("branch", "later")
	next := f.restart()
	require.NoError(t, f.mend(next))
	assert.Contains(t, gittest.At(t, f.dirs[0]).Read(".git/packed-refs"), "later")
	_, _, found := next.Kept(f.checkout.Key())
	assert.False(t, found)

	f.source.Git("branch", "-D", "later")
	next.layers(next.resolve(f.source.Dir, ""))
	f.requireWhole()
}

func TestMendBuildsLayersOnlyForACheckoutThatMayHaveHadThem(t *testing.T) {
	t.Parallel()
	f := filled{fixture: newFixture(t), source: gittest.New(t)}
	f.checkout = f.resolve(f.source.Dir, "")
	root := f.checkout.repo.treeRoot(f.checkout.resolved.TreeID)
	require.NoError(t, f.mend(f.restart()))
	assert.NoDirExists(t, root)

	require.NoError(t, os.RemoveAll(f.options.Dir))
	require.NoError(t, f.mend(f.restart()))
	assert.FileExists(t, filepath.Join(root, "README.md"))
	assert.Error(t, f.Mend(t.Context(), Source{}, "../a-b-c"))
}

func TestARecordWithAWrongByteIsNotLoaded(t *testing.T) {
	t.Parallel()
	f, path := newFixture(t), filepath.Join(t.TempDir(), "record")
	require.NoError(t, f.saveRecord(path, &fetched{Tips: []string{strings.Repeat("a", 1000)}}))
	require.NotNil(t, loadRecord[fetched](path))
	require.NoError(t, flipped(path, 1000))
	assert.Nil(t, loadRecord[fetched](path))
}
