package gitcache

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"godel.dev/godel/internal/workspace/git"
)

// Mend checks the store and the layers of the checkout with that key, and refills what is damaged at
// the same paths. source.Ref is the checkout's commit. The source is read only if objects are lost
// or the checkout's refs are, which then become the source's present ones.
func (c *Cache) Mend(ctx context.Context, source Source, key string) error {
	id, name, ok := parseKey(key)
	if !ok {
		return fmt.Errorf("%q is not the key of a checkout", key)
	}
	r, release := c.acquireID(id)
	defer release()
	if r.isMended(name) {
		return nil
	}
	// A checkout that was only ever written to a plain folder has no layers to mend.
	_, sealed := r.readSeal(name)
	layered := sealed || git.Exists(r.path("heads", name)) || !git.Exists(r.path("uses", name))
	if err := r.awaitStoreCheck(ctx); err != nil {
		return err
	}
	_, err := share(ctx, r.building, "mend "+name, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, r.mend(ctx, source, name, layered)
	})
	return err
}

func (r *repository) isMended(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	u := r.uses[name]
	return u != nil && (u.mended || u.layers != nil)
}

// mend runs in the building queue.
func (r *repository) mend(ctx context.Context, source Source, name string, layered bool) error {
	of, err := r.recallContent(ctx, source, treeOf(name), source.Ref)
	if err != nil {
		return err
	}
	if layered {
		if _, err := r.ensureTree(ctx, source, treeOf(name), of, true); err != nil {
			return err
		}
		if err := r.mendHead(ctx, source, name, of); err != nil {
			return err
		}
	}
	if err := r.markUsed(name); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.uses[name].mended = true
	return nil
}

func (r *repository) mendHead(ctx context.Context, source Source, name string, of content) error {
	if _, sound := r.soundSeal("heads", name); sound {
		return nil
	}
	if _, sealed := r.readSeal(name); !sealed && r.headLooksWhole(name) {
		return nil
	}
	from, v, err := r.revisit(ctx, source)
	if err != nil {
		return err
	}
	k := &Checkout{repo: r, from: from, view: v, resolved: &resolved{Content: of}, name: name}
	return k.publishHead()
}

// headLooksWhole is all that can be said of a head with no seal, once its view is gone.
func (r *repository) headLooksWhole(name string) bool {
	return !slices.ContainsFunc([]string{"HEAD", "config", "packed-refs", "objects/info/alternates"}, func(file string) bool {
		text, err := os.ReadFile(filepath.Join(r.headRoot(name), ".git", file))
		return err != nil || len(text) == 0 || text[len(text)-1] != '\n'
	})
}

// revisit brings the source's branches and tags into the store.
func (r *repository) revisit(ctx context.Context, source Source) (origin, *view, error) {
	from, err := source.origin()
	if err != nil {
		return from, nil, err
	}
	v, err := r.currentView(ctx, from)
	return from, v, from.userError(err)
}

// recallContent returns what a tree of a commit consists of, and makes sure that the store has it.
func (r *repository) recallContent(ctx context.Context, source Source, treeID, commit string) (content, error) {
	if recorded := r.recordedContent(treeID); recorded != nil {
		return recorded.Content, nil
	}
	record := r.treeRecord(treeID)
	if record != nil {
		var all needs
		all.addContent(record.Content)
		if whole, err := r.holds(ctx, all); whole || err != nil {
			return record.Content, err
		}
	}
	from, _, err := r.revisit(ctx, source)
	if err != nil {
		return content{}, err
	}
	if commit != "" && !git.IsID(commit) {
		return content{}, refError("%q is not a commit id", commit)
	}
	found, err := r.content(ctx, from, commit)
	if err != nil {
		return content{}, from.userError(err)
	}
	// The source may have initialised a submodule since.
	if record != nil {
		return record.Content, nil
	}
	return found.Content, nil
}

// recordedContent returns nil unless a record says that the store has all of a tree.
func (r *repository) recordedContent(treeID string) *resolved {
	for _, record := range loadRecords[resolved](r, contentPrefix) {
		if record.TreeID == treeID {
			return record
		}
	}
	return nil
}
