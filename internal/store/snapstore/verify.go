package snapstore

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
)

// Verify reads all of a snapshot from the store and checks it. It goes on after damage, so that no
// later snapshot relies on any of the bad objects.
func (s *Store) Verify(ctx context.Context, team, id string) error {
	from, err := s.teamStore(team)
	if err != nil {
		return err
	}
	manifest, err := from.manifest(ctx, id)
	if err != nil {
		return err
	}
	var damage atomic.Pointer[error]
	unlessDamage := func(err error) error {
		if errors.Is(err, ErrDamaged) {
			damage.CompareAndSwap(nil, &err)
			return nil
		}
		return err
	}
	chunks := map[chunk]bool{}
	for _, tree := range manifest.Trees {
		for _, layer := range tree.Layers {
			if root, err := from.readLayer(ctx, layer); err == nil {
				root.addChunks(chunks)
			} else if unlessDamage(err) != nil {
				return err
			}
		}
	}
	err = inParallel(ctx, downloadsAtOnce, slices.Collect(maps.Keys(chunks)), func(ctx context.Context, c chunk) error {
		space := newBuffer()
		defer space.free()
		_, err := from.readChunk(ctx, c, space)
		return unlessDamage(err)
	})
	if first := damage.Load(); first != nil {
		return *first
	}
	return err
}
