package gitcache

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
)

// confinedConfig returns the values of a key, as a confined sandbox has them.
func (f fixture) confinedConfig(k *Checkout, key string) []string {
	f.t.Helper()
	values, _, _ := gittest.Folder(f.t).Try("config", "--file", filepath.Join(f.layers(k)[0], ".git/config"), "--get-all", key)
	return strings.Fields(values)
}

func (f fixture) requireNowhere(secret string) {
	f.t.Helper()
	require.NoError(f.t, filepath.WalkDir(f.options.Dir, func(path string, _ os.DirEntry, err error) error {
		content, _ := os.ReadFile(path)
		require.NotContains(f.t, string(content), secret, path)
		return err
	}))
}

func TestRemotesComeWithoutCredentials(t *testing.T) {
	configureHost(t, "[url \"https://planted@example.com/\"]\ninsteadOf = forge:\n")
	source, f := gittest.New(t), newFixture(t)
	want := map[string][2]string{
		"origin":   {"https://ada:planted@example.com/app.git", "https://example.com/app.git"},
		"token":    {"http://planted@example.com:8080/app?key=planted", "http://example.com:8080/app"},
		"ssh":      {"ssh://git:planted@example.com/app", "ssh://git@example.com/app"},
		"scp":      {"git@example.com:acme/app.git", "git@example.com:acme/app.git"},
		"alias":    {"forge:acme/app", "https://example.com/acme/app"},
		"longest":  {"forge:team/app", "ssh://team.example.com/app"},
		"path":     {"/srv/app.git", ""},
		"relative": {"../app", ""},
		"file":     {"file:///srv/app", ""},
		"helper":   {"store::planted", ""},
		"odd":      {"ada:planted@example.com:app", ""},
	}
	for name, urls := range want {
		source.Git("remote", "add", name, urls[0])
	}
	source.Git("config", "url.ssh://team.example.com/.insteadOf", "forge:team/")
	source.Git("config", "url.git@example.com:.pushInsteadOf", "forge:")
	source.Git("config", "remote.origin.pushurl", "https://planted@example.com/fork.git")
	source.Git("config", "remote.scp.pushurl", "no_push")
	source.Git("config", "branch.main.remote", "https://planted@example.com/app.git")
	source.Git("config", "http.extraHeader", "Authorization: planted")

	k := f.resolve(source.Dir, "")
	for name, urls := range want {
		assert.Equal(t, []string{cmp.Or(urls[1], sourceURL+remotePrefix+digest(name))}, f.confinedConfig(k, "remote."+name+".url"), name)
	}
	assert.Equal(t, []string{"https://example.com/fork.git"}, f.confinedConfig(k, "remote.origin.pushurl"))
	assert.Equal(t, []string{"git@example.com:acme/app"}, f.confinedConfig(k, "remote.alias.pushurl"))
	assert.Equal(t, []string{sourceURL}, f.confinedConfig(k, "remote.scp.pushurl"))
	f.requireNowhere("planted")
}

func TestRemotesFollowTheSourceAndNotTheCommit(t *testing.T) {
	configureHost(t, "")
	source, f := gittest.New(t), newFixture(t)
	twin := source.Clone()
	originOf := func(repo *gittest.Repo) string {
		return f.confinedConfig(f.resolve(repo.Dir, ""), "remote.origin.url")[0]
	}
	twin.Git("remote", "set-url", "origin", "https://example.com/twin")
	assert.Equal(t, sourceURL, originOf(source))
	assert.Equal(t, "https://example.com/twin", originOf(twin))

	source.Git("remote", "add", "origin", "forge:app")
	assert.Equal(t, "forge:app", originOf(source))
	require.NoError(t, os.WriteFile(os.Getenv("GIT_CONFIG_GLOBAL"), []byte("[url \"https://example.com/\"]\ninsteadOf = forge:\n"), 0o600))
	assert.Equal(t, "https://example.com/app", originOf(source))

	commands := spyOnGit(t)
	source.Commit()
	assert.Equal(t, "https://example.com/app", originOf(source))
	assert.NotContains(t, commands(), "git config", "a new commit does not read the configuration again")
}

func TestBranchesAndUpstreamsAreAsAtHome(t *testing.T) {
	t.Parallel()
	upstream, f := gittest.New(t), newFixture(t)
	upstream.Git("branch", "theirs")
	upstream.Git("branch", "godel")
	source := upstream.Clone()
	source.Git("remote", "set-url", "origin", "https://example.com/app")
	source.Git("remote", "add", "fork", upstream.Dir)
	source.Git("fetch", "fork")
	source.Git("checkout", "-b", "theirs", "origin/theirs")
	ahead := source.Commit("ahead", "1")
	source.Git("branch", "godel")
	source.Git("branch", "mine")
	source.Git("checkout", "-b", "work", "--track", "fork/main")

	k := f.resolve(source.Dir, "")
	workspace := f.write(k)
	for _, revision := range []string{"origin/main", "origin/HEAD", "origin/theirs", "fork/main", "theirs", "theirs@{upstream}", "work@{upstream}"} {
		assert.Equal(t, source.Git("rev-parse", revision, "--symbolic-full-name", revision), workspace.Git("rev-parse", revision, "--symbolic-full-name", revision))
	}
	assert.Equal(t, ahead, workspace.Git("rev-parse", "origin/mine"))
	workspace.Git("checkout", "main")

	// The source's branch godel is in the way of the sandbox's own.
	layer := gittest.Folder(t)
	require.NoError(t, k.BranchLayer(layer.Dir, "godel/sb"))
	assert.NotContains(t, layer.Read(".git/packed-refs"), "refs/heads/godel")
	assert.Contains(t, layer.Read(".git/packed-refs"), "refs/heads/theirs")
}

func TestAMirrorsRefspecIsNotCarried(t *testing.T) {
	t.Parallel()
	source, f := gittest.New(t).Clone("--mirror"), newFixture(t)
	source.Git("remote", "set-url", "origin", "https://example.com/app")
	k := f.resolve(source.Dir, "")
	assert.Equal(t, []string{"+refs/heads/*:refs/remotes/origin/*"}, f.confinedConfig(k, "remote.origin.fetch"))
	assert.Empty(t, f.confinedConfig(k, "remote.origin.mirror"))
	assert.Equal(t, source.Head(), f.write(k).Git("rev-parse", "origin/main"))
}

func TestASubmodulesRemotesAreItsOwn(t *testing.T) {
	t.Parallel()
	source, f := gittest.New(t), newFixture(t)
	library := source.AddSubmodule(gittest.New(t), "lib")
	for _, name := range []string{"first", "second"} {
		library.Git("remote", "set-url", "origin", "https://planted@example.com/"+name)
		workspace := f.write(f.resolve(source.Dir, ""))
		assert.Equal(t, "https://example.com/"+name, workspace.In("lib").Git("remote", "get-url", "origin"))
		assert.Equal(t, "https://example.com/"+name, workspace.Git("config", "submodule.lib.url"))
	}
	f.requireNowhere("planted")
}
