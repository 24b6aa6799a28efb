package gitcache

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/node/gitcache/gitauth"
	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/pkg/api"
)

// Checkout is a commit that the cache holds. It stays usable for 15 minutes, and for as long as its
// Key is given to Prune.
type Checkout struct {
	repo     *repository
	source   Source
	from     origin
	view     *view
	resolved *resolved
	// name is the tree's id and the view's.
	name string
	// exclude has patterns to ignore beside the source's.
	exclude string
}

// Commit returns the commit's id, or "" for an empty repository.
func (k *Checkout) Commit() string { return k.resolved.Content.Commit }

// Store returns the folder to mount at git.StoreMount. It holds objects and nothing else.
func (k *Checkout) Store() string { return k.repo.store() }

// Warnings say which submodules are empty, and why.
func (k *Checkout) Warnings() []string {
	// They go into the log.
	const most = 10
	unfilled := k.resolved.Unfilled
	if len(unfilled) <= most {
		return unfilled
	}
	return append(slices.Clone(unfilled[:most]), fmt.Sprintf("%d more submodules are not filled", len(unfilled)-most))
}

// Servers returns where the remotes lead.
func (k *Checkout) Servers() (servers []gitauth.Server) {
	for _, r := range k.view.Remotes.List {
		for _, address := range slices.Concat(r.URLs, r.PushURLs) {
			if server, err := gitauth.ParseServer(address); err == nil {
				servers = append(servers, server)
			}
		}
	}
	return servers
}

// Key names the checkout, also over restarts. Checkouts with the same key have the same layers, so
// it changes with the source's branches and tags as well as with the commit.
func (k *Checkout) Key() string { return k.repo.id + "-" + k.name }

func parseKey(key string) (repoID, name string, ok bool) {
	repoID, name, _ = strings.Cut(key, "-")
	return repoID, name, git.IsHex(repoID) && git.IsHex(treeOf(name)) && git.IsHex(viewOf(name))
}

func treeOf(checkoutName string) string {
	tree, _, _ := strings.Cut(checkoutName, "-")
	return tree
}

func viewOf(checkoutName string) string {
	_, view, _ := strings.Cut(checkoutName, "-")
	return view
}

// Layers returns an overlay's lower folders, topmost first. They never change. In them HEAD is
// detached at the commit.
func (k *Checkout) Layers(ctx context.Context) ([]string, error) {
	layers := k.repo.builtLayers(k.name)
	if layers != nil {
		return layers, nil
	}
	layers, err := share(ctx, k.repo.building, k.name, k.buildLayers)
	return slices.Clone(layers), k.from.userError(err)
}

// BranchLayer writes into dir a layer that goes on top of Layers and puts HEAD on a new branch.
// It hides a branch of the same name, or one that clashes with it as a path.
func (k *Checkout) BranchLayer(dir, branch string) error {
	if err := checkBranch(branch); err != nil {
		return err
	}
	if err := git.WriteFiles(filepath.Join(dir, ".git"), k.branchLayerFiles(branch)); err != nil {
		return err
	}
	return normalise(dir, k.repo.cache.options.Owner)
}

// Write makes an ordinary checkout in dir, on a new branch, for use outside any mount namespace.
// The folder must be missing or empty.
func (k *Checkout) Write(ctx context.Context, dir, branch string) error {
	if err := checkBranch(branch); err != nil {
		return err
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	w := treeWriter{repo: k.repo, root: dir, store: k.Store(), owner: -1, seenAs: -1}
	gitDir := filepath.Join(dir, ".git")
	if err := errors.Join(git.WriteFiles(gitDir, k.gitDirFiles(w.store, branch)), git.WriteFiles(gitDir, branchFiles(branch, k.Commit()))); err != nil {
		return err
	}
	before, err := os.Stat(dir)
	if err != nil {
		return err
	}
	return errors.Join(k.from.userError(w.writeFull(ctx, k.resolved.Content)), os.Chmod(dir, before.Mode()))
}

func checkBranch(branch string) error {
	if !git.ValidBranch(branch) {
		return api.Invalidf("branch", "%q is not a valid branch name", branch)
	}
	return nil
}
