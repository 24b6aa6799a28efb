package gitwork

import (
	"io"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
)

type files = map[string]string

func TestSaveKeepsTheFiles(t *testing.T) {
	const gone = "(gone)"
	for name, test := range map[string]struct {
		act  func(agent *gittest.Repo)
		want files
	}{
		"every kind of change": {func(a *gittest.Repo) {
			a.Commit("committed", "1", ".gitignore", "*.log")
			a.Write("staged", "2", "forced.log", "3")
			a.Git("add", "--force", ".")
			a.Write("README.md", "4", "odd \xff\n\"name", "5", "ignored.log", "6")
			a.Remove("src")
		}, files{"committed": "1", ".gitignore": "*.log", "staged": "2", "forced.log": "3", "README.md": "4", "odd \xff\n\"name": "5", "src/main.go": gone}},
		"folder becomes a link": {func(a *gittest.Repo) {
			a.Git("mv", "src", "lib")
			a.Git("reset")
			a.Symlink("src", "lib")
		}, files{"src": "lib", "lib/main.go": "package main", "src/main.go": gone}},
		"detached HEAD": {func(a *gittest.Repo) {
			a.Git("checkout", "--detach")
			a.Commit("new", "1")
		}, files{"new": "1"}},
		"unborn HEAD": {func(a *gittest.Repo) {
			a.Git("checkout", "--orphan", "fresh")
			a.Write("new", "1")
		}, files{"new": "1"}},
		"stale lock, hooks and signing": {func(a *gittest.Repo) {
			a.Write("new", "1", ".git/index.lock", "")
			a.WriteScript(".git/hooks/post-index-change", "touch hooked")
			a.Git("config", "commit.gpgSign", "true")
			a.Git("config", "core.splitIndex", "true")
		}, files{"new": "1"}},
		"hidden changes": {func(a *gittest.Repo) {
			a.Git("update-index", "--assume-unchanged", "README.md")
			a.Git("update-index", "--skip-worktree", "src/main.go")
			a.Write("README.md", "1", "src/main.go", "2")
		}, files{"README.md": "1", "src/main.go": "2"}},
		"sparse checkout": {func(a *gittest.Repo) {
			a.Git("sparse-checkout", "set", "--cone", "--sparse-index", "docs")
			a.Write("outside/new", "1")
		}, files{"outside/new": "1"}},
		"deleted .git": {func(a *gittest.Repo) {
			a.Commit("new", "1")
			a.Remove(".git")
		}, files{"new": "1"}},
		"corrupt index": {func(a *gittest.Repo) {
			a.Write("new", "1", ".git/index", "garbage that is long enough to have a header")
		}, files{"new": "1"}},
		"deleted objects": {func(a *gittest.Repo) {
			a.Commit("new", "1")
			a.Remove(".git/objects")
		}, files{"new": "1"}},
		"nested repositories": {func(a *gittest.Repo) {
			a.Remove("README.md")
			for _, dir := range []string{"unborn", "added", "added/deeper", "README.md"} {
				a.Git("init", "--template=", dir)
				a.Write(dir+"/file", dir)
			}
			a.In("added/deeper").Commit()
			a.In("added").Commit(".gitignore", "junk", "junk", "")
			a.Git("add", "added")
		}, files{
			"unborn/file": "unborn", "added/file": "added", "added/.gitignore": "junk", "added/deeper/file": "added/deeper",
			"README.md": gone, "README.md/file": "README.md",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSandbox(t, gittest.New(t))
			want := filesAt(s.user, "HEAD")
			maps.Copy(want, test.want)
			maps.DeleteFunc(want, func(_, content string) bool { return content == gone })
			test.act(s.agent)
			before := s.agent.Fingerprint()

			work := s.save()
			assert.Equal(t, before, s.agent.Fingerprint())
			s.user.Git("fetch", work.bundle, tipRef+":refs/heads/work")
			assert.Equal(t, want, filesAt(s.user, "work"))
			assert.Equal(t, work.Commit, s.user.Git("rev-parse", "work"))
			s.user.Git("merge-base", "--is-ancestor", s.request.Base, "work")

			s.user.Write(".git/patch", work.patch)
			s.user.Git("apply", "--cached", ".git/patch")
			assert.Equal(t, s.user.Git("rev-parse", "work^{tree}"), s.user.Git("write-tree"))
		})
	}
}

func TestUnchangedWork(t *testing.T) {
	t.Parallel()
	user := gittest.New(t)
	base := user.Commit(".gitignore", "*.log")
	user.Commit("later", "on the default branch")
	s := newSandbox(t, user)
	s.request.Base = base
	s.agent.Git("checkout", "-b", "mine", base)
	s.agent.Write("build.log", "ignored", "README.md", "hello\n")
	assert.Equal(t, saved{Summary: Summary{Commit: base, Omissions: api.Omissions{Ignored: []string{"build.log"}}}}, s.save())
	assert.Equal(t, Pulled{Branch: "godel/sb", Commit: base}, s.pull(""))
}

func TestHeadBehindTheBase(t *testing.T) {
	t.Parallel()
	user := gittest.New(t)
	first := user.Head()
	user.Commit("second", "2")
	s := newSandbox(t, user)
	s.agent.Git("reset", "--hard", first)
	assert.Equal(t, first, s.pull("").Commit)
	user.Git("fetch", s.save().bundle, tipRef)
}

func TestOtherBranchesAndStashesAreKept(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, gittest.New(t))
	s.agent.Git("checkout", "-b", "try/this")
	tried := s.agent.Commit("tried", "1")
	s.agent.Git("checkout", "main")
	for _, content := range []string{"older", "newer"} {
		s.agent.Write("README.md", content)
		s.agent.Git("stash")
	}
	pulled := s.pull("")
	assert.Equal(t, s.request.Base, pulled.Commit)
	assert.Equal(t, []string{"godel/sb.try/this", "godel/sb.stash-0", "godel/sb.stash-1"}, pulled.Others)
	assert.Equal(t, tried, s.user.Git("rev-parse", "godel/sb.try/this"))
	assert.Equal(t, "older", s.user.Git("show", "godel/sb.stash-1:README.md"))
}

func TestRebaseInProgress(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, gittest.New(t))
	s.agent.Commit("README.md", "ours\n")
	s.agent.Git("checkout", "-b", "topic", "HEAD~")
	s.agent.Commit("README.md", "theirs\n")
	s.agent.Write("src/main.go", "put aside")
	_, _, err := s.agent.Try("rebase", "--autostash", "main")
	require.Error(t, err)
	assert.Equal(t, []string{"godel/sb.main", "godel/sb.topic", "godel/sb.autostash"}, s.pull("").Others)
	assert.Contains(t, s.user.Git("show", "godel/sb:README.md"), "<<<<<<<")
	assert.Equal(t, "put aside", s.user.Git("show", "godel/sb.autostash:src/main.go"))
}

func TestCommitsOutliveABrokenGitDirectory(t *testing.T) {
	t.Parallel()
	for _, broken := range []string{".git/HEAD", ".git/config"} {
		s := newSandbox(t, gittest.New(t))
		commit := s.agent.Commit("new", "1")
		s.agent.Write(broken, "[garbage")
		assert.Equal(t, []string{"godel/sb.main"}, s.pull("").Others)
		assert.Equal(t, commit, s.user.Git("rev-parse", "godel/sb.main"))
		assert.Equal(t, "1", s.user.Git("show", "godel/sb:new"))
	}
}

func TestNoRepository(t *testing.T) {
	t.Parallel()
	parent := gittest.New(t)
	parent.Write(".gitignore", "file", "workspace/file", "1")
	s := &sandbox{t: t, user: gittest.Empty(t), agent: parent.In("workspace"), request: Request{Bundle: true}}
	s.pull("")
	assert.Equal(t, files{"file": "1"}, filesAt(s.user, "godel/sb"))
	assert.Equal(t, "1", s.user.Git("rev-list", "--count", "godel/sb"))

	s.agent.Git("init")
	own := s.agent.Commit()
	pulled := s.pull("main")
	assert.Equal(t, Pulled{Branch: "godel/sb", Commit: own, Notes: []string{"Branch main is checked out, so the work is on godel/sb."}}, pulled)
}

func TestUnusualSources(t *testing.T) {
	t.Parallel()
	deep := gittest.New(t)
	deep.Commit("second", "2")
	for _, user := range []*gittest.Repo{gittest.New(t, "--object-format=sha256"), deep.Clone("--depth=1"), deep.Clone("--bare"), deep.Worktree("linked")} {
		s := newSandbox(t, user)
		s.request.Store = ""
		s.agent.Write("new", "1")
		user.Git("bundle", "verify", s.save().bundle)
		s.pull("")
		assert.Equal(t, "1", user.Git("show", "godel/sb:new"))
		user.Git("fsck")
	}
}

func TestUnreadableFilesAreAnError(t *testing.T) {
	t.Parallel()
	if os.Geteuid() == 0 {
		t.Skip("root can read everything: run this test as an ordinary user")
	}
	for _, name := range []string{"new/file", "new", "src", ".git"} {
		s := newSandbox(t, gittest.New(t))
		s.agent.Write("new/file", "1")
		s.request.Strict = true
		require.NoError(t, os.Chmod(s.agent.Path(name), 0))
		assert.ErrorContains(t, s.request.serve(t.Context(), s.agent.Dir, io.Discard), "ermission denied", name)
		if s.request.Strict = false; name != ".git" {
			assert.Equal(t, name, strings.TrimSuffix(s.save().LeftOut[0].Path, "/main.go"))
		}
		require.NoError(t, os.Chmod(s.agent.Path(name), 0o755))
	}
}

func TestSubmodules(t *testing.T) {
	t.Parallel()
	library, user := gittest.New(t), gittest.New(t)
	library.AddSubmodule(gittest.New(t), "inner")
	user.AddSubmodule(library, "deps/lib")
	user.Git("submodule", "update", "--init", "--recursive")
	s := newSandbox(t, user, "--recurse-submodules")
	assert.False(t, s.save().Changed)

	commit := s.agent.In("deps/lib").Commit("committed", "1\n")
	s.agent.Write("deps/lib/inner/uncommitted", "2\n", "top", "3\n")
	before := s.agent.Fingerprint()
	assert.Len(t, s.pull("").Notes, 2)
	assert.Equal(t, before, s.agent.Fingerprint())
	lib, inner := user.In("deps/lib"), user.In("deps/lib/inner")
	assert.Equal(t, commit, lib.Git("rev-parse", "godel/sb~"))
	assert.Equal(t, lib.Git("rev-parse", "godel/sb"), user.Git("rev-parse", "godel/sb:deps/lib"))
	assert.Equal(t, inner.Git("rev-parse", "godel/sb"), lib.Git("rev-parse", "godel/sb:inner"))
	assert.Equal(t, "2", inner.Git("show", "godel/sb:uncommitted"))

	user.Write(".git/patch", s.save().patch)
	user.Git("apply", ".git/patch")
	assert.Equal(t, "2\n", inner.Read("uncommitted"))

	s.user = user.Clone()
	notes := s.pull("").Notes
	require.Len(t, notes, 1)
	assert.Contains(t, notes[0], "not initialised")
	s.user.Git("cat-file", "-e", "refs/godel/pulls/sb/extras:submodules/deps/lib")
}

func TestFilesInAnUninitialisedSubmodule(t *testing.T) {
	t.Parallel()
	user := gittest.New(t)
	user.AddSubmodule(gittest.New(t), "lib")
	s := newSandbox(t, user)
	assert.False(t, s.save().Changed)
	s.agent.Write("lib/file", "1")
	s.pull("")
	assert.Equal(t, "1", user.Git("show", "godel/sb:lib/file"))
}

func TestAddedSubmoduleTravelsAsAGitlink(t *testing.T) {
	t.Parallel()
	s, library := newSandbox(t, gittest.New(t)), gittest.New(t)
	s.agent.AddSubmodule(library, "lib")
	assert.Empty(t, s.pull("").Notes)
	assert.Equal(t, library.Head(), s.user.Git("rev-parse", "godel/sb:lib"))
}

func TestLFSObjects(t *testing.T) {
	t.Parallel()
	user := gittest.New(t)
	user.TrackLFS("*.bin")
	s := newSandbox(t, user)
	s.agent.TrackLFS("*.bin")
	s.agent.Commit("a.bin", "committed")
	s.agent.Write("b.bin", "uncommitted")
	s.pull("")
	assert.Contains(t, user.Git("show", "godel/sb:b.bin"), "oid sha256:")
	user.Git("checkout", "godel/sb")
	assert.Equal(t, "committed uncommitted", user.Read("a.bin")+" "+user.Read("b.bin"))
}
