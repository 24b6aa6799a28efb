package node

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/pkg/driver"
)

// loadRecords finds the sandboxes of an earlier run. Of the other instances it sets aside those that may
// hold work, and destroys the rest.
func (n *node) loadRecords(ctx context.Context) error {
	entries, err := os.ReadDir(n.recordDir())
	if err != nil {
		return err
	}
	var drafts []string
	adopted, torn := map[string]bool{}, map[string]error{}
	for _, entry := range entries {
		name, isDraft := strings.CutPrefix(entry.Name(), draftPrefix)
		instance := name[strings.LastIndexByte(name, '.')+1:]
		if isDraft {
			drafts = append(drafts, instance)
		} else if stored, err := readRecord(filepath.Join(n.recordDir(), name)); err != nil {
			torn[instance] = err
		} else {
			adopted[instance] = true
			n.sandboxes.adopt(restoreSandbox(n, stored))
		}
	}
	instances, err := n.backend.driver.List(ctx)
	if err != nil {
		return err
	}
	for _, name := range instances {
		if !adopted[name] && (slices.Contains(drafts, name) || !n.setAsideIfBound(ctx, name, torn[name])) {
			n.backend.destroy(ctx, name)
		}
	}
	for _, entry := range entries {
		if name, isDraft := strings.CutPrefix(entry.Name(), draftPrefix); isDraft {
			err = errors.Join(err, os.RemoveAll(draftPath(n.recordDir(), name)))
		}
	}
	return err
}

// setAsideIfBound keeps the files of an instance without a record. The scheduler may know whose they are.
func (n *node) setAsideIfBound(ctx context.Context, name string, recordErr error) bool {
	status, err := n.backend.driver.Inspect(ctx, name)
	if recordErr == nil && err == nil && (!status.Bound || status.Gone) {
		return false
	}
	n.setAside = append(n.setAside, name)
	slog.Error("an instance has no record that can be read, so its files are set aside", "instance", name, "files", status.Files,
		"error", errors.Join(recordErr, err, n.backend.driver.Kill(ctx, name)))
	return true
}

// rebuildRecord is for a sandbox whose instance was set aside. The record need only be good for saving its files.
func (s *sandbox) rebuildRecord(ctx context.Context) {
	start := newStarter(s)
	var err error
	if s.originID() != "" {
		err = start.fetchOrigin(ctx)
	}
	draft := start.draft
	draft.Instance, draft.Commit, draft.Key = s.Recover.Instance, s.Recover.Commit, []byte(rand.Text())
	draft.Copied = requestedCopies(&s.Request, draft.Copied)
	if draft.Uncommitted = draft.Uncommitted || s.Request.WorkTree; draft.Commit != "" && s.isConfined() {
		draft.Store = driver.StoreMount
	}
	if err := errors.Join(err, s.record.create(draft)); err != nil {
		s.logger().Error("a sandbox's record was not wholly made again", "error", err)
	}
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
