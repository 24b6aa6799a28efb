package snapshot

import (
	"context"
	"log/slog"
	"slices"
	"sync"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/catalog"
	"godel.dev/godel/pkg/events"
)

const needsVersion = 1

// view keeps the needs up with the log.
type view struct {
	*eventlog.Fold[needs]

	mutex sync.Mutex
	// dirty are the teams that may have garbage, and claimed those that are being collected or resting.
	dirty, claimed map[string]bool
}

func loadView(ctx context.Context, bus *eventlog.Bus) (v *view, err error) {
	v = &view{dirty: map[string]bool{}, claimed: map[string]bool{}}
	restore := func(stored *needs) needs {
		if stored == nil {
			return needs{catalog.New(), map[string]pin{}, map[string]string{}}
		}
		if stored.Cells == nil {
			stored.Cells = map[string]string{}
		}
		return *stored
	}
	if v.Fold, err = eventlog.LoadFold(ctx, bus, "snapshot", needsVersion, restore, v.apply); err != nil {
		return nil, err
	}
	// A collection may have been cut short.
	v.Read(func(n needs) {
		for team := range n.Catalog.Teams {
			v.dirty[team] = true
		}
	})
	return v, nil
}

func (v *view) apply(n needs, event events.Event) {
	freed, err := n.apply(event)
	if err != nil {
		slog.Error("skipping an event that cannot be read", "error", err)
	}
	if freed {
		v.mutex.Lock()
		defer v.mutex.Unlock()
		v.dirty[event.Team] = true
	}
}

func (v *view) claimDirty() (teams []string) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	for team := range v.dirty {
		if !v.claimed[team] {
			v.claimed[team], teams = true, append(teams, team)
			delete(v.dirty, team)
		}
	}
	return teams
}

func (v *view) release(team string, again bool) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	if delete(v.claimed, team); again {
		v.dirty[team] = true
	}
}

// roots waits until every upload that is in flight now has ended, and then returns what must stay,
// with the bytes that the log has the team store.
func (v *view) roots(ctx context.Context, team string) (roots []string, counted int64, err error) {
	if err := v.CatchUp(ctx); err != nil {
		return nil, 0, err
	}
	var uploads []string
	v.Read(func(n needs) { uploads = n.uploads(team) })
	err = v.Await(ctx, func(n needs) bool {
		if slices.ContainsFunc(uploads, n.isUploading) {
			return false
		}
		roots, counted = n.roots(team), n.Catalog.Of(team).Storage.Bytes
		return true
	})
	return roots, counted, err
}
