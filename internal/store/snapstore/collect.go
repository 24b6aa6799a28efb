package snapstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"

	"godel.dev/godel/pkg/api"
)

// partialLife is how long a file that a crash left half written is given to be finished.
const partialLife = time.Hour

// Collect deletes a team's snapshots that roots does not name, and the objects that no others need.
// It returns the bytes that the team still stores. It takes no lock, and is safe beside captures,
// readers and other collectors, and to interrupt.
//
// roots is called twice. The second time it must first wait until every Capture and Import of the
// team that was in flight at the call, on any node, has ended and been named if it is to be kept.
func (s *Store) Collect(ctx context.Context, team string, roots func(context.Context) ([]string, error)) (stored api.Size, err error) {
	from, err := s.teamStore(team)
	if err != nil {
		return 0, err
	}
	c := collector{teamStore: from, chunksOf: map[LayerID][]digest{}}
	kept, err := roots(ctx)
	if err != nil {
		return 0, err
	}
	fossils, err := c.fossilizeUnneeded(ctx, kept)
	if err != nil {
		return 0, storeFault(err)
	}
	manifests, err := c.backend.list(ctx, c.key(manifestsDir), "")
	if err != nil {
		return 0, storeFault(err)
	}
	if kept, err = roots(ctx); err != nil {
		return 0, err
	}
	if err := c.sweep(ctx, kept, manifests, fossils); err != nil {
		return 0, storeFault(err)
	}
	stored, err = c.measure(ctx)
	return stored, storeFault(err)
}

type collector struct {
	teamStore
	chunksOf map[LayerID][]digest
}

// mark returns the objects that the snapshots need.
func (c *collector) mark(ctx context.Context, snapshots []string) (map[digest]bool, error) {
	var mutex sync.Mutex
	users := map[LayerID][]string{}
	err := inParallel(ctx, requestsAtOnce, snapshots, func(ctx context.Context, id string) error {
		manifest, err := c.manifest(ctx, id)
		if api.HasCode(err, api.CodeNotFound) {
			return nil
		}
		mutex.Lock()
		defer mutex.Unlock()
		for _, tree := range manifest.Trees {
			for _, layer := range tree.Layers {
				users[layer] = append(users[layer], id)
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	needed := map[digest]bool{}
	for layer, ids := range users {
		if err := c.load(ctx, layer, ids); err != nil {
			return nil, err
		}
		if object, stored := layer.object(); stored {
			needed[object] = true
		}
		for _, id := range c.chunksOf[layer] {
			needed[id] = true
		}
	}
	return needed, nil
}

// load fills in chunksOf. Nothing can be deleted safely while a listing that is needed cannot be read.
func (c *collector) load(ctx context.Context, layer LayerID, users []string) error {
	if _, loaded := c.chunksOf[layer]; loaded {
		return nil
	}
	root, err := c.readLayer(ctx, layer)
	if errors.Is(err, ErrDamaged) {
		// Another collector, with newer roots, may have deleted the snapshots.
		for _, id := range users {
			if present, failed := c.backend.has(ctx, c.key(manifestsDir, id)); present || failed != nil {
				return fmt.Errorf("no storage can be freed until snapshot %s is deleted: %w", id, err)
			}
		}
		return nil
	} else if err != nil {
		return err
	}
	chunks := map[chunk]bool{}
	root.addChunks(chunks)
	ids := make([]digest, 0, len(chunks))
	for each := range chunks {
		ids = append(ids, each.id)
	}
	c.chunksOf[layer] = ids
	return nil
}

// fossilizeUnneeded makes fossils of the objects that the snapshots do not need. It returns them with those
// that others left behind.
func (c *collector) fossilizeUnneeded(ctx context.Context, snapshots []string) ([]fossil, error) {
	left, err := c.backend.list(ctx, c.key(fossilsDir), "")
	if err != nil {
		return nil, err
	}
	var fossils []fossil
	for _, key := range left {
		if f, ok := parseFossil(key.name); ok && time.Since(f.made) >= c.backend.moveTime() {
			fossils = append(fossils, f)
		}
	}
	objects, err := c.backend.list(ctx, c.key(objectsDir), "")
	if err != nil || len(objects)+len(fossils) == 0 {
		return nil, err
	}
	// A copy of a store may lack the empty folders.
	if err := c.prepare(); err != nil {
		return nil, err
	}
	needed, err := c.mark(ctx, snapshots)
	if err != nil {
		return nil, err
	}
	var mutex sync.Mutex
	err = inParallel(ctx, requestsAtOnce, objects, func(ctx context.Context, key listed) error {
		id, ok := parseDigest(key.name)
		if !ok || needed[id] {
			return nil
		}
		f, err := c.fossilize(ctx, id)
		if err == nil {
			mutex.Lock()
			defer mutex.Unlock()
			fossils = append(fossils, f)
		}
		return unlessAbsent(err)
	})
	// On a full disk, deleting the fossils so far makes room for the next time.
	if len(fossils) > 0 && (err == nil || isFull(err)) {
		_, err = c.newEpoch(ctx)
	}
	return fossils, err
}

func (c *collector) sweep(ctx context.Context, snapshots []string, manifests []listed, fossils []fossil) error {
	snapshots = slices.Sorted(slices.Values(snapshots))
	// Manifests go first, so that a crash leaves none without its objects.
	err := inParallel(ctx, requestsAtOnce, manifests, func(ctx context.Context, key listed) error {
		if _, kept := slices.BinarySearch(snapshots, key.name); kept || !validName.MatchString(key.name) {
			return nil
		}
		return c.backend.remove(ctx, c.key(manifestsDir, key.name))
	})
	if err != nil || len(fossils) == 0 {
		return err
	}
	if err := c.backend.sync(c.key(manifestsDir)); err != nil {
		return err
	}
	needed, err := c.mark(ctx, snapshots)
	if err != nil {
		return err
	}
	var wanted, unwanted []fossil
	for _, f := range fossils {
		if needed[f.id] {
			wanted = append(wanted, f)
		} else {
			unwanted = append(unwanted, f)
		}
	}
	remove := func(ctx context.Context, f fossil) error { return c.backend.remove(ctx, c.key(fossilsDir, f.name)) }
	if err := inParallel(ctx, requestsAtOnce, unwanted, remove); err != nil {
		return err
	}
	if err := inParallel(ctx, downloadsAtOnce, wanted, c.revive); err != nil {
		return err
	}
	if err := c.backend.sync(c.key(objectsDir)); err != nil {
		return err
	}
	return inParallel(ctx, requestsAtOnce, wanted, remove)
}

// revive copies a fossil back, unless it is corrupt.
func (c *collector) revive(ctx context.Context, f fossil) error {
	packed, err := c.backend.get(ctx, c.key(fossilsDir, f.name), nil)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if _, ok := unpack(f.id, packed, largeDecoder(), nil); !ok {
		return nil
	}
	return c.backend.put(ctx, c.objectKey(f.id), packed, nil)
}

// measure adds up what is stored, and deletes what crashes left half written.
func (c *collector) measure(ctx context.Context) (stored api.Size, err error) {
	for _, dir := range []string{manifestsDir, objectsDir} {
		keys, err := c.backend.list(ctx, c.key(dir), "")
		if err != nil {
			return 0, err
		}
		for _, key := range keys {
			if !strings.HasPrefix(key.name, partialPrefix) {
				stored += api.Size(key.size)
			} else if time.Since(key.modified) > partialLife {
				if err := c.backend.remove(ctx, c.key(dir, key.name)); err != nil {
					return 0, err
				}
			}
		}
	}
	return stored, nil
}
