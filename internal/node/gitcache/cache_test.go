package gitcache

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
)

func TestMain(m *testing.M) {
	gittest.Isolate()
	m.Run()
}

const sandboxUser = 1000

type fixture struct {
	*Cache
	t testing.TB
}

func newFixture(t testing.TB) fixture { return openFixture(t, t.TempDir()) }

func openFixture(t testing.TB, dir string) fixture {
	t.Helper()
	cache, err := Open(Options{Dir: dir, Owner: -1, SeenAs: sandboxUser})
	require.NoError(t, err)
	return fixture{cache, t}
}

func (f fixture) resolve(repo, ref string) *Checkout {
	f.t.Helper()
	k, err := f.Resolve(f.t.Context(), Source{Team: "team", Repo: repo, Ref: ref})
	require.NoError(f.t, err, "%s at %q", repo, ref)
	return k
}

func (f fixture) refuses(repo, ref, field, cause string) {
	f.t.Helper()
	_, err := f.Resolve(f.t.Context(), Source{Team: "team", Repo: repo, Ref: ref})
	require.ErrorContains(f.t, err, cause, "%s at %q", repo, ref)
	assert.Equal(f.t, api.CodeRepository, api.AsError(err).Code)
	assert.Equal(f.t, field, api.AsError(err).Field, err)
}

func (f fixture) layers(k *Checkout) []string {
	f.t.Helper()
	layers, err := k.Layers(f.t.Context())
	require.NoError(f.t, err)
	return layers
}

// write returns a plain checkout, which must be clean and whole.
func (f fixture) write(k *Checkout) *gittest.Repo {
	f.t.Helper()
	workspace := gittest.Folder(f.t)
	require.NoError(f.t, k.Write(f.t.Context(), workspace.Dir, "godel/sb"))
	assert.Empty(f.t, workspace.Git("diff-files", "--name-only"))
	assert.Empty(f.t, workspace.Git("status", "--porcelain"))
	workspace.Git("fsck", "--connectivity-only")
	return workspace
}

// spyOnGit returns a function that tells how git was run since it was last called.
func spyOnGit(t *testing.T) func() string {
	log := filepath.Join(t.TempDir(), "log")
	t.Setenv("GIT_TRACE", log)
	return func() string {
		trace, _ := os.ReadFile(log)
		_ = os.Remove(log)
		return string(trace)
	}
}

func TestACachedCommitRunsNoProcess(t *testing.T) {
	source, f := gittest.New(t), newFixture(t)
	source.Git("tag", "-am", "packed", "v1")
	source.Git("pack-refs", "--all")
	source.Git("tag", "-am", "loose", "v2")
	commands := spyOnGit(t)
	first := f.resolve(source.Dir, "")
	layers := f.layers(first)
	require.NotEmpty(t, commands())
	for _, f := range []fixture{f, openFixture(t, f.options.Dir)} {
		for _, ref := range []string{"", "HEAD", "main", "refs/heads/main", "v1", "v2", source.Head()} {
			k := f.resolve(source.Path("src"), ref)
			assert.Equal(t, first.Key(), k.Key())
			assert.Equal(t, layers, f.layers(k))
			require.NoError(t, k.BranchLayer(t.TempDir(), "godel/sb"))
			assert.Empty(t, commands(), ref)
		}
	}
}

func TestABurstBuildsOnce(t *testing.T) {
	source, f := gittest.New(t), newFixture(t)
	commands := spyOnGit(t)
	var callers sync.WaitGroup
	for range 64 {
		callers.Go(func() {
			k, err := f.Resolve(t.Context(), Source{Repo: source.Dir})
			if assert.NoError(t, err) {
				_, err = k.Layers(t.Context())
				assert.NoError(t, err)
			}
		})
	}
	callers.Wait()
	trace := commands()
	assert.Equal(t, 1, strings.Count(trace, "built-in: git fetch"))
	assert.Equal(t, 1, strings.Count(trace, "built-in: git read-tree"))
}

func TestTeamsShareNothing(t *testing.T) {
	t.Parallel()
	source, f := gittest.New(t), newFixture(t)
	other, err := f.Resolve(t.Context(), Source{Team: "other", Repo: source.Dir})
	require.NoError(t, err)
	assert.NotEqual(t, f.resolve(source.Dir, "").Store(), other.Store())
}

func TestOpenClearsHalfMadeThings(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	store := f.resolve(gittest.New(t).Dir, "").Store()
	leftovers := []string{filepath.Join(f.temp, "layer-1"), filepath.Join(store, "objects/pack/tmp_pack_1")}
	for _, path := range leftovers {
		require.NoError(t, os.WriteFile(path, nil, 0o600))
	}
	openFixture(t, f.options.Dir)
	for _, path := range leftovers {
		assert.NoFileExists(t, path)
	}
}

func TestPrune(t *testing.T) {
	t.Parallel()
	source, f := gittest.New(t), newFixture(t)
	var checkouts []*Checkout
	var layers [][]string
	for _, content := range []string{"a", "b", "c", "d", "e", "f"} {
		source.Commit("file", content)
		checkouts = append(checkouts, f.resolve(source.Dir, ""))
		layers = append(layers, f.layers(checkouts[len(checkouts)-1]))
	}
	whole := func() (result string) {
		for i, dirs := range layers {
			missing := false
			for _, dir := range dirs {
				_, err := os.Stat(dir)
				missing = missing || err != nil
			}
			if !missing {
				result += string(rune('a' + i))
			}
		}
		return result
	}
	inUse := []string{checkouts[1].Key()}
	require.NoError(t, f.Prune(nil, time.Now().Add(grace/2)))
	assert.Equal(t, "abcdef", whole())
	require.NoError(t, f.Prune(inUse, time.Now().Add(2*grace)))
	assert.Equal(t, "bdef", whole())

	f = openFixture(t, f.options.Dir)
	later := time.Now().Add(api.Retention + time.Hour)
	require.NoError(t, f.Prune(inUse, later))
	assert.Equal(t, "b", whole())
	require.NoError(t, f.Prune(nil, later))
	assert.Empty(t, modTimes(f.reposDir))
	assert.Empty(t, modTimes(f.temp))
	f.layers(f.resolve(source.Dir, ""))
}

func BenchmarkCachedSpawn(b *testing.B) {
	source, f := gittest.New(b), newFixture(b)
	f.layers(f.resolve(source.Dir, ""))
	for b.Loop() {
		f.layers(f.resolve(source.Dir, ""))
	}
}
