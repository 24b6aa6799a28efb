package stack

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/store/auditlog"
	"godel.dev/godel/services/audit"
)

// admit comes before any service. It makes sure that the stores are this installation's and that the
// log is sound, and rebuilds an embedded log that is not. Until both are sure it changes no store.
func (s *Stack) admit(ctx context.Context, stores []store) error {
	for {
		bus, err := s.connect()
		if err != nil {
			return err
		}
		err = s.tryAdmit(ctx, bus, stores)
		if bus.Close(); !errors.Is(err, eventlog.ErrChanged) {
			return err
		}
	}
}

// tryAdmit fails with eventlog.ErrChanged if it must begin again.
func (s *Stack) tryAdmit(ctx context.Context, bus *eventlog.Bus, stores []store) (err error) {
	// Another service may be starting too. It writes the record, then the owner, then data, so they
	// are read in the opposite order.
	empty, owners := make([]bool, len(stores)), make([]owner, len(stores))
	for index, store := range stores {
		if empty[index], err = store.IsEmpty(ctx); err != nil {
			return err
		}
		if owners[index], err = store.owner(ctx); err != nil {
			return err
		}
	}
	stored, mine, err := s.identify(ctx, bus)
	if err != nil {
		return err
	}
	for index, store := range stores {
		unclaimed := owners[index].ID == "" && (empty[index] || mine.Origin == eventlog.Upgraded)
		// A restored or copied home has brought its own copy, unless the store was taken from it since.
		brought := (owners[index].ID == "" || *store.noted(&mine) == "") && s.isInHome(store.location)
		if !unclaimed && !brought && !owners[index].is(mine) {
			return s.refusal(store, owners[index], mine)
		}
		if owners[index].ID == "" {
			if err := s.checkNotAstray(ctx, store, mine); err != nil {
				return err
			}
		}
	}
	if err := s.checkLog(ctx, bus); errors.Is(err, eventlog.ErrDamaged) {
		return s.repair(ctx, bus, mine, err)
	} else if err != nil {
		return err
	}
	for index, store := range stores {
		if mine.Origin == eventlog.Begun && !empty[index] && (stored.ID == "" || !owners[index].is(mine)) {
			return s.refusal(store, owners[index], mine)
		}
	}
	if !mine.Equal(stored) {
		if err := bus.SetInstallation(ctx, mine); err != nil {
			return err
		}
	}
	for index, store := range stores {
		if owners[index].ID != mine.ID || owners[index].Home != mine.Home {
			if err := store.claim(ctx, mine, s.place()); err != nil {
				return fmt.Errorf("%s: %w", store.flag, err)
			}
		}
	}
	return s.noteStores(ctx, bus, stores, empty)
}

// noteStores puts on record that the stores have been claimed.
func (s *Stack) noteStores(ctx context.Context, bus *eventlog.Bus, stores []store, empty []bool) error {
	stored, err := bus.Installation(ctx)
	changed := stored
	for index, store := range stores {
		// After an upgrade, an empty store may be a stray service's, and must not lock out the one with the data.
		doubtful := stored.Origin == eventlog.Upgraded && empty[index]
		if noted := store.noted(&changed); s.embedded != nil || (*noted == "" && !doubtful) {
			*noted = store.location
		}
	}
	if err != nil || changed.Equal(stored) {
		return err
	}
	return bus.SetInstallation(ctx, changed)
}

// identify returns the installation's record as it is stored, and as it should be.
func (s *Stack) identify(ctx context.Context, bus *eventlog.Bus) (stored, mine eventlog.Installation, err error) {
	if s.embedded != nil {
		// NATS passes over a stream whose settings are damaged, and finds its entries when it is made again.
		if blank, err := bus.IsBlank(ctx); err != nil {
			return stored, mine, err
		} else if !blank {
			if err := bus.SetUp(ctx); err != nil {
				return stored, mine, err
			}
		}
	}
	if stored, err = bus.Installation(ctx); err != nil {
		return stored, mine, err
	}
	if mine = stored; stored.ID == "" {
		end, err := bus.End(ctx)
		if err != nil {
			return stored, mine, err
		}
		if mine.ID, mine.Origin = rand.Text(), eventlog.Begun; end.Sequence > 0 {
			mine.Origin = eventlog.Upgraded
		}
	}
	if s.embedded == nil {
		return stored, mine, nil
	}
	if mine.Home, err = s.homeID(); stored.Home != "" && stored.Home != mine.Home {
		mine.ID, mine.Origin, mine.BlobDir, mine.SnapshotStore = rand.Text(), eventlog.Restored, "", ""
	}
	return stored, mine, err
}

// checkLog reads every entry only after a doubt. Otherwise it reads the newest, and each reader has its
// own part scanned, so that a start takes no longer as the log grows.
func (s *Stack) checkLog(ctx context.Context, bus *eventlog.Bus) (err error) {
	if s.role.usesBlobs() {
		err = audit.Check(ctx, bus, auditlog.Dir(s.BlobDir), s.readLastSeen())
	} else {
		err = bus.Check(ctx)
	}
	if errors.Is(err, audit.ErrNoHead) {
		slog.Error("no snapshot is removed until the archive is mended", "error", err)
		err = nil
	}
	if err == nil && s.suspicious {
		_, err = bus.Scan(ctx, 0)
	} else if err == nil && s.embedded != nil {
		err = bus.ScanLastFile(ctx)
	}
	return err
}

// repair rebuilds an embedded log, and then has the admission begin again.
func (s *Stack) repair(ctx context.Context, bus *eventlog.Bus, mine eventlog.Installation, damage error) error {
	if s.embedded == nil {
		return fmt.Errorf("%w. Stop every service, start NATS with empty storage, and run `godeld log-rebuild`, or `godeld log-restore` with a backup", damage)
	}
	refuse := func(why error) error {
		return fmt.Errorf("%w, and cannot be rebuilt from the archive: %w. Check --blob-dir. Or move %s away, and run `godeld log-rebuild --segment N` for the part of the archive that is sound, or `godeld log-restore` with a backup",
			damage, why, s.Home.Path("nats"))
	}
	switch {
	case s.repaired:
		return refuse(errors.New("it has just been"))
	case mine.MayBranch:
		return refuse(errors.New("it was restored, and the archive still has the log before"))
	}
	blank, err := bus.IsBlank(ctx)
	if err != nil {
		return err
	}
	trim, err := audit.Salvage(ctx, s.auditConfig(bus, s.secret))
	if err != nil {
		return refuse(err)
	}
	slog.Error("the log is rebuilt from the archive", "cause", damage, "entries", trim.Through, "until", trim.Until)
	s.repaired = true
	err = s.embedded.rebuild(ctx, trim, !blank, func(bus *eventlog.Bus) error {
		rebuilt, err := bus.Installation(ctx)
		if err != nil {
			return err
		}
		// It is the installation that it was, and goes on from the archive's head.
		rebuilt.BlobDir, rebuilt.SnapshotStore = mine.BlobDir, mine.SnapshotStore
		if rebuilt.ID, rebuilt.Home, rebuilt.MayBranch = mine.ID, mine.Home, false; mine.Origin == eventlog.Upgraded {
			rebuilt.Origin = mine.Origin
		}
		rebuilt.Lost = append(mine.RecentlyLost(), rebuilt.Lost...)
		return bus.SetInstallation(ctx, rebuilt)
	})
	if err != nil {
		return refuse(err)
	}
	s.writeLastSeen(eventlog.Position{})
	return eventlog.ErrChanged
}

// TakeOver makes this installation the owner of its stores, and returns where they are. Whichever had
// them stops, and the archive goes on with this one's log.
func TakeOver(ctx context.Context, config Config) (locations []string, err error) {
	err = withStack(ctx, config, func(ctx context.Context, s *Stack, bus *eventlog.Bus) error {
		s.role = everything
		stores, err := s.openStores(ctx)
		if err != nil {
			return err
		}
		defer closeStores(stores)
		mine, err := s.succeed(ctx, bus, stores)
		if err != nil {
			return err
		}
		for _, store := range stores {
			if err := store.claim(ctx, mine, s.place()); err != nil {
				return fmt.Errorf("%s: %w", store.flag, err)
			}
			locations = append(locations, store.location)
		}
		return nil
	})
	return locations, err
}

// succeed readies the installation's record for stores that another has written to until now.
func (s *Stack) succeed(ctx context.Context, bus *eventlog.Bus, stores []store) (mine eventlog.Installation, err error) {
	stored, mine, err := s.identify(ctx, bus)
	if err != nil {
		return mine, err
	}
	if err := bus.Check(ctx); err != nil {
		return mine, fmt.Errorf("%w; rebuild or restore it first", err)
	}
	owns := stored.Equal(mine)
	for _, store := range stores {
		found, err := store.owner(ctx)
		if err != nil {
			return mine, err
		}
		owns = owns && found.is(mine)
	}
	if owns {
		return mine, nil
	}
	end, err := bus.End(ctx)
	if err != nil {
		return mine, err
	}
	if head, _ := auditlog.Peek(auditlog.Dir(s.BlobDir)); end.Sequence == 0 && head.Segment > 0 {
		return mine, fmt.Errorf("the log is empty, and %s has an archive; run `godeld log-rebuild` first, or move the archive away to begin anew", auditlog.Dir(s.BlobDir))
	}
	if !stored.MayBranch || len(stored.Lost) == 0 {
		if err := bus.SetUp(ctx); err != nil {
			return mine, err
		}
		if err := bus.MarkRestored(ctx, end.Time); err != nil {
			return mine, err
		}
		if _, mine, err = s.identify(ctx, bus); err != nil {
			return mine, err
		}
	}
	mine.Lost[len(mine.Lost)-1].Until = time.Now().UTC()
	return mine, bus.SetInstallation(ctx, mine)
}
