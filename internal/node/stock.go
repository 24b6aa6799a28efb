package node

import (
	"context"
	"log/slog"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/driver"
)

// keepStocked carries out the latest order about pools and volumes.
func (h *host) keepStocked(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case order := <-h.stock:
			h.removeVolumes(ctx, order.RemovedVolumes)
			h.stockPools(ctx, order.Pools)
		}
	}
}

func (h *host) removeVolumes(ctx context.Context, ids []string) {
	keeper, keeps := h.driver.(driver.VolumeKeeper)
	if !keeps {
		return
	}
	for _, id := range ids {
		if err := keeper.RemoveVolume(ctx, id); err != nil {
			slog.Error("a volume was not removed; the next start tries again", "volume", id, "error", err)
		}
	}
}

// stockPools also fetches each template, so that its first sandbox need not.
func (h *host) stockPools(ctx context.Context, pools []control.Pool) {
	sizes := map[driver.Shape]int{}
	var folders []string
	for _, wanted := range pools {
		from, err := h.openOrigin(ctx, wanted.Team, wanted.Snapshot)
		if err == nil && from.Image != nil && !h.node.Capabilities.Images {
			continue
		}
		var fetched []string
		if err == nil {
			fetched, err = from.fetch(ctx)
		}
		if err != nil {
			slog.Error("a template has no warm pool", "team", wanted.Team, "snapshot", wanted.Snapshot, "error", err)
			continue
		}
		shape := from.shape(h.pool.isolation, wanted.Resources)
		shape.Fixtures = h.pool.fixturesOf(wanted.Team, from.trees["/"], from.Image)
		sizes[shape] += wanted.Size
		folders = append(folders, fetched...)
	}
	h.pool.resize(sizes)
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.stocked = folders
}
