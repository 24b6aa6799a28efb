// Package gitcache keeps checkouts of git repositories ready, as overlay layers, so that starting a
// sandbox on a cached commit runs no process and costs the same for any size of repository.
//
// Each team and repository has a folder below the format's version:
//
//	store/          git and LFS objects, only ever added to; every checkout borrows from it
//	state/          private records of what has been fetched, and the store's inventory
//	trees/T/root    a commit's files and index: all of them, or those that differ from a full tree
//	heads/T-V       the rest of .git, for tree T and one view V of the source's branches and tags
//	seals/N         what the tree or head N was like when it was published
//	aside/N         earlier folders of N, on which sandboxes may still be running
//	uses/T-V        an empty file, as new as the last use
//
// Beside these, known_hosts holds the SSH host keys that were accepted on first use.
//
// Everything is made in a temporary folder and renamed when it is durable. The first time that a
// process uses a store or a layer, it compares the files' sizes and times with the inventory or the
// seal, and refills what differs. One process at a time may open a cache; its methods are safe for
// concurrent use.
package gitcache

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/pkg/api"
)

// formatVersion changes whenever older folders cannot be used.
const formatVersion = "v1"

// Options configure a Cache.
type Options struct {
	// Dir holds the cache. Stores and layers are readable by whoever can reach it.
	Dir string
	// Owner is the host's uid and gid for the layers, or -1 to leave them to this process.
	Owner int
	// SeenAs is the uid and gid that the layers' files have inside a sandbox.
	SeenAs int
}

// Source names a commit.
type Source struct {
	Team string
	// Repo is an absolute path or a git URL.
	Repo string
	// Ref is a branch, a tag or a commit, or for a path any revision. Empty means HEAD.
	Ref string
	// Access is nil if any repository may be read.
	Access *api.RepoAccess
	// Credential, if set, takes the place of the host user's own, also for submodules and LFS.
	Credential *Credential
}

// Cache holds the repositories of all teams.
type Cache struct {
	options        Options
	reposDir, temp string
	knownHosts     string
	hasLFS         bool
	// variant is part of every tree's name, so that layers made with other settings are not used.
	variant string

	mu    sync.Mutex
	repos map[string]*repository
}

// repository is one team's copy of one source.
type repository struct {
	cache   *Cache
	id, dir string
	// fetching guards the store and the records; building guards the layers.
	fetching, building *jobQueue
	packed             packedRefs
	storeChecked       atomic.Bool

	// The cache's lock guards these two.
	callers  int
	lastCall time.Time

	mu       sync.Mutex
	views    map[string]*view
	contents map[string]*resolved
	uses     map[string]*use
	readers  map[git.Format]scratch
	// lastCommits has the commit that each origin was last asked for.
	lastCommits map[string]string
	// sums are those of the layers that are known to be sound.
	sums map[string]string
}

// Open opens or makes a cache, and clears what a crash left half made.
func Open(options Options) (*Cache, error) {
	dir, err := filepath.Abs(options.Dir)
	if err != nil {
		return nil, err
	}
	root := filepath.Join(dir, formatVersion)
	c := &Cache{
		options: options, reposDir: filepath.Join(root, "repos"), temp: filepath.Join(root, "tmp"),
		knownHosts: filepath.Join(root, "known_hosts"), hasLFS: git.HasLFS(), repos: map[string]*repository{},
	}
	c.variant = digest(c.hasLFS, options.Owner, options.SeenAs, nestedMark)
	// A git process that outlived the crash may still be writing there. The next start gets the rest.
	_ = os.RemoveAll(c.temp)
	if err := errors.Join(makeReadableDir(c.reposDir), os.MkdirAll(c.temp, 0o700)); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(c.reposDir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		store := c.repository(entry.Name()).store()
		for _, pattern := range []string{"objects/tmp_*", "objects/*/tmp_*", "lfs/objects/tmp_*"} {
			leftovers, _ := fs.Glob(os.DirFS(store), pattern)
			for _, leftover := range leftovers {
				_ = os.RemoveAll(filepath.Join(store, leftover))
			}
		}
	}
	return c, nil
}

// Resolve finds the commit that source names now, and makes sure that the store has it. With a
// Credential it always asks the servers, also those of the submodules.
func (c *Cache) Resolve(ctx context.Context, source Source) (*Checkout, error) {
	from, err := source.origin()
	if err != nil {
		return nil, err
	}
	r, release := c.acquire(source.Team, from)
	defer release()
	diskspace.WritesTo(ctx, r.dir, r.measureUnfinished)
	if err := r.awaitStoreCheck(ctx); err != nil {
		return nil, err
	}
	k := &Checkout{repo: r, source: source, from: from}
	var commit string
	if k.view, commit, err = r.resolveRef(ctx, from, source.Ref); err != nil {
		return nil, from.userError(err)
	}
	if k.resolved, err = r.content(ctx, from, commit); err != nil {
		return nil, from.userError(err)
	}
	if err := r.confirmSubmodules(ctx, from, k.resolved.Remotes); err != nil {
		return nil, from.userError(err)
	}
	k.name = k.resolved.TreeID + "-" + k.view.ID
	if err := r.markUsed(k.name); err != nil {
		return nil, err
	}
	return k, nil
}

// acquire returns a repository that Prune leaves alone until it is released.
func (c *Cache) acquire(team string, from origin) (r *repository, release func()) {
	// What was fetched under a wider grant, such as a submodule, is not served under a narrower one.
	id := digest(team, from.identity())
	if from.access != nil {
		id = digest(id, *from.access)
	}
	// The value is left out, so that a new version of a secret does not start from nothing.
	if from.credential != nil {
		id = digest(id, from.credential.name)
	}
	return c.acquireID(id)
}

func (c *Cache) acquireID(id string) (r *repository, release func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r = c.repository(id)
	r.callers++
	return r, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		r.callers--
		r.lastCall = time.Now()
	}
}

func (c *Cache) repository(id string) *repository {
	if c.repos[id] == nil {
		c.repos[id] = &repository{
			cache: c, id: id, dir: filepath.Join(c.reposDir, id), fetching: newJobQueue(), building: newJobQueue(),
			views: map[string]*view{}, contents: map[string]*resolved{}, uses: map[string]*use{},
			readers: map[git.Format]scratch{}, lastCommits: map[string]string{}, sums: map[string]string{},
		}
	}
	return c.repos[id]
}

func (r *repository) path(elements ...string) string {
	return filepath.Join(r.dir, filepath.Join(elements...))
}

func (r *repository) store() string { return r.path("store") }

func (r *repository) lfs() git.LFSStore { return git.LFSStore(r.path("store", "lfs", "objects")) }

// makeFolders is repeatable.
func (r *repository) makeFolders() error {
	isNew := !git.Exists(r.dir)
	for _, dir := range []string{"store/objects/pack", "store/objects/info", "store/lfs/objects", "trees", "heads", "seals", "uses"} {
		if err := makeReadableDir(r.path(dir)); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(r.path("state"), 0o700); err != nil || !isNew {
		return err
	}
	return syncPaths(r.path("store", "lfs"), r.store(), r.dir, r.cache.reposDir)
}

// digest names values. It is short, because an overlay's options must fit in a page.
func digest(values ...any) string {
	hash := sha256.New()
	fmt.Fprintf(hash, "%#v", values)
	return hex.EncodeToString(hash.Sum(nil)[:12])
}
