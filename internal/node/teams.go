package node

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	"godel.dev/godel/pkg/events"
)

// teamResync is how often a backend gets to mend what others changed of a team's place.
const teamResync = 5 * time.Minute

// teamSync passes the teams' settings from the log to a TeamKeeper.
type teamSync struct {
	keeper  driver.TeamKeeper
	backend string
	// fold is set when loaded is closed.
	fold    *eventlog.Fold[*tenancy.Directory]
	loaded  chan struct{}
	changed signal
}

func newTeamSync(keeper driver.TeamKeeper, backend string) *teamSync {
	return &teamSync{keeper: keeper, backend: backend, loaded: make(chan struct{}), changed: newSignal()}
}

// run also gives onChange the teams that may use the backend.
func (t *teamSync) run(ctx context.Context, bus *eventlog.Bus, onChange func([]api.Team)) error {
	if err := t.load(ctx, bus); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return t.fold.Follow(ctx) })
	for ctx.Err() == nil {
		var teams []api.Team
		t.fold.Read(func(directory *tenancy.Directory) { teams = slices.Collect(maps.Values(directory.Teams)) })
		teams = slices.DeleteFunc(teams, func(team api.Team) bool { return !team.MayUse(t.backend) })
		onChange(teams)
		next := teamResync
		for _, team := range teams {
			if err := t.keeper.KeepTeam(ctx, team); err != nil && ctx.Err() == nil {
				slog.Warn("a team's place on the backend is out of date", "team", team.Name, "error", err)
				next = 10 * time.Second
			}
		}
		select {
		case <-ctx.Done():
		case <-t.changed:
		case <-time.After(next):
		}
	}
	return group.Wait()
}

func (t *teamSync) load(ctx context.Context, bus *eventlog.Bus) error {
	restore := func(stored **tenancy.Directory) *tenancy.Directory {
		if stored == nil {
			return tenancy.New()
		}
		return *stored
	}
	return retry.Until(ctx, "reading the teams", func() (err error) {
		t.fold, err = eventlog.LoadFold(ctx, bus, "node-teams", 1, restore, func(directory *tenancy.Directory, event events.Event) {
			if event.Type == events.TeamConfigured.Name && directory.Apply(event) == nil {
				t.changed.send()
			}
		})
		if err != nil {
			return err
		}
		close(t.loaded)
		return nil
	})
}

// update brings one team's place up to the settings under which its sandbox was admitted.
func (t *teamSync) update(ctx context.Context, name string) error {
	select {
	case <-t.loaded:
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := t.fold.CatchUp(ctx); err != nil {
		return err
	}
	var team api.Team
	t.fold.Read(func(directory *tenancy.Directory) { team = directory.Teams[name] })
	team.Name = name
	return t.keeper.KeepTeam(ctx, team)
}
