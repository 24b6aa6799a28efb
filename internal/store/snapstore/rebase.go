package snapstore

import (
	"context"
	"slices"

	"godel.dev/godel/pkg/api"
)

// Rebase rewrites a snapshot that nobody has read yet. In the trees at the paths, the layers of the
// snapshot from give way to those of the snapshot onto.
func (s *Store) Rebase(ctx context.Context, team, id, from, onto string, paths []string, notes map[string]string) error {
	to, err := s.teamStore(team)
	if err != nil {
		return err
	}
	var manifests [3]Manifest
	for index, name := range []string{id, from, onto} {
		if manifests[index], err = to.manifest(ctx, name); err != nil {
			return err
		}
	}
	trees := manifests[0].Trees
	for _, added := range manifests[2].Trees {
		if _, had := manifests[0].Tree(added.Path); !had && slices.Contains(paths, added.Path) {
			trees = append(trees, Tree{Path: added.Path})
		}
	}
	for index, tree := range trees {
		if !slices.Contains(paths, tree.Path) {
			continue
		}
		old, _ := manifests[1].Tree(tree.Path)
		replacement, _ := manifests[2].Tree(tree.Path)
		if len(tree.Layers) < len(old.Layers) || !slices.Equal(tree.Layers[:len(old.Layers)], old.Layers) {
			return api.FieldErrorf(api.CodeConflict, "template", "in %s the template's files have been merged with the sandbox's own, and can no longer be replaced", tree.Path)
		}
		trees[index].Layers, trees[index].Base = slices.Concat(replacement.Layers, tree.Layers[len(old.Layers):]), replacement.Base
	}
	manifest, err := encodeManifest(trees, notes)
	if err != nil {
		return err
	}
	if err = to.backend.put(ctx, to.key(manifestsDir, id), manifest, nil); err == nil {
		err = to.backend.sync(to.key(manifestsDir))
	}
	if err != nil {
		return storeFault(err)
	}
	return nil
}
