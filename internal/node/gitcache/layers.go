package gitcache

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"godel.dev/godel/internal/workspace/git"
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

func (r *repository) treeRoot(id string) string { return r.path("trees", id, "root") }

// builtLayers returns nil unless this process has seen the layers on disk.
func (r *repository) builtLayers(name string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if u := r.uses[name]; u != nil {
		return slices.Clone(u.layers)
	}
	return nil
}

// buildLayers runs in the building queue.
func (k *Checkout) buildLayers(ctx context.Context) ([]string, error) {
	r := k.repo
	trees, err := r.buildTree(ctx, k.resolved)
	if err != nil {
		return nil, err
	}
	head := r.path("heads", k.name)
	if !git.Exists(head) {
		err := r.cache.publish(head, func(dir string) error {
			if err := git.WriteFiles(filepath.Join(dir, ".git"), k.gitDirFiles(StoreMount, "")); err != nil {
				return err
			}
			return normalise(dir, r.cache.options.Owner)
		})
		if err != nil {
			return nil, err
		}
	}
	layers := append([]string{head}, trees...)
	r.mu.Lock()
	defer r.mu.Unlock()
	if u := r.uses[k.name]; u != nil {
		u.layers = layers
	}
	return layers, nil
}

// buildTree returns the one or two layers that hold the files.
func (r *repository) buildTree(ctx context.Context, wanted *resolved) ([]string, error) {
	id := wanted.TreeID
	record := r.treeRecord(id)
	// A crash during Prune can leave a delta without its base.
	if record == nil || (record.Base != "" && !git.Exists(r.treeRoot(record.Base))) {
		if err := os.RemoveAll(r.path("trees", id)); err != nil {
			return nil, err
		}
		record = &treeRecord{Variant: r.cache.variant, Content: wanted.Content}
		publish := func(write func(*treeWriter) error) error {
			return r.cache.publish(r.path("trees", id), func(dir string) error {
				options := r.cache.options
				w := &treeWriter{repo: r, root: filepath.Join(dir, "root"), store: StoreMount, owner: options.Owner, seenAs: options.SeenAs}
				if err := write(w); err != nil {
					return err
				}
				return r.cache.saveRecord(filepath.Join(dir, "record"), record)
			})
		}
		err := publish(func(w *treeWriter) (err error) {
			record.Base, err = w.writeDelta(ctx, wanted.Content)
			return err
		})
		if errors.Is(err, errNoDelta) {
			err = publish(func(w *treeWriter) error { return w.writeFull(ctx, wanted.Content) })
		}
		if err != nil {
			return nil, err
		}
	}
	if record.Base == "" {
		return []string{r.treeRoot(id)}, nil
	}
	return []string{r.treeRoot(id), r.treeRoot(record.Base)}, nil
}
