// Package snapshot keeps the snapshot store: it removes what no snapshot, template or sandbox needs
// any more, and tells the scheduler how much each team then has there.
//
// Nodes write and read the store themselves, and the scheduler decides what exists and expires. This
// service only follows the log, so while it is down nothing is lost and no space is freed. It
// collects each team apart, and replicas may collect the same one at once.
package snapshot

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/service/telemetry"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/store/snapstore"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Config is what the service needs.
type Config struct {
	Bus *eventlog.Bus
	// Store is the folder or the URL that the nodes use.
	Store string
	// Guard is asked before anything is removed. It fails if the log is in doubt, or the store is another's.
	Guard func(context.Context) error
	// Ready is called once the log has been read.
	Ready func()
}

const (
	// settleTime gathers removals that come together into one collection.
	settleTime = time.Second
	// restFactor keeps a team's collections to a tenth of the time, and retryTime follows one that failed.
	restFactor = 9
	retryTime  = time.Minute
)

type service struct {
	Config
	store *snapstore.Store
	view  *view
	// alarms has the collections that collectAt has arranged.
	alarms sync.Map
}

// Run serves until ctx ends.
func Run(ctx context.Context, config Config) error {
	store, err := snapstore.Open(ctx, config.Store)
	if err != nil {
		return err
	}
	defer store.Close()
	if err := config.Bus.SetUp(ctx); err != nil {
		return err
	}
	view, err := loadView(ctx, config.Bus)
	if err != nil {
		return err
	}
	defer telemetry.OfferLag("snapshot", view.Lag)()
	s := &service{Config: config, store: store, view: view}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return view.Follow(ctx) })
	group.Go(func() error { return s.collectAll(ctx) })
	config.Ready()
	return group.Wait()
}

// collectAll has one collection at a time running for each team that has garbage.
func (s *service) collectAll(ctx context.Context) error {
	var collecting sync.WaitGroup
	defer collecting.Wait()
	ticker := time.NewTicker(settleTime)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
		for _, team := range s.view.claimDirty() {
			collecting.Go(func() {
				began := time.Now()
				err := s.collect(ctx, team)
				rest := min(restFactor*time.Since(began), 10*retryTime)
				if err != nil && ctx.Err() == nil {
					slog.Error("a team's snapshots were not collected; trying again later", "team", team, "error", err)
					rest = retryTime
				}
				select {
				case <-ctx.Done():
				case <-time.After(rest):
				}
				s.view.release(team, err != nil)
			})
		}
	}
}

func (s *service) collect(ctx context.Context, team string) error {
	report := control.StorageReport{Team: team}
	stored, err := s.store.Collect(ctx, team, func(ctx context.Context) (roots []string, err error) {
		if err := s.Bus.Barrier(ctx); err != nil {
			return nil, err
		}
		if roots, report.Counted, err = s.view.roots(ctx, team); err != nil {
			return nil, err
		}
		if err := s.Guard(ctx); err != nil {
			return nil, err
		}
		unknown, err := s.unknown(ctx, team)
		return append(roots, unknown...), err
	})
	if report.Bytes = int64(stored); err != nil || report.Bytes == report.Counted {
		return err
	}
	var cell string
	s.view.Read(func(n needs) { cell = cmp.Or(n.Cells[team], api.DefaultCell) })
	meta := events.Meta{ID: rand.Text(), Source: control.NodeSource(control.SnapshotNode), Time: time.Now()}
	_, err = s.Bus.Append(ctx, eventlog.ObservationSubject(cell, control.SnapshotNode), control.ObservedStorage.New(meta, report))
	return err
}

// unknown lists the snapshots that a restored log cannot know of. They stay for as long as an ended
// sandbox's would, so that the operator can still go back to a log that has them.
func (s *service) unknown(ctx context.Context, team string) (ids []string, err error) {
	installation, err := s.Bus.Installation(ctx)
	if err != nil {
		return nil, err
	}
	for _, lost := range installation.RecentlyLost() {
		written, err := s.store.WrittenBetween(ctx, team, lost.From, lost.Until)
		if err != nil {
			return nil, err
		}
		if ids = append(ids, written...); len(written) > 0 {
			s.collectAt(team, lost.Until.Add(api.Retention))
		}
	}
	return ids, nil
}

// collectAt has the team collected at that time, whether or not anything is removed by then.
func (s *service) collectAt(team string, due time.Time) {
	if _, set := s.alarms.LoadOrStore(fmt.Sprint(team, due.UnixNano()), true); set {
		return
	}
	time.AfterFunc(time.Until(due), func() {
		s.view.mutex.Lock()
		defer s.view.mutex.Unlock()
		s.view.dirty[team] = true
	})
}
