package drivertest

import (
	"os"
	"strings"
	"syscall"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gitserve"
	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

var remoteCases = []Case{
	{Name: "GitFetchesFromTheSourceThroughTheNode", Short: true, Run: gitFetchesThroughTheNode},
	{Name: "GitFetchesFromAServerUnderTheRules", Run: gitFetchesUnderTheRules},
	{Name: "GitFetchesSubmodulesThroughTheNode", Run: gitFetchesSubmodules},
	{Name: "GitFetchesAfterKill9", Alone: true, Run: gitFetchesAfterKill9},
	{Name: "GitFetchesInAFork", Run: gitFetchesInAFork},
	{Name: "GitFetchesIntoAPartialClone", Run: gitFetchesIntoAPartialClone},
	{Name: "GitSaysWhichSubmoduleIsNotFilled", Run: gitSaysWhichSubmoduleIsNotFilled},
	{Name: "SourceIsABloblessClone", Run: func(t *T) { sourceIsPartial(t, "--filter=blob:none") }},
	{Name: "SourceIsATreelessClone", Run: func(t *T) { sourceIsPartial(t, "--filter=tree:0") }},
	{Name: "SourceIsASparseCloneWithoutLargeBlobs", Run: func(t *T) { sourceIsPartial(t, "--filter=blob:limit=4", "--sparse") }},
	{Name: "SourceIsAPartialCloneWhoseServerIsDown", Run: sourceIsPartialAndOffline},
}

func gitFetchesThroughTheNode(t *T) {
	source := gittest.New(t)
	id := t.Spawn(api.Spawn{Repo: source.Dir})
	later := source.Commit("later", "1")
	source.Git("tag", "-am", "later", "v2")
	before := source.Fingerprint()
	assert.Equal(t, later+"\nv2\n1", t.Sh(id, "git fetch -q origin; git merge -q origin/main; git rev-parse HEAD; git describe; cat later"))
	if t.isConfined() {
		assert.Contains(t, string(t.Try(id, "git push origin HEAD:pushed").Stderr), "`godel pull` or `--push`")
		stranger := t.Try(t.Spawn(api.Spawn{}), `git ls-remote "$1"`, t.Sh(id, "git remote get-url origin"))
		assert.Contains(t, string(stranger.Stderr), "has no source")
	}
	assert.Equal(t, before, source.Fingerprint())
	t.Sh(id, agentsWork)
	t.Stop(id)
	t.hasAgentsWork(id, source)
	assert.Equal(t, "v2", source.Git("tag"), "a tag that was fetched is not the agent's")
}

// served returns a repository's URL as a sandbox must write it, and the rule that allows it.
func (t *T) served(repo *gittest.Repo) (url, rule string) {
	server := gitserve.NewHTTP(t)
	return strings.Replace(server.Add("app", repo), "127.0.0.1", "host.godel.internal", 1), server.Host
}

func gitFetchesUnderTheRules(t *T) {
	t.SkipUnless(t.isConfined(), "a network of its own")
	upstream := gittest.New(t)
	source := upstream.Clone()
	url, rule := t.served(upstream)
	source.Git("remote", "set-url", "origin", strings.Replace(url, "://", "://ada:planted-token@", 1))
	source.Commit("unpushed", "1")
	id := t.Spawn(api.Spawn{Repo: source.Dir})
	assert.Equal(t, url+"\n"+upstream.Head(), t.Sh(id, "! grep -r planted-token .git; git remote get-url origin; git rev-parse main@{upstream}"))

	later := upstream.Commit("later", "1")
	assert.Contains(t, string(t.Try(id, "git fetch origin").Stderr), "--allow "+rule)
	t.changeRules(id, api.ChangeRules{Allow: []string{rule}})
	assert.Equal(t, later, t.Sh(id, "git fetch -q origin; git rev-parse origin/main"))
}

func gitFetchesSubmodules(t *T) {
	source := gittest.New(t)
	library := source.AddSubmodule(gittest.New(t), "deps/lib")
	id := t.Spawn(api.Spawn{Repo: source.Dir})
	library.Commit("README.md", "bumped")
	source.Commit()
	assert.Equal(t, "bumped", t.Sh(id, "git config --global protocol.file.allow always; git pull -q origin main; git submodule -q update; cat deps/lib/README.md"))
}

func gitFetchesAfterKill9(t *T) {
	source := gittest.New(t)
	id := t.Spawn(api.Spawn{Repo: source.Dir})
	t.Restart(syscall.SIGKILL)
	assert.Equal(t, source.Commit("later", "1"), t.Sh(id, "git fetch -q origin; git rev-parse origin/main"))
}

func gitFetchesInAFork(t *T) {
	t.SkipUnless(t.isConfined() && t.Node.Capabilities.Snapshots, "snapshots")
	source := gittest.New(t)
	child := t.fork(t.Spawn(api.Spawn{Repo: source.Dir}), api.Fork{})[0].ID
	assert.Equal(t, source.Commit("later", "1"), t.Sh(child, "git fetch -q origin; git rev-parse origin/main"))

	source.Remove(".git")
	assert.Contains(t, string(t.Try(child, "git fetch origin").Stderr), "source is not known on its node")
	require.NoError(t, os.Rename(gittest.New(t).Path(".git"), source.Path(".git")))
	assert.Contains(t, string(t.Try(child, "git fetch origin").Stderr), "which the sandbox started from")
}

func gitSaysWhichSubmoduleIsNotFilled(t *T) {
	upstream := gittest.New(t)
	upstream.AddSubmodule(gittest.New(t), "deps/lib")
	source := upstream.Clone()
	job := t.Job(api.Spawn{Repo: source.Dir, Command: Script("ls deps/lib")})
	assert.Empty(t, job.Stdout)
	require.Len(t, job.Warnings, 1)
	assert.Contains(t, job.Warnings[0], `"deps/lib" is not filled: it is not initialised in the source`)

	source.Git("submodule", "update", "--init")
	assert.Empty(t, t.Get(t.Spawn(api.Spawn{Repo: source.Dir})).Warnings)
}

// partialClone has three commits, of which the first two have older versions of docs/guide.
func (t *T) partialClone(options ...string) (upstream, clone *gittest.Repo, server *gitserve.HTTP) {
	upstream, server = gittest.Empty(t), gitserve.NewHTTP(t)
	upstream.Git("config", "uploadpack.allowFilter", "true")
	for _, text := range []string{"once\n", "once\ntwice\n", "once\ntwice\nthrice\n"} {
		upstream.Commit("README.md", "hello\n", "docs/guide", text)
	}
	clone = upstream.Clone(options...)
	clone.Git("remote", "set-url", "origin", server.Add("app", upstream))
	return upstream, clone, server
}

func sourceIsPartial(t *T, options ...string) {
	upstream, source, _ := t.partialClone(options...)
	// The source learns of two commits, and has none of their files.
	upstream.Commit("docs/news/item", "draft\n")
	upstream.Commit("docs/news/item", "final\n")
	source.Git("fetch")
	before := source.Fingerprint()

	id := t.Spawn(api.Spawn{Repo: source.Dir, WorkTree: true, Push: true})
	assert.Equal(t, "once\ntwice\nthrice", t.Sh(id, "git status --porcelain; cat docs/guide"))
	assert.Equal(t, "once", t.Sh(id, "git checkout -q HEAD~2; cat docs/guide; git checkout -q -"))
	for _, args := range []string{"blame -l docs/guide", "log -p --full-index --format=%H"} {
		assert.Equal(t, upstream.Git(strings.Fields(strings.Replace(args, " ", " HEAD~2 ", 1))...), t.Sh(id, "git "+args))
	}
	t.Sh(id, "git merge -q origin/main; "+agentsWork+"git gc -q; git fsck")
	assert.Equal(t, before, source.Fingerprint())

	var patch strings.Builder
	require.NoError(t, t.Client.Diff(t.ctx, id, &patch))
	assert.Contains(t, patch.String(), "+final")
	work := t.Stop(id).Work
	assert.True(t, work.Pushed, work.PushError)
	assert.Empty(t, work.LeftOut)
	t.hasAgentsWork(id, source)
	source.Git("fsck")
}

func gitFetchesIntoAPartialClone(t *T) {
	t.SkipUnless(t.isConfined(), "a network of its own")
	upstream, source, _ := t.partialClone("--filter=tree:0")
	source.Git("remote", "set-url", "origin", upstream.Dir)
	id := t.Spawn(api.Spawn{Repo: source.Dir, Push: true})
	upstream.Commit("docs/news/item", "draft\n")
	upstream.Commit("docs/news/item", "final\n")
	source.Git("pull")
	assert.Equal(t, "final", t.Sh(id, "git pull -q origin main; cat docs/news/item; "+agentsWork))
	work := t.Stop(id).Work
	assert.True(t, work.Pushed, work.PushError)
	t.hasAgentsWork(id, source)
	assert.Equal(t, upstream.Head(), source.Git("rev-parse", api.DefaultBranch(id)+"~2"))
}

func sourceIsPartialAndOffline(t *T) {
	_, source, server := t.partialClone("--filter=blob:none")
	server.Intercept(gitserve.Down)
	id := t.Spawn(api.Spawn{Repo: source.Dir})
	assert.Contains(t, string(t.Try(id, "git log -p").Stderr), "503")
	t.Sh(id, agentsWork)
	t.Stop(id)
	t.hasAgentsWork(id, source)

	_, err := t.TrySpawn(api.Spawn{Repo: source.Dir, Ref: "HEAD~"}, client.SpawnOptions{})
	assert.Regexp(t, `partial clone that lacks files .* promisor remote "origin" .*503`, t.Refused(err, api.CodeRepository, "repo"))
}
