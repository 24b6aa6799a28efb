package node

import (
	"context"
	"fmt"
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

// fit adds the sandbox's fixtures to its shape, for a driver that asks for them.
func (s *sandbox) fit(shape driver.Shape, workspace driver.Workspace, stored *record) driver.Shape {
	fixtures := s.host.pool.fixturesOf(s.order.Team, workspace.Trees["/"], stored.Image)
	if fixtures == nil {
		return shape
	}
	fixtures.Volumes, fixtures.Build = workspace.Volumes, s.order.Provision.Recipe != nil && !s.onlyImports()
	if shape.Fixtures = fixtures; len(fixtures.Volumes) == 0 && !fixtures.Build {
		shape.Fixtures = s.host.pool.known(fixtures)
	}
	return shape
}

// fixturesOf returns nil for a driver that takes none.
func (p *pool) fixturesOf(team string, root driver.Tree, described *image) *driver.Fixtures {
	if !p.takesFixtures {
		return nil
	}
	fixtures := &driver.Fixtures{}
	if p.teams != nil {
		fixtures.Team = team
	}
	if described != nil {
		fixtures.Root, fixtures.Image, fixtures.Workdir = root, described.Reference, described.Workdir
	}
	return fixtures
}

// identity is the same for fixtures that one pool can serve.
func fixturesIdentity(f *driver.Fixtures) string {
	if root, isStored := f.Root.(*storedTree); isStored {
		return fmt.Sprint(f.Team, "\x00", root.team, "\x00", f.Image, root.layers)
	}
	return f.Team
}

// known returns the pool's own pointer for such fixtures, if it has one, by which shapes compare equal.
func (p *pool) known(fixtures *driver.Fixtures) *driver.Fixtures {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.knownLocked(fixtures)
}

func (p *pool) knownLocked(fixtures *driver.Fixtures) *driver.Fixtures {
	if fixtures == nil {
		return nil
	}
	identity := fixturesIdentity(fixtures)
	for shape := range p.sizes {
		if fixturesIdentity(shape.Fixtures) == identity {
			return shape.Fixtures
		}
	}
	return fixtures
}

// teamView follows the teams' settings for a TeamKeeper.
type teamView struct {
	keeper driver.TeamKeeper
	// fold is set when loaded is closed.
	fold    *eventlog.Fold[*tenancy.Directory]
	loaded  chan struct{}
	changed chan struct{}
}

// teamResync is how often a backend gets to mend what others changed of a team's place.
const teamResync = 5 * time.Minute

func (h *host) keepTeams(ctx context.Context) error {
	view := h.pool.teams
	restore := func(stored **tenancy.Directory) *tenancy.Directory {
		if stored == nil {
			return tenancy.New()
		}
		return *stored
	}
	err := retry.Until(ctx, "reading the teams", func() (err error) {
		view.fold, err = eventlog.LoadFold(ctx, h.Bus, "node-teams", 1, restore, func(directory *tenancy.Directory, event events.Event) {
			if event.Type == events.TeamConfigured.Name && directory.Apply(event) == nil {
				signal(view.changed)
			}
		})
		return err
	})
	if err != nil {
		return err
	}
	close(view.loaded)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return view.fold.Follow(ctx) })
	for ctx.Err() == nil {
		var teams []api.Team
		view.fold.Read(func(directory *tenancy.Directory) { teams = slices.Collect(maps.Values(directory.Teams)) })
		teams = slices.DeleteFunc(teams, func(team api.Team) bool { return !team.MayUse(h.node.Backend) })
		h.pool.setTeams(teams)
		next := teamResync
		for _, team := range teams {
			if err := view.keeper.KeepTeam(ctx, team); err != nil && ctx.Err() == nil {
				slog.Warn("a team's place on the backend is out of date", "team", team.Name, "error", err)
				next = 10 * time.Second
			}
		}
		select {
		case <-ctx.Done():
		case <-view.changed:
		case <-time.After(next):
		}
	}
	return group.Wait()
}

// keep brings one team's place up to the settings under which its sandbox was admitted.
func (v *teamView) keep(ctx context.Context, name string) error {
	select {
	case <-v.loaded:
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := v.fold.CatchUp(ctx); err != nil {
		return err
	}
	var team api.Team
	v.fold.Read(func(directory *tenancy.Directory) { team = directory.Teams[name] })
	team.Name = name
	return v.keeper.KeepTeam(ctx, team)
}

func signal(changed chan struct{}) {
	select {
	case changed <- struct{}{}:
	default:
	}
}
