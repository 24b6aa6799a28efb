package gitcache

import (
	"io"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
)

func TestRefsResolveAsInGit(t *testing.T) {
	t.Parallel()
	source, f := gittest.New(t), newFixture(t)
	source.Git("tag", "-am", "tag", "both")
	source.Git("branch", "config")
	source.Git("branch", "moved")
	second := source.Commit("file", "2")
	source.Git("branch", "both")
	source.Git("pack-refs", "--all")
	source.Git("branch", "--force", "moved")
	source.Git("update-ref", "refs/pull/1/head", source.Git("commit-tree", "-m", "aside", "HEAD^{tree}"))
	before := source.Fingerprint()
	everywhere := []string{"HEAD", "both", "heads/both", "config", "moved", "refs/pull/1/head", second, second[:8]}
	for _, ref := range append(everywhere, "HEAD~1", ":/aside") {
		want := source.Git("rev-parse", source.Git("rev-parse", ref)+"^{commit}")
		assert.Equal(t, want, f.resolve(source.Dir, ref).Commit(), ref)
	}
	for _, ref := range everywhere {
		assert.Equal(t, source.Git("rev-parse", ref+"^{commit}"), f.resolve(source.URL(), ref).Commit(), ref)
	}
	assert.Equal(t, before, source.Fingerprint())
}

func TestChangesInTheSourceAreSeen(t *testing.T) {
	t.Parallel()
	source, f := gittest.New(t), newFixture(t)
	source.Git("branch", "old")
	for _, repo := range []string{source.Dir, source.URL()} {
		f.resolve(repo, "old")
		tip := source.Commit()
		assert.Equal(t, tip, f.write(f.resolve(repo, "old")).Git("rev-parse", "origin/main"))
		assert.Equal(t, tip, f.resolve(repo, "").Commit())
	}
}

func TestASourceThatLostWhatWasFetchedStillServes(t *testing.T) {
	t.Parallel()
	source, f := gittest.New(t), newFixture(t)
	f.resolve(source.Dir, "")
	source.Git("commit", "--amend", "-m", "rewritten")
	source.Git("reflog", "expire", "--expire=now", "--all")
	source.Git("gc", "--prune=now")
	assert.Equal(t, "rewritten", f.write(f.resolve(source.Dir, "")).Git("log", "--format=%s"))
}

func TestKindsOfSource(t *testing.T) {
	t.Parallel()
	deep := gittest.New(t)
	deep.Commit("file", "2")
	linked, detached := deep.Worktree("linked"), deep.Clone()
	linked.Commit("file", "3")
	detached.Git("checkout", "--detach")
	detached.Commit("file", "4")
	for name, source := range map[string]*gittest.Repo{
		"linked": linked, "detached": detached, "bare": deep.Clone("--bare"), "shallow": deep.Clone("--depth=1"),
		"sha256": gittest.New(t, "--object-format=sha256"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			for _, repo := range []string{source.Dir, source.URL()} {
				workspace := f.write(f.resolve(repo, ""))
				assert.Equal(t, source.Git("log", "--format=%H"), workspace.Git("log", "--format=%H"))
				assert.Equal(t, "godel/sb", workspace.Git("branch", "--show-current"))
			}
		})
	}
}

func TestEmptySource(t *testing.T) {
	t.Parallel()
	source, f := gittest.Empty(t), newFixture(t)
	for _, repo := range []string{source.Dir, source.URL()} {
		k := f.resolve(repo, "")
		assert.Empty(t, k.Commit())
		f.layers(k)
		f.write(k).Commit("first", "1")
	}
	assert.Equal(t, source.Commit(), f.resolve(source.Dir, "").Commit())
}

func TestTheCheckoutIsLikeAClone(t *testing.T) {
	t.Parallel()
	source, f := gittest.New(t), newFixture(t)
	source.Git("branch", "topic/a")
	source.Git("tag", "-am", "tag", "v1")
	source.Write(".git/info/exclude", "*.private\n", "unreachable", "secret")
	unreachable := source.Git("hash-object", "-w", "unreachable")
	k := f.resolve(source.Dir, "")
	source.Remove(".git")

	workspace := f.write(k)
	assert.Equal(t, strings.Fields("heads/godel/sb heads/main remotes/origin/HEAD remotes/origin/main remotes/origin/topic/a tags/v1"),
		strings.Fields(workspace.Git("for-each-ref", "--format=%(refname:lstrip=1)")))
	assert.Equal(t, "v1", workspace.Git("describe"))
	assert.Equal(t, source.Dir, workspace.Git("remote", "get-url", "origin"))
	workspace.Git("check-ignore", "x.private")
	_, _, err := workspace.Try("cat-file", "-e", unreachable)
	assert.Error(t, err)
}

func TestPrivateAttributesAreCarried(t *testing.T) {
	t.Parallel()
	source, f := gittest.New(t), newFixture(t)
	before := f.resolve(source.Dir, "")
	source.Write(".git/info/attributes", "*.key filter=crypt\n")
	k := f.resolve(source.Dir, "")
	assert.NotEqual(t, before.Key(), k.Key())
	assert.Equal(t, "a.key: filter: crypt", f.write(k).Git("check-attr", "filter", "a.key"))
}

func TestBadSources(t *testing.T) {
	t.Parallel()
	source, f := gittest.New(t), newFixture(t)
	marker := source.Path("ran")
	for _, repo := range []string{"", "relative/path", "--upload-pack=touch " + marker, "ext::touch " + marker, "other://x/y", "ssh://-option/x"} {
		f.refuses(repo, "", "repo", "want an absolute path")
	}
	f.refuses(source.Path("missing"), "", "repo", "no such file")
	f.refuses(source.URL()+"/missing", "", "repo", "does not appear to be a git repository")
	for _, repo := range []string{source.Dir, source.URL()} {
		for _, ref := range []string{"missing", "--output=" + marker, "../../HEAD", "main\nmain", "HEAD:README.md", "main@{upstream}", strings.Repeat("1", 40)} {
			f.refuses(repo, ref, "ref", "")
		}
	}
	assert.NoFileExists(t, marker)
	source.Git("checkout", "--orphan", "unborn")
	f.refuses(source.Dir, "", "ref", "no commits")
}

func TestCredentialsStayOutOfSight(t *testing.T) {
	t.Parallel()
	const password = "s3cret-word"
	source, f := gittest.New(t), newFixture(t)
	program, err := exec.LookPath("git")
	require.NoError(t, err)
	backend := &cgi.Handler{
		Path: program, Args: []string{"http-backend"}, Stderr: io.Discard,
		Env: append(gittest.Env(), "GIT_PROJECT_ROOT="+source.Dir, "GIT_HTTP_EXPORT_ALL=1"),
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, given, _ := r.BasicAuth(); given != password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, r)
	}))
	defer server.Close()
	with := func(user string) string { return strings.Replace(server.URL, "://", "://"+user+"@", 1) + "/.git" }

	k := f.resolve(with("me:"+password), "")
	f.layers(k)
	assert.Equal(t, server.URL+"/.git", f.write(k).Git("remote", "get-url", "origin"))
	f.requireNowhere(password)
	for _, repo := range []string{with(password), with("me:not-" + password), with("me:"+password) + "/missing", with("me:" + password + "/x")} {
		_, err := f.Resolve(t.Context(), Source{Team: "team", Repo: repo})
		require.Error(t, err)
		assert.NotContains(t, err.Error(), password)
	}

	server.Close()
	assert.Equal(t, k.Key(), f.resolve(with("me:"+password), source.Head()).Key())
}

func TestRelativeSubmoduleURLs(t *testing.T) {
	for base, want := range map[string]string{
		"https://example.com/group/app.git": "https://example.com/group/lib",
		"https://example.com":               "https://example.com/lib",
		"git@example.com:group/app.git":     "git@example.com:group/lib",
		"file:///srv/app/":                  "file:///srv/lib",
		"/srv/app":                          "/srv/lib",
	} {
		assert.Equal(t, want, resolveRelative(base, "../lib"))
	}
}
