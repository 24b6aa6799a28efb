package snapstore

import (
	"context"
	"path"
	"slices"
	"strings"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// CheckoutIndex is where the layer that KeepAdditions makes has git's index of the checkout.
const CheckoutIndex = ".git/godel-built-from"

// Additions says how to cut a snapshot's workspace down to what was added to its checkout.
type Additions struct {
	// The checkout is Layers of the workspace's layers, above the lowest Below.
	Below, Layers int
	// Foreign are more paths that count as the checkout's.
	Foreign []string
	// Notes returns the snapshot's new notes, given the topmost paths that were added outside .git.
	Notes func(added []string) map[string]string
}

// KeepAdditions rewrites a snapshot that nobody has read yet. Its workspace becomes one base layer that can lie
// under any checkout, and git's objects go. Of .git only the hooks stay.
func (s *Store) KeepAdditions(ctx context.Context, team, id string, wanted Additions) (err error) {
	to, err := s.teamStore(team)
	if err != nil {
		return err
	}
	manifest, err := to.manifest(ctx, id)
	if err != nil {
		return err
	}
	workspace, _ := manifest.Tree(api.Workspace)
	if len(workspace.Layers) < wanted.Below+wanted.Layers {
		return damagedf("the workspace of %s lacks its checkout", id)
	}
	whole, err := to.flatten(ctx, workspace.Layers)
	if err != nil {
		return err
	}
	checkout, err := to.flatten(ctx, workspace.Layers[wanted.Below:][:wanted.Layers])
	if err != nil {
		return err
	}
	kept, added := additionsTo(checkout, whole, wanted.Foreign)

	u, err := to.beginUpload(ctx, 0)
	if err != nil {
		return err
	}
	defer func() { err = u.end(err) }()
	stored, err := u.addLayer(kept)
	if err != nil {
		return err
	}
	trees := slices.DeleteFunc(manifest.Trees, func(tree Tree) bool { return tree.Path == api.Workspace || tree.Path == driver.StoreMount })
	_, err = u.commit(id, append(trees, Tree{Path: api.Workspace, Layers: []LayerID{stored.id.withBase(true)}, Base: 1}), wanted.Notes(added))
	return err
}

// additionsTo returns the listing for KeepAdditions. It takes over the entries of whole.
func additionsTo(checkout, whole *entry, foreign []string) (kept *entry, added []string) {
	gitDir := &entry{name: ".git", kind: kindFolder, mode: 0o755}
	if index := checkout.child(".git").child("index"); index != nil {
		gitDir.children = append(gitDir.children, index.named(path.Base(CheckoutIndex)))
	}
	if hooks := whole.child(".git").child("hooks"); hooks.isFolder() {
		gitDir.children = append(gitDir.children, hooks)
	}
	s := subtraction{foreign: map[string]bool{}}
	for _, name := range foreign {
		for ; name != "." && name != "/"; name = path.Dir(name) {
			s.foreign[name] = true
		}
	}
	kept = s.subtract(whole, checkout, "")
	kept.children = append(kept.children, gitDir)
	slices.SortFunc(kept.children, func(a, b *entry) int { return strings.Compare(a.name, b.name) })
	// A checkout is all the sandbox's own, whichever user that is, and no folder of it may be hidden.
	kept.walk(func(e *entry) { e.owner, e.mode, e.opaque = driver.Owner{}, e.mode&^setID, false })
	return kept, s.added
}

type subtraction struct {
	// foreign has the folders on the way too.
	foreign map[string]bool
	added   []string
}

// subtract returns a folder without what the same folder of the checkout, which may be nil, has too.
func (s *subtraction) subtract(folder, checkout *entry, at string) *entry {
	rest := *folder
	rest.children = nil
	for _, child := range folder.children {
		name, original := path.Join(at, child.name), checkout.child(child.name)
		switch {
		case child.name == ".git":
		case original == nil && !s.foreign[name]:
			rest.children, s.added = append(rest.children, child), append(s.added, name)
		case child.isFolder():
			if inner := s.subtract(child, original, name); len(inner.children) > 0 {
				rest.children = append(rest.children, inner)
			}
		}
	}
	return &rest
}
