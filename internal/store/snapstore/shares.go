package snapstore

import (
	"context"
	"sync"
)

// Shares divides what a team stores among snapshots. An object counts for the first that needs it, and rest is
// what none of them does. A snapshot that is missing or damaged has no share.
func (s *Store) Shares(ctx context.Context, team string, snapshots []string) (shares map[string]int64, rest int64, err error) {
	from, err := s.teamStore(team)
	if err != nil {
		return nil, 0, err
	}
	unclaimed := map[string]int64{}
	for _, dir := range []string{manifestsDir, objectsDir} {
		keys, err := from.backend.list(ctx, from.key(dir), "")
		if err != nil {
			return nil, 0, storeFault(err)
		}
		for _, key := range keys {
			unclaimed[key.name] = key.size
		}
	}
	var manifests sync.Map
	if err := inParallel(ctx, requestsAtOnce, snapshots, func(ctx context.Context, id string) error {
		manifest, _ := from.manifest(ctx, id)
		manifests.Store(id, manifest.Trees)
		return ctx.Err()
	}); err != nil {
		return nil, 0, err
	}
	shares, seen := map[string]int64{}, map[LayerID]bool{}
	for _, id := range snapshots {
		claim := func(name string) {
			shares[id] += unclaimed[name]
			delete(unclaimed, name)
		}
		claim(id)
		trees, _ := manifests.Load(id)
		for _, tree := range trees.([]Tree) {
			for _, layer := range tree.Layers {
				if !seen[layer] {
					from.eachObject(ctx, layer, claim)
				}
				seen[layer] = true
			}
		}
	}
	for _, size := range unclaimed {
		rest += size
	}
	return shares, rest, ctx.Err()
}

// eachObject names a layer's listing and its chunks, as far as they can be read.
func (s teamStore) eachObject(ctx context.Context, layer LayerID, visit func(name string)) {
	if object, stored := layer.object(); stored {
		visit(object.String())
	}
	chunks := map[chunk]bool{}
	if root, err := s.readLayer(ctx, layer); err == nil {
		root.addChunks(chunks)
	}
	for each := range chunks {
		visit(each.id.String())
	}
}
