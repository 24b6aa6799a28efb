package gitcache

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/pkg/api"
)

// treeRecord lies beside a tree's files.
type treeRecord struct {
	// Base is the full tree that this one goes on top of, or "" if it is full itself.
	Base    string
	Variant string
	Content content
}

func (r *repository) treeRecord(id string) *treeRecord {
	return loadRecord[treeRecord](r.path("trees", id, "record"))
}

// nestedMark ends the id of a tree whose layers are nested, as driver.Checkout promises. Those of the
// first release are not, and a sandbox may still stand on one.
const nestedMark, unmarkedLength = "0", 24

// nesting is the path from the top of a tree's layers, or its heads', to the files.
func nesting(treeID string) string {
	if len(treeID) == unmarkedLength {
		return ""
	}
	return api.Workspace
}

func (r *repository) treeRoot(id string) string { return r.path("trees", id, "root", nesting(id)) }

func (r *repository) headRoot(name string) string {
	return r.path("heads", name, nesting(treeOf(name)))
}

// builtLayers returns nil unless this process has made or checked the layers.
func (r *repository) builtLayers(name string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if u := r.uses[name]; u != nil {
		return slices.Clone(u.layers)
	}
	return nil
}

// setLayers notes that a checkout's layers are sound, and returns them.
func (r *repository) setLayers(name, base string) []string {
	layers := []string{r.headRoot(name), r.treeRoot(treeOf(name))}
	if base != "" {
		layers = append(layers, r.treeRoot(base))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if u := r.uses[name]; u != nil {
		u.layers = slices.Clone(layers)
	}
	return layers
}

// buildLayers runs in the building queue.
func (k *Checkout) buildLayers(ctx context.Context) ([]string, error) {
	r, id := k.repo, k.resolved.TreeID
	mounted := git.Exists(r.path("trees", id)) || git.Exists(r.path("heads", k.name))
	var head errgroup.Group
	if s, sound := r.soundSeal("heads", k.name); !sound || s.of != k.view.ID {
		head.Go(k.publishHead)
	}
	base, err := r.ensureTree(ctx, k.source, id, k.resolved.Content, mounted)
	headErr := head.Wait()
	if err := cmp.Or(err, headErr); err != nil {
		return nil, err
	}
	return r.setLayers(k.name, base), nil
}

func (k *Checkout) publishHead() error {
	return k.repo.publish("heads", k.name, func(dir string) (seal, error) {
		if err := git.WriteFiles(filepath.Join(dir, nesting(treeOf(k.name)), ".git"), k.gitDirFiles(git.StoreMount, "")); err != nil {
			return seal{}, err
		}
		return seal{of: k.view.ID}, normalise(dir, k.repo.cache.options.Owner)
	})
}

// treePlan says how a tree was made, if its seal or its record is left to tell.
func (r *repository) treePlan(id string) (commit, base string, known bool) {
	if s, found := r.readSeal(id); found {
		return s.of, s.base, true
	}
	if record := r.treeRecord(id); record != nil {
		return record.Content.Commit, record.Base, true
	}
	return "", "", false
}

// ensureTree makes a tree unless it is sound, and returns its base. One that sandboxes may have
// mounted must not get another base, because their mounts name the old one.
func (r *repository) ensureTree(ctx context.Context, source Source, id string, of content, mounted bool) (base string, err error) {
	if s, sound := r.soundSeal("trees", id); sound {
		return s.base, nil
	}
	var candidates []string
	_, base, known := r.treePlan(id)
	switch {
	case !known && !mounted:
		candidates = newestFirst(modTimes(r.path("trees")))
	case base != "" && r.ensureBase(ctx, source, base) == nil:
		candidates = []string{base}
	}
	err = r.publishTree(id, of, func(w *treeWriter) (string, error) {
		base, err = w.writeDelta(ctx, of, candidates)
		return base, err
	})
	if !errors.Is(err, errNoDelta) {
		return base, err
	}
	return "", r.publishFull(ctx, id, of)
}

func (r *repository) ensureBase(ctx context.Context, source Source, id string) error {
	commit, base, known := r.treePlan(id)
	if !known || base != "" {
		return errNoDelta
	}
	if _, sound := r.soundSeal("trees", id); sound {
		return nil
	}
	of, err := r.recallContent(ctx, source, id, commit)
	if err != nil {
		return err
	}
	return r.publishFull(ctx, id, of)
}

func (r *repository) publishFull(ctx context.Context, id string, of content) error {
	return r.publishTree(id, of, func(w *treeWriter) (string, error) { return "", w.writeFull(ctx, of) })
}

func (r *repository) publishTree(id string, of content, write func(*treeWriter) (base string, err error)) error {
	return r.publish("trees", id, func(dir string) (seal, error) {
		options := r.cache.options
		base, err := write(&treeWriter{repo: r, root: filepath.Join(dir, "root", nesting(id)), store: git.StoreMount, owner: options.Owner, seenAs: options.SeenAs})
		if err != nil {
			return seal{}, err
		}
		if err := os.Chmod(filepath.Join(dir, "root"), 0o755); err != nil {
			return seal{}, err
		}
		record, err := encodeRecord(&treeRecord{Base: base, Variant: r.cache.variant, Content: of})
		if err != nil {
			return seal{}, err
		}
		return seal{of: of.Commit, base: base}, os.WriteFile(filepath.Join(dir, "record"), record, 0o600)
	})
}
