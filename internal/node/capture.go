package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/store/snapstore"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// captureTimeout is a little less than the scheduler waits.
const captureTimeout = 55 * time.Minute

// orderCapture takes a snapshot beside the sandbox's own goroutine, after those ordered before it.
// Only the reader of commands calls it.
func (s *sandbox) orderCapture(ctx context.Context, order control.Capture) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	// The scheduler fails the snapshot of one that is ending.
	if s.ordered[order.Snapshot] || s.closed != nil {
		return
	}
	if s.ordered == nil {
		s.ordered = map[string]bool{}
	}
	earlier, done := s.lastCapture, make(chan struct{})
	s.ordered[order.Snapshot], s.lastCapture = true, done
	letSleep := s.keepAwakeLocked()
	take := func(captured func()) {
		s.capture(ctx, order)
		captured()
	}
	if order.Departure != nil {
		take = s.beginDeparture(ctx, order)
	}
	s.host.lives.Go(func() {
		defer letSleep()
		if earlier != nil {
			<-earlier
		}
		take(func() { close(done) })
	})
}

// awaitCaptures returns when every snapshot that has been ordered has been reported.
func (s *sandbox) awaitCaptures() {
	s.mutex.Lock()
	last := s.lastCapture
	s.mutex.Unlock()
	if last != nil {
		<-last
	}
}

func (s *sandbox) capture(ctx context.Context, order control.Capture) {
	if report := s.takeSnapshot(ctx, order); ctx.Err() == nil {
		_ = s.host.report(ctx, control.ObservedSnapshot.New(s.meta(), report))
	}
}

func (s *sandbox) takeSnapshot(ctx context.Context, order control.Capture) control.SnapshotReport {
	report := control.SnapshotReport{Snapshot: order.Snapshot}
	bounded, cancel := context.WithTimeout(ctx, captureTimeout)
	defer cancel()
	err := s.awaitAwake(bounded)
	if order.Restores != "" && err == nil {
		err = s.prepareRestore(bounded, order)
		report.Fetched = err == nil
	}
	if err == nil {
		report.SnapshotContent, err = s.storeFiles(bounded, order)
		// Nobody asked for this one, and its files are better than nothing.
		if err != nil && order.Memory && order.OrFiles {
			order.Memory = false
			report.SnapshotContent, err = s.storeFiles(bounded, order)
		}
	}
	if err != nil {
		report.Error = boundedError(err)
	}
	return report
}

func (s *sandbox) prepareRestore(ctx context.Context, order control.Capture) error {
	target, err := s.host.openOrigin(ctx, s.order.Team, order.Restores)
	if err == nil && target.memory != nil && !order.RestoresFilesOnly {
		if err = s.checkMemory(target); err == nil {
			err = checkMemory(target.takeMemory(s.host, s.order.Team), ctx)
		}
	}
	if err == nil {
		_, err = target.fetch(ctx)
	}
	return err
}

func (s *sandbox) storeFiles(ctx context.Context, order control.Capture) (content api.SnapshotContent, err error) {
	stored := s.snapshot()
	backend, able := s.host.driver.(driver.Snapshotter)
	if !able {
		return content, api.Errorf(api.CodeUnsupported, "the %s backend cannot take snapshots", s.host.node.Backend)
	}
	done, err := takeTurn(ctx, s.host.saving)
	if err != nil {
		return content, err
	}
	defer done()
	if err := s.refetch(ctx); err != nil {
		return content, err
	}
	folders, err := backend.Folders(ctx, stored.Instance)
	if err != nil {
		return content, err
	}
	own := lineage{stored.Commit, stored.Checkout, stored.CheckoutLayers, stored.Image}
	capture := snapstore.Capture{
		Team: s.order.Team, ID: order.Snapshot, Source: stored.Instance, Room: order.Room, Hold: s.holdForCapture,
		Notes: own.notes(),
	}
	for _, folder := range folders {
		read := snapstore.Folder{Path: folder.Path, Dir: folder.Dir, Stream: folder.Stream, Lower: folder.Lower, Overlay: len(folder.Lower) > 0, Shared: folder.Path == driver.StoreMount}
		if folder.Path == api.Workspace && stored.Store != driver.StoreMount {
			read.GitStore = stored.Store
		}
		capture.Folders = append(capture.Folders, read)
	}
	if keeper, able := backend.(driver.MemoryKeeper); able && order.Memory {
		done, err := s.addMemory(ctx, keeper, &capture)
		if err != nil {
			return content, err
		}
		defer done()
	}
	summary, err := s.host.files.Capture(ctx, capture)
	if err == nil && order.Departure != nil && order.Departure.Rebase != nil {
		err = s.rebase(ctx, order.Snapshot, own, order.Departure.Rebase)
	}
	return api.SnapshotContent{Holds: api.Holding(capture.Memory != nil), Files: summary.Files, Bytes: int64(summary.Size), AddedBytes: int64(summary.Added + stored.Imported)}, withRemedy(err)
}

func withRemedy(err error) error {
	if api.HasCode(err, api.CodeOverQuota) {
		return fmt.Errorf("%w; remove snapshots, templates or volumes, or have its max_storage raised", err)
	}
	return err
}

func isMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}
