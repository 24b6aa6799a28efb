package gitcache

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gitserve"
	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
)

// newUpstream has two versions of docs/deep/guide, and lets its clones be partial.
func newUpstream(t *testing.T) *gittest.Repo {
	upstream := gittest.New(t)
	upstream.Git("config", "uploadpack.allowFilter", "true")
	upstream.Commit("docs/deep/guide", "the old guide")
	upstream.Commit("docs/deep/guide", "the new guide")
	return upstream
}

func TestPartialAndSparseSources(t *testing.T) {
	t.Parallel()
	for _, filter := range []string{"blob:none", "tree:0", "blob:limit=8"} {
		for _, sparse := range []string{"", "--cone src", "--cone --sparse-index src", "--no-cone /README.md"} {
			t.Run(filter+" "+sparse, func(t *testing.T) {
				t.Parallel()
				upstream, f := newUpstream(t), newFixture(t)
				source := upstream.Clone("--filter="+filter, "--no-checkout")
				if sparse != "" {
					source.Git(append([]string{"sparse-checkout", "set"}, strings.Fields(sparse)...)...)
				}
				source.Git("checkout")
				// The others read their promisor at its path.
				if filter != "blob:limit=8" {
					source.Git("remote", "set-url", "origin", gitserve.NewHTTP(t).Add("app", upstream))
				}
				source.Write("README.md", "edited")
				before := source.Fingerprint()
				assert.Equal(t, "the new guide", f.write(f.resolve(source.Dir, "")).Read("docs/deep/guide"))
				changed, deleted := f.changes(source, "")
				assert.Equal(t, []string{"README.md"}, changed)
				assert.Empty(t, deleted)
				assert.Equal(t, "the old guide", f.write(f.resolve(source.Dir, "HEAD~")).Read("docs/deep/guide"))
				f.refuses(source.Dir, strings.Repeat("1", 40), "ref", "no branch, tag or commit")
				assert.Equal(t, before, source.Fingerprint())
			})
		}
	}
}

func TestOtherKindsOfPartialSource(t *testing.T) {
	t.Parallel()
	upstream := newUpstream(t)
	clone := upstream.Clone("--filter=blob:none")
	for name, repo := range map[string]string{
		"URL": clone.URL(), "linked": clone.Worktree("linked").Dir,
		"bare": upstream.Clone("--filter=tree:0", "--bare").Dir, "shallow": upstream.Clone("--filter=blob:none", "--depth=2").Dir,
	} {
		assert.Equal(t, "the old guide", newFixture(t).writeAt(repo, "HEAD~").Read("docs/deep/guide"), name)
	}
}

func (f fixture) writeAt(repo, ref string) *gittest.Repo { return f.write(f.resolve(repo, ref)) }

func TestAPartialSubmodule(t *testing.T) {
	t.Parallel()
	super, f := gittest.New(t), newFixture(t)
	super.AddSubmodule(newUpstream(t), "lib")
	source := super.Clone()
	source.Git("submodule", "update", "--init", "--filter=blob:none")
	library := f.writeAt(source.Dir, "").In("lib")
	assert.Equal(t, "the new guide", library.Read("docs/deep/guide"))
	assert.Equal(t, "the old guide", library.Git("show", "HEAD~:docs/deep/guide"))
}

func TestAPartialSourceNeedsItsPromisorOnlyForWhatItLacks(t *testing.T) {
	t.Parallel()
	upstream, server, f := newUpstream(t), gitserve.NewHTTP(t), newFixture(t)
	source := upstream.Clone("--filter=blob:none")
	source.Git("remote", "set-url", "origin", strings.Replace(server.Add("app", upstream), "://", "://ada:planted@", 1))
	server.Intercept(gitserve.Down)
	f.writeAt(source.Dir, "")
	source.Commit("new", "1")
	assert.Equal(t, "1", f.writeAt(source.Dir, "").Read("new"))

	_, err := f.Resolve(t.Context(), Source{Repo: source.Dir, Ref: "HEAD~2"})
	assert.Regexp(t, `partial clone that lacks files of commit \w+, and its promisor remote "origin" cannot give them: .*503`, err)
	assert.NotContains(t, err.Error(), "planted")
	source.Git("remote", "set-url", "origin", upstream.Path("missing"))
	f.refuses(source.Dir, "HEAD~2", "repo", "missing is not a git repository")
	source.Git("remote", "set-url", "origin", gittest.New(t).Dir)
	f.refuses(source.Dir, "HEAD~2", "repo", "it does not have the object")
	source.Git("remote", "remove", "origin")
	f.refuses(source.Dir, "HEAD~2", "repo", "no promisor remote")
	f.requireNowhere("planted")
}

func TestAPromisorMustBeWithinTheGrants(t *testing.T) {
	home := gittest.Folder(t)
	home.WriteScript("helper", "echo username=host; echo password=the-hosts")
	configureHost(t, "[credential]\nhelper = "+home.Path("helper")+"\n")
	upstream, server := newUpstream(t), gitserve.NewHTTP(t)
	source, url := upstream.Clone("--filter=blob:none"), server.Add("app", upstream, "the-hosts", "the-teams")
	source.Symlink("link", upstream.Dir)
	resolve := func(access api.RepoAccess, credential *Credential) error {
		access.Roots = append(access.Roots, source.Dir)
		_, err := newFixture(t).Resolve(t.Context(), Source{Repo: source.Dir, Ref: "HEAD~", Access: &access, Credential: credential})
		return err
	}
	for _, promisor := range []string{upstream.Dir, upstream.URL(), "link", upstream.Path("missing"), url} {
		source.Git("remote", "set-url", "origin", promisor)
		require.ErrorContains(t, resolve(api.RepoAccess{}, nil), errNotGranted.Error(), promisor)
	}
	assert.Empty(t, server.Seen())

	// The source's own settings name programs, which only the host grant may run.
	source.WriteScript("helper", "touch "+home.Path("ran"))
	source.Git("config", "credential.helper", source.Path("helper"))
	granted := api.RepoAccess{URLs: []string{server.URL}}
	require.NoError(t, resolve(granted, private("", "the-teams", server.Host).Credential))
	assert.Equal(t, []string{"x-access-token:the-teams"}, server.Seen())
	require.NoError(t, resolve(granted, nil))
	assert.NoFileExists(t, home.Path("ran"))

	source.Git("remote", "set-url", "origin", upstream.Dir)
	assert.NoError(t, resolve(api.RepoAccess{Roots: []string{upstream.Dir}}, nil))
}

func TestAPromisorIsLoggedInToAsAtHome(t *testing.T) {
	t.Parallel()
	upstream, server, f := newUpstream(t), gitserve.NewHTTP(t), newFixture(t)
	source := upstream.Clone("--filter=blob:none")
	source.Git("remote", "set-url", "origin", server.Add("app", upstream, "ada:planted"))
	source.Git("config", "http."+server.URL+"/.extraHeader", "Authorization: "+basic("ada:planted"))
	assert.Equal(t, "the old guide", f.writeAt(source.Dir, "HEAD~").Read("docs/deep/guide"))
}

func TestAPartialStoreIsCheckedAndRefilled(t *testing.T) {
	t.Parallel()
	source, f := newUpstream(t).Clone("--filter=blob:none"), newFixture(t)
	k := f.resolve(source.Dir, "HEAD~")
	f.layers(k)
	require.NoError(t, os.Remove(k.repo.inventoryPath()))
	_, _, kept := openFixture(t, f.options.Dir).Kept(k.Key())
	assert.True(t, kept, "what a partial clone lacks is no damage")

	files, _ := filepath.Glob(filepath.Join(k.Store(), "objects/pack/*"))
	require.NotEmpty(t, files)
	for _, file := range files {
		require.NoError(t, os.RemoveAll(file))
		assert.Equal(t, "the old guide", openFixture(t, f.options.Dir).writeAt(source.Dir, "HEAD~").Read("docs/deep/guide"), file)
	}
}
