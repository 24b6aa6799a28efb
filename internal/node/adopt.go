package node

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
)

// loadRecords finds the sandboxes of an earlier run, and destroys the instances that belong to none.
func (n *node) loadRecords(ctx context.Context) error {
	entries, err := os.ReadDir(n.recordDir())
	if err != nil {
		return err
	}
	claimed := map[string]bool{}
	for _, entry := range entries {
		path := filepath.Join(n.recordDir(), entry.Name())
		if strings.HasPrefix(entry.Name(), draftPrefix) {
			if err := os.Remove(path); err != nil {
				return err
			}
			continue
		}
		_, instance, _ := strings.Cut(entry.Name(), ".")
		claimed[instance] = true
		stored, err := readRecord(path)
		if err != nil {
			slog.Error("a sandbox's record cannot be read; its files stay until the record is removed", "record", path, "error", err)
			if err := n.backend.driver.Kill(ctx, instance); err != nil {
				slog.Error("its instance was not stopped", "instance", instance, "error", err)
			}
			continue
		}
		n.sandboxes.adopt(restoreSandbox(n, stored))
	}
	instances, err := n.backend.driver.List(ctx)
	if err != nil {
		return err
	}
	for _, name := range instances {
		if !claimed[name] {
			n.backend.destroy(ctx, name)
		}
	}
	return nil
}

// restoreSandbox sets up what calls and orders look at, since they may come before its goroutine runs.
func restoreSandbox(n *node, stored record) *sandbox {
	s := newSandbox(n, *stored.Order, *stored.Cause)
	s.record.current = stored
	s.freezer.pauseOrdered.Store(stored.isPaused())
	s.freezer.paused.Store(stored.isHibernated())
	s.hibernation.hibernated = stored.isHibernated()
	return s
}

// runAdopted follows loadRecords.
func (n *node) runAdopted(ctx context.Context) {
	for _, s := range n.sandboxes.all() {
		n.goroutines.Go(func() { s.run(ctx, stateAdopting) })
	}
}
