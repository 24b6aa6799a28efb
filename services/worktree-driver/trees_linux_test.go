package worktree

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/internal/node/gitcache"
	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/internal/testkit/imagetest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

func (r *rig) sampleTrees() trees {
	sample := trees{driver.StoreMount: r.tree(imagetest.Layer{"objects/pack": {Content: "pack"}})}
	for _, path := range ownPaths {
		sample[path] = r.treeAt(path,
			imagetest.Layer{"both": {Content: "top "}},
			imagetest.Layer{"both": {Content: "bottom "}, "dir/sub/file": {Content: path}, "closed": {Content: "closed", Mode: 0o200}},
		)
	}
	return sample
}

func (r *rig) checkout() *gitcache.Checkout {
	cache, err := gitcache.Open(gitcache.Options{Dir: filepath.Join(r.dir, "cache"), Owner: r.driver.owner(), SeenAs: jail.UserID})
	require.NoError(r, err)
	checkout, err := cache.Resolve(r.Context(), gitcache.Source{Team: "team", Repo: gittest.New(r.T).Dir})
	require.NoError(r, err)
	return checkout
}

func TestTreesAreSharedAndNeverChanged(t *testing.T) {
	r := newRig(t)
	workspace := driver.Workspace{Trees: r.sampleTrees()}
	first, second := r.start(confined, workspace), r.start(confined, workspace)
	assert.False(t, first.status().Untouched, "a tree may hold work")
	for _, path := range ownPaths {
		assert.Equal(t, "top "+path, first.sh(`cd "$1"; cat both dir/sub/file; echo changed > both; rm -r dir`, path))
		assert.Equal(t, "top "+path, second.sh(`cd "$1"; cat both dir/sub/file`, path))
		folder := first.folders()[path]
		assert.EqualValues(t, workspace.Trees[path], folder.Lower)
		assert.FileExists(t, first.written(path+"/both"))
	}
	assert.Equal(t, driver.StoreMount, first.binding.Store)
	assert.Equal(t, "pack", first.sh(`cat "$1/objects/pack"`, driver.StoreMount))
	assert.Contains(t, first.fails(`touch "$1/new"`, driver.StoreMount), "Read-only")
	store := driver.Folder{Path: driver.StoreMount, Dir: workspace.Trees[driver.StoreMount].(folderTree)[0]}
	assert.Equal(t, store, first.folders()[driver.StoreMount])
}

func TestTreesKeepTheirOwnMode(t *testing.T) {
	r := newRig(t)
	home := r.treeAt(driver.HomePath, imagetest.Layer{})
	require.NoError(t, os.Chmod(home[0], 0o710))
	assert.Equal(t, "710", r.start(confined, driver.Workspace{Trees: trees{driver.HomePath: home}}).sh("stat -c %a ~"))
}

func TestTreeWithoutLayersIsAPlainFolder(t *testing.T) {
	r := newRig(t)
	b := r.start(confined, driver.Workspace{Trees: trees{api.Workspace: folderTree{}, driver.TempPath: folderTree{}}})
	assert.Equal(t, "1777", b.sh("stat -c %a /tmp"))
	assert.True(t, b.status().Untouched)
	assert.Empty(t, b.folders()[api.Workspace].Lower)
}

func TestTreeOfManyLayers(t *testing.T) {
	r := newRig(t)
	var layers []imagetest.Layer
	for index := range 32 {
		layers = append(layers, imagetest.Layer{fmt.Sprint(index): {}})
	}
	assert.Equal(t, "32", r.start(confined, driver.Workspace{Trees: trees{api.Workspace: r.treeAt(api.Workspace, layers...)}}).sh("ls | wc -l"))
}

func TestGitConfigCoversTheHomeTreesOnlyIfGiven(t *testing.T) {
	r := newRig(t)
	home := trees{driver.HomePath: r.treeAt(driver.HomePath, imagetest.Layer{".gitconfig": {Content: "kept"}})}
	assert.Equal(t, "kept", r.start(confined, driver.Workspace{Trees: home}).sh("cat ~/.gitconfig"))
	assert.Equal(t, "given", r.start(confined, driver.Workspace{Trees: home, GitConfig: "given"}).sh("cat ~/.gitconfig"))
}

func TestFoldersOfACheckout(t *testing.T) {
	r := newRig(t)
	checkout := r.checkout()
	layers, err := checkout.Layers(t.Context())
	require.NoError(t, err)
	workspace := driver.Workspace{Checkout: checkout, Branch: "mine"}

	folders := r.start(confined, workspace).folders()
	assert.Equal(t, checkout.Store(), folders[driver.StoreMount].Dir)
	assert.Equal(t, layers, folders[api.Workspace].Lower[1:])
	assert.FileExists(t, filepath.Join(folders[api.Workspace].Lower[0], ".git/refs/heads/mine"))

	plain := r.start(unconfined, workspace)
	r.restart()
	folders = plain.folders()
	assert.Len(t, folders, 2)
	assert.Equal(t, checkout.Store(), folders[driver.StoreMount].Dir)
	assert.FileExists(t, filepath.Join(folders[api.Workspace].Dir, "README.md"))
}

func TestTreesAtIsolationNone(t *testing.T) {
	r := newRig(t)
	sample := r.sampleTrees()
	b := r.start(unconfined, driver.Workspace{Trees: sample})
	store := sample[driver.StoreMount].(folderTree)[0]
	assert.Equal(t, store, b.binding.Store)
	assert.Equal(t, "top "+store, b.sh("cat both store"))
	assert.Len(t, b.folders(), 2)
}

func TestTreesSurviveTheGuestAndTheDriver(t *testing.T) {
	r := newRig(t)
	hosttest.RequireProgram(t, "perl", "perl")
	b := r.start(confined, driver.Workspace{Trees: r.sampleTrees()})
	for _, path := range ownPaths {
		b.sh(renameFunction+`cd "$1"; rename dir moved; echo new > new`, path)
		b.fails(`cat "$1/closed"`, path)
	}
	before := b.folders()
	require.NoError(t, r.driver.Kill(t.Context(), b.name))
	r.restart()
	assert.Equal(t, before, b.folders())
	for range 2 {
		b.revive()
		for _, path := range ownPaths {
			assert.Equal(t, "new\nclosed"+path, b.sh(`cd "$1"; test ! -e dir; cat new closed moved/sub/file`, path))
		}
	}
}

func TestBadTreesAreRefused(t *testing.T) {
	r := newRig(t)
	for want, given := range map[string]trees{
		"cannot have a tree at /srv": {"/srv": folderTree{}},
		"does not end in /tmp":       {driver.TempPath: r.tree(imagetest.Layer{})},
		"0 layers instead of one":    {driver.StoreMount: folderTree{}},
	} {
		assert.ErrorContains(t, r.refused(confined, driver.Workspace{Trees: given}), want)
	}
	_, err := r.driver.Folders(t.Context(), r.create(confined).name)
	assert.ErrorContains(t, err, "has no workspace")
}
