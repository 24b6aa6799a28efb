package gitcache

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
)

// configureHost gives the code under test a user's git configuration.
func configureHost(t *testing.T, config string) {
	home := gittest.Folder(t)
	home.Write("config", config)
	t.Setenv("GIT_CONFIG_GLOBAL", home.Path("config"))
}

func TestLocalSubmodules(t *testing.T) {
	t.Parallel()
	library, source, f := gittest.New(t), gittest.New(t), newFixture(t)
	library.AddSubmodule(gittest.New(t), "inner")
	source.AddSubmodule(library, "deps/lib").Commit("only-here", "1")
	source.Commit()

	workspace := f.write(f.resolve(source.Dir, ""))
	assert.Equal(t, "1", workspace.Read("deps/lib/only-here"))
	assert.NoFileExists(t, workspace.Path("deps/lib/inner/README.md"))

	source.Git("submodule", "update", "--init", "--recursive")
	workspace = f.write(f.resolve(source.Dir, ""))
	assert.Equal(t, "hello\n", workspace.Read("deps/lib/inner/README.md"))
	assert.DirExists(t, workspace.Path(".git/modules/deps/lib/modules/inner"))
	assert.Regexp(t, `^ \w+ deps/lib .*\n \w+ deps/lib/inner `, workspace.Git("submodule", "status", "--recursive"))
	workspace.In("deps/lib/inner").Commit("new", "1")
}

func TestSubmoduleURLsFollowGitsPolicy(t *testing.T) {
	library, source, f := gittest.New(t), gittest.New(t), newFixture(t)
	source.AddSubmodule(library, "lib")
	library.Commit("later", "1")
	f.refuses(source.URL(), "", "repo", "transport 'file' not allowed")
	configureHost(t, "[protocol \"file\"]\nallow = always\n")
	assert.Equal(t, "hello\n", f.write(f.resolve(source.URL(), "")).Read("lib/README.md"))
}

func TestHostileSubmoduleNamesAreIgnored(t *testing.T) {
	t.Parallel()
	source, f := gittest.New(t), newFixture(t)
	for _, path := range []string{"a", "b", "c"} {
		source.AddSubmodule(gittest.New(t), path)
	}
	source.Commit(".gitmodules", `[submodule "quo\"te"]
path = a
[submodule "../../escape"]
path = b
[submodule "quo\"te/hooks"]
path = c
`)
	workspace := gittest.Folder(t)
	require.NoError(t, f.resolve(source.Dir, "").Write(t.Context(), workspace.Dir, "b"))
	assert.Equal(t, "true", workspace.Git("config", `submodule.quo"te.active`))
	assert.FileExists(t, workspace.Path("a/README.md"))
	for _, path := range []string{"escape", "b/README.md", "c/README.md"} {
		_, err := os.Stat(workspace.Path(path))
		assert.ErrorIs(t, err, os.ErrNotExist)
	}
}

func TestLFS(t *testing.T) {
	t.Parallel()
	source, f := gittest.New(t), newFixture(t)
	source.TrackLFS("*.bin")
	source.Commit("data/a.bin", "large")
	for _, repo := range []string{source.Dir, source.URL()} {
		workspace := f.write(f.resolve(repo, ""))
		assert.Equal(t, "large", workspace.Read("data/a.bin"))
		workspace.Remove("data")
		workspace.Git("checkout", ".")
		assert.Equal(t, "large", workspace.Read("data/a.bin"))
		workspace.Commit("b.bin", "new")
		assert.Contains(t, workspace.Git("show", "HEAD:b.bin"), "oid sha256:")
	}

	f = newFixture(t)
	require.NoError(t, os.Rename(source.Path(".git/lfs"), source.Path(".git/away")))
	assert.Contains(t, f.write(f.resolve(source.Dir, "")).Read("data/a.bin"), "oid sha256:")
	require.NoError(t, os.Rename(source.Path(".git/away"), source.Path(".git/lfs")))
	assert.Equal(t, "large", f.write(f.resolve(source.Dir, "")).Read("data/a.bin"))
}

func TestNoConfiguredProgramRuns(t *testing.T) {
	source, f, spy := gittest.New(t), newFixture(t), gittest.Folder(t)
	source.Commit(".gitattributes", "* filter=spy\n")
	for _, hook := range []string{"spy", "post-checkout", "reference-transaction", "post-index-change"} {
		spy.WriteScript(hook, "touch "+spy.Path("ran"))
	}
	config := "[core]\nautocrlf = true\nhooksPath = " + spy.Dir + "\nfsmonitor = " + spy.Path("spy") +
		"\n[filter \"spy\"]\nsmudge = " + spy.Path("spy") + "\nclean = " + spy.Path("spy") + "\n"
	configureHost(t, config)
	source.Write(".git/config", source.Read(".git/config")+config, "README.md", "HELLO\n")
	k := f.resolve(source.Dir, "")
	f.layers(k)
	assert.Equal(t, "hello\n", f.write(k).Read("README.md"))
	_, err := k.Changes(t.Context())
	require.NoError(t, err)
	assert.NoFileExists(t, spy.Path("ran"))
}

func TestChanges(t *testing.T) {
	t.Parallel()
	source, f := gittest.New(t), newFixture(t)
	source.Commit(".gitignore", "*.log", "same", "1", "to-dir", "1", "to-link/file", "1", "real/file", "1")
	lib := source.AddSubmodule(gittest.New(t), "lib")
	source.AddSubmodule(gittest.New(t), "removed")
	lib.Commit("committed", "1")
	source.Git("rm", "removed")
	source.Git("mv", "src/main.go", "staged.go")
	source.Git("init", "nested")
	source.Remove("to-dir", "to-link", "lib/README.md", "same")
	source.Symlink("to-link", "real")
	source.Write("same", "1", "README.md", "edited", "a.log", "", "to-dir/file", "", "lib/new", "", "nested/file", "")
	before := source.Fingerprint()

	changes, err := f.resolve(source.Dir, "").Changes(t.Context())
	require.NoError(t, err)
	assert.Equal(t, Changes{
		Root:    source.Dir,
		Changed: []string{".gitmodules", "README.md", "lib/committed", "lib/new", "nested/file", "staged.go", "to-dir/file", "to-link"},
		Deleted: []string{"lib/README.md", "removed", "src/main.go", "to-dir", "to-link/file"},
	}, changes)
	assert.Equal(t, before, source.Fingerprint())

	for _, repo := range []string{gittest.New(t).URL(), gittest.Empty(t, "--bare").Dir} {
		k := f.resolve(repo, "")
		assert.False(t, k.HasWorkTree())
		_, err = k.Changes(t.Context())
		assert.ErrorContains(t, err, "no work tree")
	}
}

func (f fixture) changes(source *gittest.Repo, ref string) (changed, deleted []string) {
	f.t.Helper()
	k, before := f.resolve(source.Dir, ref), source.Fingerprint()
	require.True(f.t, k.HasWorkTree())
	changes, err := k.Changes(f.t.Context())
	require.NoError(f.t, err)
	assert.Equal(f.t, before, source.Fingerprint())
	return changes.Changed, changes.Deleted
}

func TestChangesThatGitWasToldToOverlook(t *testing.T) {
	t.Parallel()
	for _, mark := range []string{"--assume-unchanged", "--skip-worktree"} {
		source, f := gittest.New(t), newFixture(t)
		source.Symlink("link", "same")
		source.Symlink("moved", "same")
		source.Commit("same", "1", "edited", "1", "gone", "1", "mode", "1")
		source.Git("update-index", mark, "same", "edited", "gone", "mode", "link", "moved")
		source.Write("edited", "2")
		source.Remove("gone", "moved")
		source.Symlink("moved", "edited")
		require.NoError(t, os.Chmod(source.Path("mode"), 0o755))
		changed, deleted := f.changes(source, "")
		assert.Equal(t, []string{"edited", "mode", "moved"}, changed, mark)
		assert.Equal(t, []string{"gone"}, deleted, mark)
	}
}

func TestASparseCheckoutDeletesNothing(t *testing.T) {
	t.Parallel()
	for _, index := range []string{"--sparse-index", "--no-sparse-index"} {
		source, f := gittest.New(t), newFixture(t)
		source.Commit("out/a", "1", "out/b", "1", "out/c", "1")
		source.Commit("out/a", "2")
		source.Git("sparse-checkout", "init", "--cone", index)
		source.Git("sparse-checkout", "set", "src")
		source.Remove("src/main.go")
		source.Write("out/b", "edited")
		for _, ref := range []string{"HEAD", "HEAD~"} {
			changed, deleted := f.changes(source, ref)
			assert.Equal(t, []string{"out/b"}, changed)
			assert.Equal(t, []string{"src/main.go"}, deleted)
		}
	}
}

func TestChangesDuringAConflict(t *testing.T) {
	t.Parallel()
	source, f := gittest.New(t), newFixture(t)
	source.Git("checkout", "-b", "other")
	source.Commit("README.md", "theirs", "src/main.go", "theirs")
	source.Git("checkout", "main")
	source.Commit("README.md", "ours", "src/main.go", "ours")
	_, _, err := source.Try("merge", "other")
	require.Error(t, err)
	source.Remove("src/main.go")
	changed, deleted := f.changes(source, "")
	assert.Equal(t, []string{"README.md"}, changed)
	assert.Equal(t, []string{"src/main.go"}, deleted)
}

func TestContentDoesNotDependOnWhatWasResolvedBefore(t *testing.T) {
	t.Parallel()
	source, f := gittest.New(t), newFixture(t)
	source.TrackLFS("*.bin")
	lib := source.AddSubmodule(gittest.New(t), "lib")
	for i, change := range []func(){
		func() { source.Write("dir/a", "1", "dir/b", "1") },
		func() { source.Remove("dir"); source.Write("dir", "1") },
		func() { source.Write("a.bin", "large") },
		func() { source.Write("README.md", "changed") },
		func() { source.Remove("a.bin") },
		func() { lib.Commit("file", "1") },
	} {
		f.resolve(source.Dir, "")
		change()
		source.Commit()
		assert.Equal(t, newFixture(t).resolve(source.Dir, "").Key(), f.resolve(source.Dir, "").Key(), i)
	}
}
