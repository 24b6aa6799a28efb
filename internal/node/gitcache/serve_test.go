package gitcache

import (
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gitserve"
	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/pkg/api"
)

// serve returns the URL at which a checkout's source is served, as it would be to its sandbox.
func (f fixture) serve(k *Checkout, change func(*Served)) string {
	served := Served{Source: k.source, Commit: k.Commit(), Key: k.Key()}
	if change != nil {
		change(&served)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { f.Serve(w, r, served) }))
	f.t.Cleanup(server.Close)
	return server.URL + sourcePath
}

func refusal(t *testing.T, args ...string) string {
	t.Helper()
	_, stderr, err := gittest.Empty(t).Try(args...)
	require.Error(t, err)
	return stderr
}

func TestServeGivesTheSourceAsItIsNow(t *testing.T) {
	t.Parallel()
	deep := gittest.New(t)
	deep.Commit("file", "2")
	for name, source := range map[string]*gittest.Repo{
		"plain": gittest.New(t), "empty": gittest.Empty(t), "shallow": deep.Clone("--depth=1"), "sha256": gittest.New(t, "--object-format=sha256"),
	} {
		f := newFixture(t)
		for _, repo := range []string{source.Dir, source.URL()} {
			url := f.serve(f.resolve(repo, ""), nil)
			for _, version := range []string{"0", "2"} {
				later, clone := source.Commit(), gittest.Folder(t)
				clone.Git("-c", "protocol.version="+version, "clone", url, ".")
				assert.Equal(t, later+" main", clone.Head()+" "+clone.Git("branch", "--show-current"), name)
			}
		}
	}
}

func TestServeGivesWhatTheSourceKnowsOfARemoteOnTheHost(t *testing.T) {
	t.Parallel()
	source, other, f := gittest.New(t), gittest.New(t), newFixture(t)
	source.Git("remote", "add", "other", other.Dir)
	url := strings.Replace(f.confinedConfig(f.resolve(source.Dir, ""), "remote.other.url")[0], sourceURL, f.serve(f.resolve(source.Dir, ""), nil), 1)
	assert.Empty(t, source.Git("ls-remote", url))
	source.Git("fetch", "other")
	assert.Equal(t, other.Head()+"\trefs/heads/main", source.Git("ls-remote", url))
}

func TestServeGivesNothingElse(t *testing.T) {
	t.Parallel()
	upstream, f := newUpstream(t), newFixture(t)
	plain, partial := upstream.Clone(), upstream.Clone("--filter=blob:none")
	unfetched := upstream.Commit("later", "1")
	for _, source := range []*gittest.Repo{plain, partial} {
		source.Write("README.md", "stashed")
		source.Git("stash")
		url, before := f.serve(f.resolve(source.Dir, ""), nil), source.Fingerprint()
		for _, commit := range []string{source.Git("rev-parse", "stash"), unfetched} {
			assert.Regexp(t, "not our ref|none of the source's branches", refusal(t, "fetch", url, commit))
		}
		assert.NotContains(t, source.Git("ls-remote", url), "stash")
		assert.Contains(t, refusal(t, "ls-remote", url+"/abc"), "no longer has that submodule")
		assert.Contains(t, refusal(t, "ls-remote", url+"/"+upstream.Dir), "can only be fetched from")
		_, stderr, _ := upstream.Try("push", url, "HEAD:pushed")
		assert.Contains(t, stderr, "can only be fetched from")
		assert.Equal(t, before, source.Fingerprint())
	}
	onServer := f.resolve(gitserve.NewHTTP(t).Add("app", upstream), "")
	assert.Contains(t, refusal(t, "ls-remote", f.serve(onServer, nil)), "as the network rules allow")
}

func TestServeGivesCommitsWhoseTreesTheSourceLacks(t *testing.T) {
	t.Parallel()
	upstream, f := newUpstream(t), newFixture(t)
	source := upstream.Clone("--filter=tree:0")
	source.Git("remote", "set-url", "origin", upstream.Path("missing"))
	clone := gittest.Folder(t)
	clone.Git("clone", "--filter=blob:none", f.serve(f.resolve(source.Dir, ""), nil), ".")
	assert.Equal(t, source.Git("log", "--format=%H"), clone.Git("log", "--format=%H"))
	assert.Equal(t, "the new guide", clone.Read("docs/deep/guide"))
	later := source.Commit("later", "1")
	clone.Git("pull")
	assert.Equal(t, later+" 1", clone.Head()+" "+clone.Read("later"))
}

func TestServeGivesLFSObjects(t *testing.T) {
	t.Parallel()
	source, f := gittest.New(t), newFixture(t)
	source.TrackLFS("*.bin")
	k := f.resolve(source.Dir, "")
	workspace, url := f.write(k), f.serve(k, nil)
	workspace.Git("remote", "set-url", "origin", url)
	source.Commit("a.bin", "large")
	workspace.Git("pull", "origin", "main")
	assert.Equal(t, "large", workspace.Read("a.bin"))

	source.Commit("b.bin", "linked")
	private, object := gittest.Folder(t), git.LFSStore(".git/lfs/objects").Path(git.SHA256.Sum(strings.NewReader("linked")))
	private.Write("file", "secret")
	source.Remove(object)
	source.Symlink(object, private.Path("file"))
	assert.NotContains(t, ask(t, url+".git"+lfsPath+filepath.Base(object), ""), "secret")

	workspace.Commit("c.bin", "mine")
	_, stderr, _ := workspace.Try("-c", "lfs.locksverify=false", "lfs", "push", "--object-id", "origin", git.SHA256.Sum(strings.NewReader("mine")))
	assert.Contains(t, stderr, "can only be fetched from")
}

func TestServeLendsWithinTheGrants(t *testing.T) {
	t.Parallel()
	upstream, f := newUpstream(t), newFixture(t)
	source, old := upstream.Clone("--filter=blob:none"), upstream.Git("rev-parse", "HEAD~:docs/deep/guide")
	serve := func(roots ...string) string {
		return f.serve(f.open(Source{Repo: source.Dir, Access: &api.RepoAccess{Roots: roots}}), nil)
	}
	assert.Contains(t, refusal(t, "fetch", serve(source.Dir), old), errNotGranted.Error())
	client := gittest.Empty(t)
	client.Git("fetch", serve(source.Dir, upstream.Dir), old)
	assert.Equal(t, "the old guide", client.Git("cat-file", "blob", old))
}

func TestASnapshotDoesNotWidenTheGrants(t *testing.T) {
	t.Parallel()
	source, f := gittest.New(t), newFixture(t)
	k := f.open(Source{Repo: source.Dir, Access: &api.RepoAccess{Roots: []string{source.Dir}}})
	assert.Contains(t, source.Git("ls-remote", newFixture(t).serve(k, func(s *Served) { s.Inherited = true })), source.Head())
	assert.Contains(t, refusal(t, "ls-remote", f.serve(k, func(s *Served) { s.Inherited, s.Access = true, nil })), "under other grants")
	assert.Contains(t, refusal(t, "ls-remote", f.serve(k, func(s *Served) { s.Access = &api.RepoAccess{} })), "outside the team's repo_roots")
}

func TestServeRefusesBadRequests(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	url := f.serve(f.resolve(gittest.New(t).Dir, ""), nil) + "/git-upload-pack"
	for body, cause := range map[string]string{"nonsense": "protocol error", strings.Repeat("0", maxFetchRequest+1): "larger than 16 MiB"} {
		assert.Contains(t, ask(t, url, body), cause)
	}
}

// ask posts a body, and returns the answer's.
func ask(t *testing.T, url, body string) string {
	t.Helper()
	response, err := http.Post(url, "application/octet-stream", strings.NewReader(body))
	require.NoError(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(answer)
}
