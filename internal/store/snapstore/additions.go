package snapstore

import (
	"context"
	"path"
	"slices"
	"strings"
	"time"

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
	// Notes returns the snapshot's new notes. added has paths that cover all that was added outside .git, and
	// dropped the times of the other files that are not as the checkout has them.
	Notes func(added []string, dropped map[string]time.Time) map[string]string
}

// Files are named one by one in folders of up to smallFolder, for as long as that makes no more than mostNamed paths.
const smallFolder, mostNamed = 256, 2000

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
	kept, found := additionsTo(checkout, whole, wanted.Foreign)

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
	_, err = u.commit(id, append(trees, Tree{Path: api.Workspace, Layers: []LayerID{stored.id.withBase(true)}, Base: 1}), wanted.Notes(found.paths(), found.dropped))
	return err
}

// additionsTo returns the listing for KeepAdditions. It takes over the entries of whole.
func additionsTo(checkout, whole *entry, foreign []string) (kept *entry, s *subtraction) {
	gitDir := &entry{name: ".git", kind: kindFolder, mode: 0o755}
	if index := checkout.child(".git").child("index"); index != nil {
		gitDir.children = append(gitDir.children, index.named(path.Base(CheckoutIndex)))
	}
	if hooks := whole.child(".git").child("hooks"); hooks.isFolder() {
		gitDir.children = append(gitDir.children, hooks)
	}
	s = &subtraction{foreign: map[string]bool{}, dropped: map[string]time.Time{}}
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
	return kept, s
}

type subtraction struct {
	// foreign has the folders on the way too.
	foreign map[string]bool
	// added are the topmost entries that are new.
	added   []addition
	dropped map[string]time.Time
}

type addition struct {
	path  string
	files int
	*entry
}

// paths is as exact as its size allows, since somebody may put files of their own into a folder that was added.
func (s *subtraction) paths() (paths []string) {
	slices.SortStableFunc(s.added, func(a, b addition) int { return a.files - b.files })
	var name func(at string, e *entry, eachFile bool)
	name = func(at string, e *entry, eachFile bool) {
		if !e.isFolder() || (!eachFile && (len(e.children) != 1 || !e.children[0].isFolder())) {
			paths = append(paths, at)
			return
		}
		for _, child := range e.children {
			name(at+"/"+child.name, child, eachFile)
		}
	}
	for _, added := range s.added {
		name(added.path, added.entry, added.files <= smallFolder && len(paths)+added.files <= mostNamed)
	}
	return paths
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
			rest.children, s.added = append(rest.children, child), append(s.added, addition{name, child.totals().files, child})
		case child.isFolder():
			if inner := s.subtract(child, original, name); len(inner.children) > 0 {
				rest.children = append(rest.children, inner)
			}
		case original == nil || child.modified != original.modified || child.size != original.size:
			s.dropped[name] = child.modified.time()
		}
	}
	return &rest
}
