package node

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"godel.dev/godel/internal/base/durable"
	"godel.dev/godel/internal/store/snapstore"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

const (
	heldMemoryInterval = 10 * time.Minute
	capturingSuffix    = ".capturing"
)

// heldMemory lists the snapshots whose memory a MemoryHolder has, so that it can be deleted with them.
// Each has a file in dir that holds its team's name, with capturingSuffix until it is stored.
type heldMemory struct {
	// holder is nil for any other driver.
	holder    driver.MemoryHolder
	dir       string
	snapshots *snapstore.Store
}

func (n *node) heldMemory() heldMemory {
	holder, _ := n.backend.driver.(driver.MemoryHolder)
	return heldMemory{holder: holder, dir: n.heldMemoryDir(), snapshots: n.storage.snapshots}
}

// add comes before SaveMemory. Call done once the snapshot is in the store, or has failed.
func (h heldMemory) add(team, id string) (done func(), err error) {
	if h.holder == nil {
		return func() {}, nil
	}
	path := filepath.Join(h.dir, id)
	if err := os.MkdirAll(h.dir, 0o700); err != nil {
		return nil, err
	}
	return func() { _ = os.Rename(path+capturingSuffix, path) }, durable.WriteFile(path+capturingSuffix, []byte(team))
}

// collect has the backend forget each snapshot that has left the store, until ctx ends.
func (h heldMemory) collect(ctx context.Context) error {
	for h.holder != nil {
		files, _ := os.ReadDir(h.dir)
		for _, file := range files {
			h.forgetIfRemoved(ctx, file)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(heldMemoryInterval):
		}
	}
	return nil
}

func (h heldMemory) forgetIfRemoved(ctx context.Context, file os.DirEntry) {
	path := filepath.Join(h.dir, file.Name())
	id, capturing := strings.CutSuffix(file.Name(), capturingSuffix)
	info, statErr := file.Info()
	team, readErr := os.ReadFile(path)
	if statErr != nil || readErr != nil || (capturing && time.Since(info.ModTime()) < snapshotTimeout) {
		return
	}
	if _, err := h.snapshots.Manifest(ctx, string(team), id); !api.HasCode(err, api.CodeNotFound) {
		return
	}
	if err := h.holder.ForgetMemory(ctx, id); err != nil {
		slog.Warn("the memory of a removed snapshot was not deleted; trying again later", "snapshot", id, "error", err)
		return
	}
	_ = os.Remove(path)
}
