package node

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"godel.dev/godel/internal/base/durable"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

const heldInterval = 10 * time.Minute

// heldDir has a file for each such snapshot, with its team's name. Until the capture is over that has
// this suffix.
func (h *host) heldDir() string { return filepath.Join(h.Dir, "held.v1") }

const capturingSuffix = ".capturing"

// noteHeld comes before SaveMemory. Call done once the snapshot is in the store, or has failed.
func (h *host) noteHeld(team, id string) (done func(), err error) {
	if _, holds := h.driver.(driver.MemoryHolder); !holds {
		return func() {}, nil
	}
	path := filepath.Join(h.heldDir(), id)
	if err := os.MkdirAll(h.heldDir(), 0o700); err != nil {
		return nil, err
	}
	return func() { _ = os.Rename(path+capturingSuffix, path) }, durable.WriteFile(path+capturingSuffix, []byte(team))
}

// releaseHeld has the backend forget each snapshot that has left the store.
func (h *host) releaseHeld(ctx context.Context) error {
	for holder, holds := h.driver.(driver.MemoryHolder); holds; {
		files, _ := os.ReadDir(h.heldDir())
		for _, file := range files {
			path := filepath.Join(h.heldDir(), file.Name())
			id, capturing := strings.CutSuffix(file.Name(), capturingSuffix)
			info, statErr := file.Info()
			team, readErr := os.ReadFile(path)
			if statErr != nil || readErr != nil || (capturing && time.Since(info.ModTime()) < captureTimeout) {
				continue
			}
			if _, err := h.snapshots.Manifest(ctx, string(team), id); !api.HasCode(err, api.CodeNotFound) {
				continue
			}
			if err := holder.ForgetMemory(ctx, id); err != nil {
				slog.Warn("the memory of a removed snapshot was not deleted; trying again later", "snapshot", id, "error", err)
			} else {
				_ = os.Remove(path)
			}
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(heldInterval):
		}
	}
	return nil
}
