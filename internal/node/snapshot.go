package node

import (
	"context"
	"fmt"
	"sync"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/store/snapstore"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// snapshotTimeout is a little less than the scheduler waits.
const snapshotTimeout = 55 * time.Minute

// snapshotter takes a sandbox's snapshots, one after another, beside the sandbox's own goroutine.
type snapshotter struct {
	spec        *spec
	backend     *backend
	storage     *storage
	journal     journal
	heldMemory  heldMemory
	goroutines  *sync.WaitGroup
	record      *recordFile
	secrets     *secrets
	freezer     *freezer
	hibernation *hibernation
	migration   *migration

	mutex    sync.Mutex
	refusing bool
	// ordered has the snapshots that were asked for, and last is closed when the latest is reported.
	ordered map[string]bool
	last    chan struct{}
}

// enqueue takes a snapshot after those ordered before it, and once if it is ordered twice.
func (s *snapshotter) enqueue(ctx context.Context, order control.Capture) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.ordered[order.Snapshot] || s.refusing {
		return
	}
	if s.ordered == nil {
		s.ordered = map[string]bool{}
	}
	earlier, reported := s.last, make(chan struct{})
	s.ordered[order.Snapshot], s.last = true, reported
	allowHibernation := s.hibernation.keepAwake()
	var attempt *migrationAttempt
	if order.Departure != nil {
		attempt = s.migration.begin(ctx, order.Snapshot)
	}
	s.goroutines.Go(func() {
		defer allowHibernation()
		if earlier != nil {
			<-earlier
		}
		if attempt == nil {
			s.takeAndReport(ctx, order)
			close(reported)
			return
		}
		taken := s.takeForMigration(attempt, order)
		close(reported)
		s.migration.finish(ctx, attempt, taken)
	})
}

// refuseOrders is for a sandbox that is ending. The scheduler fails the snapshots that it still waits for.
func (s *snapshotter) refuseOrders() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.refusing = true
}

// wait returns when every snapshot that has been ordered has been reported.
func (s *snapshotter) wait() {
	s.mutex.Lock()
	last := s.last
	s.mutex.Unlock()
	if last != nil {
		<-last
	}
}

func (s *snapshotter) takeForMigration(attempt *migrationAttempt, order control.Capture) (taken bool) {
	if err := s.migration.quiesce(attempt, order.Departure); err != nil {
		s.report(attempt.ctx, control.SnapshotReport{Snapshot: order.Snapshot}, err)
		return false
	}
	return s.takeAndReport(attempt.ctx, order)
}

func (s *snapshotter) takeAndReport(ctx context.Context, order control.Capture) (taken bool) {
	report, err := s.take(ctx, order)
	s.report(ctx, report, err)
	return err == nil
}

// takeLast is for a sandbox whose commands have ended. The report of its end carries the outcome.
func (s *snapshotter) takeLast(ctx context.Context, order control.Capture) (*control.SnapshotReport, error) {
	ctx, cancel := context.WithTimeout(ctx, snapshotTimeout)
	defer cancel()
	content, err := s.store(ctx, order, nil)
	if err != nil {
		return &control.SnapshotReport{Snapshot: order.Snapshot, Error: boundedError(err)}, err
	}
	return &control.SnapshotReport{Snapshot: order.Snapshot, SnapshotContent: content}, nil
}

// report says nothing of a snapshot that was called off.
func (s *snapshotter) report(ctx context.Context, report control.SnapshotReport, err error) {
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		report.Error = boundedError(err)
	}
	_ = s.journal.observe(ctx, control.ObservedSnapshot.New(s.spec.observationMeta(), report))
}

func (s *snapshotter) take(ctx context.Context, order control.Capture) (report control.SnapshotReport, err error) {
	report.Snapshot = order.Snapshot
	ctx, cancel := context.WithTimeout(ctx, snapshotTimeout)
	defer cancel()
	// A migration or a restore may be what frees the room.
	if order.Departure == nil && order.Restores == "" {
		if err := s.storage.floor.checkStore(s.spec); err != nil {
			return report, err
		}
	}
	if err := s.hibernation.awaitAwake(ctx); err != nil {
		return report, err
	}
	if order.Restores != "" {
		if err := s.prepareRestore(ctx, order); err != nil {
			return report, err
		}
		report.Fetched = true
	}
	report.SnapshotContent, err = s.store(ctx, order, s.freezer.freezeForSnapshot)
	// Nobody asked for this one, and its files are better than nothing.
	if err != nil && order.Memory && order.OrFiles {
		order.Memory = false
		report.SnapshotContent, err = s.store(ctx, order, s.freezer.freezeForSnapshot)
	}
	return report, err
}

// prepareRestore makes sure that the sandbox can start from the snapshot that it is to go back to.
func (s *snapshotter) prepareRestore(ctx context.Context, order control.Capture) error {
	target, err := s.storage.openOrigin(ctx, s.spec.Team, order.Restores)
	if err != nil {
		return err
	}
	if target.memory != nil && !order.RestoresFilesOnly {
		if err := target.checkMemory(s.backend, s.spec); err != nil {
			return err
		}
		// This fetches the memory, and finds out whether the team's key opens it.
		memory, err := target.takeMemory().Open(ctx)
		if err != nil {
			return err
		}
		if err := memory.Close(); err != nil {
			return err
		}
	}
	_, err = target.fetch(ctx)
	return err
}

func (s *snapshotter) store(ctx context.Context, order control.Capture, hold func(context.Context) (func(), error)) (content api.SnapshotContent, err error) {
	stored := s.record.get()
	backend, ok := s.backend.driver.(driver.Snapshotter)
	if !ok {
		return content, api.Errorf(api.CodeUnsupported, "the %s backend cannot take snapshots", s.backend.Backend)
	}
	release, err := s.storage.saving.acquire(ctx, s.spec.Team)
	if err != nil {
		return content, err
	}
	defer release()
	if err := s.storage.refetch(ctx, s.spec, stored.Layers); err != nil {
		return content, err
	}
	s.mendCheckout(ctx, stored)
	folders, err := backend.Folders(ctx, stored.Instance)
	if err != nil {
		return content, err
	}
	own := lineage{
		Commit: stored.Commit, Checkout: stored.Checkout, CheckoutLayers: stored.CheckoutLayers, EnvironmentLayers: stored.EnvironmentLayers,
		Uncommitted: stored.Uncommitted, Copied: stored.Copied, Image: stored.Image,
	}
	capture := snapstore.Capture{
		Team: s.spec.Team, ID: order.Snapshot, Source: stored.Instance, Room: order.Room, Hold: hold,
		Notes: own.notes(),
	}
	for _, folder := range folders {
		read := snapstore.Folder{
			Path: folder.Path, Dir: folder.Dir, Stream: folder.Stream, Lower: folder.Lower, Overlay: len(folder.Lower) > 0 || folder.OnHost,
			Shared: folder.Path == driver.StoreMount, InRoot: folder.InRoot, OnHost: folder.OnHost, Unsaved: folder.Unsaved, OneUser: folder.OneUser,
		}
		if folder.Path == api.Workspace && stored.Store != driver.StoreMount {
			read.GitStore = stored.Store
		}
		capture.Folders = append(capture.Folders, read)
	}
	if keeper, ok := backend.(driver.MemoryKeeper); ok && order.Memory {
		done, err := s.addMemory(ctx, keeper, &capture)
		if err != nil {
			return content, err
		}
		defer done()
	}
	summary, err := s.storage.layers.Capture(ctx, capture)
	s.storage.floor.countStored(s.spec.Team, summary.Added)
	if err == nil && order.Departure != nil && order.Departure.Rebase != nil {
		err = s.rebase(ctx, order.Snapshot, own, order.Departure.Rebase)
	}
	if err == nil {
		err = s.configure(ctx, order, own)
	}
	if err == nil && hold == nil && s.spec.buildsEnvironment() {
		err = s.keepEnvironment(ctx, order.Snapshot, stored)
	}
	return api.SnapshotContent{Holds: api.Holding(capture.Memory != nil), Files: summary.Files, Bytes: int64(summary.Size), AddedBytes: int64(summary.Added + stored.Imported)}, withRemedy(err)
}

// mendCheckout refills what a crash has damaged in the git cache below a sandbox. If the source is gone,
// the sandbox's own files are still worth saving.
func (s *snapshotter) mendCheckout(ctx context.Context, stored record) {
	if stored.CheckoutLayers == 0 || s.spec.Request.From != "" {
		return
	}
	if _, _, whole := s.storage.repos.Kept(stored.Checkout); whole {
		return
	}
	source, err := s.secrets.repoSource()
	if source.Ref = stored.Commit; err == nil {
		err = s.storage.repos.Mend(ctx, source, stored.Checkout)
	}
	if err != nil {
		s.spec.logger().Error("the checkout below a sandbox is damaged", "error", err)
	}
}

// rebase puts another version of the template below the sandbox's own layers, in a snapshot that was just stored.
func (s *snapshotter) rebase(ctx context.Context, snapshot string, own lineage, order *control.Rebase) error {
	onto, err := s.storage.openOrigin(ctx, s.spec.Team, order.Onto)
	if err != nil {
		return err
	}
	if own.Image != nil && onto.Image != nil && (own.Image.User != onto.Image.User || own.Image.Group != onto.Image.Group) {
		return api.FieldErrorf(api.CodeConflict, "template", "the two versions run as different users")
	}
	own.Image = onto.Image
	paths := append([]string{"/", driver.HomePath, driver.TempPath}, driver.SystemPaths...)
	if s.spec.Request.Repo == "" {
		paths = append(paths, api.Workspace)
	}
	return s.storage.snapshots.Rebase(ctx, s.spec.Team, snapshot, order.From, order.Onto, paths, own.notes())
}

func withRemedy(err error) error {
	if api.HasCode(err, api.CodeOverQuota) {
		return fmt.Errorf("%w; remove snapshots, templates or volumes, or have its max_storage raised", err)
	}
	return err
}
