package gitcache

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/workspace/gitwork"
)

func saveWork(t *testing.T, k *Checkout, workspace *gittest.Repo) string {
	t.Helper()
	t.Chdir(workspace.Dir)
	var stream, stderr, bundle bytes.Buffer
	require.Zero(t, gitwork.Tool(gitwork.Request{Base: k.Commit(), Store: k.Store(), Bundle: true}.Args(), &stream, &stderr), stderr.String())
	_, err := gitwork.Read(&stream, gitwork.Sink{Bundle: &bundle})
	require.NoError(t, err)
	workspace.Write(".git/saved", bundle.String())
	return workspace.Path(".git/saved")
}

func (f fixture) push(source Source, base, branch, bundle string) error {
	_, err := f.Push(f.t.Context(), source, Push{Base: base, Branch: branch, Bundle: bundle})
	return err
}

func TestPush(t *testing.T) {
	source, f := gittest.New(t), newFixture(t)
	source.Git("config", "receive.denyCurrentBranch", "updateInstead")
	k := f.resolve(source.Dir, "")
	workspace := f.write(k)
	commit := workspace.Commit("new", "1")
	bundle := saveWork(t, k, workspace)
	push := func(branch, bundle string) error {
		return newFixture(t).push(Source{Repo: source.Dir}, k.Commit(), branch, bundle)
	}

	require.NoError(t, push("feature", ""))
	assert.Equal(t, k.Commit(), source.Git("rev-parse", "feature"))
	require.NoError(t, push("feature", bundle))
	require.ErrorContains(t, push("feature", ""), "rejected")
	assert.Equal(t, commit, source.Git("rev-parse", "feature"))
	require.ErrorContains(t, push("main", bundle), "checked out")
	assert.NoFileExists(t, source.Path("new"))
	assert.ErrorContains(t, push("--force", bundle), "not a valid branch name")
}

func TestPushToEmptyAndShallowSources(t *testing.T) {
	deep, f := gittest.New(t), newFixture(t)
	deep.Commit()
	for _, source := range []*gittest.Repo{gittest.Empty(t, "--bare"), deep.Clone("--depth=1")} {
		k := f.resolve(source.Dir, "")
		workspace := f.write(k)
		workspace.Write("new", "1")
		require.NoError(t, f.push(Source{Team: "team", Repo: source.Dir}, k.Commit(), "feature", saveWork(t, k, workspace)))
		assert.Equal(t, "1", source.Git("show", "feature:new"))
	}
}

func TestPushBringsLFSObjects(t *testing.T) {
	source, f := gittest.New(t), newFixture(t)
	source.TrackLFS("*.bin")
	for branch, repo := range map[string]string{"by-path": source.Dir, "by-url": source.URL()} {
		k := f.resolve(repo, "")
		workspace := f.write(k)
		workspace.Write("new.bin", branch)
		require.NoError(t, f.push(Source{Team: "team", Repo: repo}, k.Commit(), branch, saveWork(t, k, workspace)))
		assert.Equal(t, branch, source.Git("cat-file", "--filters", branch+":new.bin"))
	}
}

func TestTheStoreStandsInForADeletedGitDirectory(t *testing.T) {
	source, f := gittest.New(t), newFixture(t)
	lib := source.AddSubmodule(gittest.New(t), "lib")
	k := f.resolve(source.Dir, "")
	workspace := f.write(k)
	workspace.Write("lib/new", "1")
	workspace.Remove(".git")
	_, err := gitwork.Pull(t.Context(), saveWork(t, k, workspace), gitwork.Target{Repo: source.Dir, SandboxID: "sb", Base: k.Commit()})
	require.NoError(t, err)
	assert.Equal(t, "lib", source.Git("diff", "--name-only", "HEAD", "godel/sb"))
	assert.Equal(t, "new", lib.Git("diff", "--name-only", "HEAD", "godel/sb"))
}
