package gitwork

import (
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
)

func TestPullOnlyAddsObjectsAndRefs(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, gittest.New(t))
	s.agent.Write("new", "1")
	s.user.Write("README.md", "the user's edit")
	s.user.WriteScript(".git/hooks/reference-transaction", "touch "+s.user.Path("hooked"))
	before := s.user.Fingerprint()
	target := s.target("")
	target.Repo = s.user.Path("src")
	_, err := Pull(t.Context(), s.save().bundle, target)
	require.NoError(t, err)
	after := s.user.Fingerprint()
	maps.DeleteFunc(after, func(path, _ string) bool {
		return before[path] == "" && (strings.Contains(path, "/refs/") || strings.HasPrefix(path, "/.git/objects/"))
	})
	assert.Equal(t, before, after)
}

func TestPullAgainReplacesOnlyItsOwnCommits(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, gittest.New(t))
	for _, content := range []string{"first", "second"} {
		s.agent.Write("new", content)
		assert.Equal(t, "feature", s.pull("feature").Branch)
		assert.Equal(t, content, s.user.Git("show", "feature:new"))
	}
	s.user.Git("checkout", "feature")
	users := s.user.Commit("mine", "1")
	s.user.Git("checkout", "main")
	pulled := s.pull("feature")
	assert.Equal(t, "godel/sb", pulled.Branch)
	assert.Equal(t, []string{"Branch feature has other commits, so the work is on godel/sb."}, pulled.Notes)
	assert.Equal(t, users, s.user.Git("rev-parse", "feature"))
}

func TestAnExistingBranchNeverLosesItsCommits(t *testing.T) {
	t.Parallel()
	user := gittest.New(t)
	user.Commit("second", "2")
	user.Git("branch", "feature")
	s := newSandbox(t, user)
	for _, content := range []string{"first", "second"} {
		s.agent.Write("new", content)
		assert.Equal(t, "feature", s.pull("feature").Branch)
	}
	s.agent.Git("reset", "--hard", "HEAD~")
	assert.Equal(t, "godel/sb", s.pull("feature").Branch)
}

func TestPullFallsBack(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, gittest.New(t))
	s.agent.Commit("new", "1")
	bundle := s.save().bundle
	s.user.Worktree("linked")
	s.user.Git("branch", "folder/branch")
	s.user.Git("symbolic-ref", "refs/heads/alias", "refs/heads/main")
	rebasing := s.user.Worktree("rebasing")
	rebasing.Git("-c", "sequence.editor=echo break >", "rebase", "--interactive", "HEAD")
	for _, branch := range []string{"main", "linked", "folder", "main/sub", "alias", "rebasing"} {
		target := s.target(branch)
		pulled, err := Pull(t.Context(), bundle, target)
		require.NoError(t, err)
		assert.Equal(t, "godel/sb", pulled.Branch, branch)
		assert.Len(t, pulled.Notes, 1)

		target.Exact = true
		_, err = Pull(t.Context(), bundle, target)
		assert.True(t, api.HasCode(err, api.CodeConflict), "%s: %v", branch, err)
	}
	s.user.Git("checkout", "godel/sb")
	s.agent.Commit("new", "2")
	_, err := Pull(t.Context(), s.save().bundle, s.target("linked"))
	assert.ErrorContains(t, err, "godel/sb is checked out")
}

func TestPullNeedsTheBase(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, gittest.New(t))
	s.agent.Commit("new", "1")
	s.user = gittest.Empty(t)
	for _, bundle := range []string{s.save().bundle, ""} {
		_, err := Pull(t.Context(), bundle, s.target(""))
		assert.ErrorContains(t, err, "fetch it first")
	}
}

func TestPullRefusesBadBundles(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, gittest.New(t))
	forge := s.agent
	good, blob := forge.Commit("new", "1"), forge.Git("rev-parse", "HEAD:new")
	commitOf := func(path string) string {
		tree, mode := blob, "100644 blob "
		for parts := strings.Split(path, "/"); len(parts) > 0; parts = parts[:len(parts)-1] {
			forge.Write(".git/input", mode+tree+"\t"+parts[len(parts)-1]+"\n")
			tree, mode = forge.Git("-c", "alias.make=!git mktree <.git/input", "make"), "040000 tree "
		}
		return forge.Git("commit-tree", "-m", "forged", tree)
	}
	bundleOf := func(contents header, packed ...string) string {
		forge.Write(".git/header", contents.String(), ".git/input", strings.Join(packed, "\n")+"\n")
		forge.Git("-c", "alias.make=!(cat .git/header; git pack-objects --revs --stdout <.git/input) >.git/bundle", "make")
		return forge.Read(".git/bundle")
	}
	withExtra := func(path string) string {
		extras := commitOf(path)
		return bundleOf(header{tip: good, extras: extras}, good, extras)
	}
	dotGit, whole := commitOf(".git/config"), bundleOf(header{tip: good}, good)
	for _, test := range []struct{ bundle, want string }{
		{"something else\n", "not a git bundle"},
		{whole[:len(whole)-30], "index-pack"},
		{bundleOf(header{tip: dotGit}, dotGit), "hasDotgit"},
		{bundleOf(header{tip: blob}, good), "names a commit"},
		{bundleOf(header{tip: strings.Repeat("1", 40)}, good), "names a commit"},
		{bundleOf(header{tip: good, others: []ref{{"refs/heads/../../HEAD", good}}}, good), "its header has the line"},
		{strings.Replace(whole, tipRef, "refs/replace/v1", 1), "its header has the line"},
		{withExtra("lfs/" + strings.Repeat("a", 64)), "does not match"},
		{withExtra("lfs/short"), "carries a file"},
		{withExtra("submodules/../outside"), "hasDotdot"},
	} {
		forge.Write(".git/bundle", test.bundle)
		_, err := Pull(t.Context(), forge.Path(".git/bundle"), s.target(""))
		assert.ErrorContains(t, err, test.want)
		assert.Equal(t, "refs/heads/main", s.user.Git("for-each-ref", "--format=%(refname)"))
	}
}
