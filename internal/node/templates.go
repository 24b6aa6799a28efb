package node

import (
	"context"
	"log/slog"
	"slices"
	"sync"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/driver"
)

// templatePools carries out the scheduler's latest order about which templates have a warm pool here.
// The same order names the volumes to remove.
type templatePools struct {
	pool    *pool
	storage *storage
	orders  mailbox[control.PoolsOrder]

	mutex sync.Mutex
	// fetched are the layers of the templates that have a pool.
	fetched []string
}

func newTemplatePools(pool *pool, storage *storage) *templatePools {
	return &templatePools{pool: pool, storage: storage, orders: newMailbox[control.PoolsOrder]()}
}

func (t *templatePools) run(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case order := <-t.orders:
			removeVolumes(ctx, t.pool.backend.driver, order.RemovedVolumes)
			t.resize(ctx, order.Pools)
		}
	}
}

// resize also fetches each template, so that its first sandbox need not.
func (t *templatePools) resize(ctx context.Context, pools []control.Pool) {
	sizes := map[driver.Shape]int{}
	var fetched []string
	for _, wanted := range pools {
		layers, err := t.add(ctx, sizes, wanted)
		if err != nil {
			slog.Error("a template has no warm pool", "team", wanted.Team, "snapshot", wanted.Snapshot, "error", err)
		}
		fetched = append(fetched, layers...)
	}
	t.pool.setTemplates(sizes)
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.fetched = fetched
}

func (t *templatePools) add(ctx context.Context, sizes map[driver.Shape]int, wanted control.Pool) (layers []string, err error) {
	backend := t.pool.backend
	from, err := t.storage.openOrigin(ctx, wanted.Team, wanted.Snapshot)
	if err != nil || (from.Image != nil && !backend.Capabilities.Images) {
		return nil, err
	}
	if layers, err = from.fetch(ctx); err != nil {
		return nil, err
	}
	shape := from.shape(t.pool.isolation, wanted.Resources)
	shape.Fixtures = backend.fixtures(wanted.Team, from.trees["/"], from.Image)
	sizes[shape] += wanted.Size
	return layers, nil
}

// layers returns the folders that the cache must keep.
func (t *templatePools) layers() []string {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return slices.Clone(t.fetched)
}

func removeVolumes(ctx context.Context, from driver.Driver, ids []string) {
	keeper, ok := from.(driver.VolumeKeeper)
	if !ok {
		return
	}
	for _, id := range ids {
		if err := keeper.RemoveVolume(ctx, id); err != nil {
			slog.Error("a volume was not removed; the next start tries again", "volume", id, "error", err)
		}
	}
}
