package scheduler

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/pkg/api"
)

// accounts gives each team its streams and its NATS account. It outlasts terms, so that a standby has
// every connection open when it takes over. A failure is one team's alone: it is logged, and tried again.
type accounts struct {
	Config
	relay *eventlog.Relay

	mutex sync.Mutex
	teams map[string]*account
}

type account struct {
	// wanted and settled need the mutex of accounts.
	wanted  wish
	settled bool

	working   sync.Mutex
	complaint string
}

type wish struct {
	settings api.Team
	// own says that the team is in this cell, and undecided that the log does not have these settings yet.
	own, undecided bool
	// isNew says that it does not have the team either.
	isNew    bool
	lastRead uint64
}

func newAccounts(config Config, relay *eventlog.Relay) *accounts {
	return &accounts{Config: config, relay: relay, teams: map[string]*account{}}
}

// want returns the team's account if the wish changes it, and else nil.
func (a *accounts) want(wanted wish) *account {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	known := a.teams[wanted.settings.Name]
	if known == nil {
		known, wanted.isNew = &account{}, wanted.undecided
		a.teams[wanted.settings.Name] = known
	} else if known.wanted.settings.Credentials == wanted.settings.Credentials && known.wanted.own == wanted.own {
		return nil
	}
	known.wanted, known.settled = wanted, false
	return known
}

func (a *accounts) run(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(checkInterval):
		}
		a.mutex.Lock()
		unsettled := slices.DeleteFunc(slices.Collect(maps.Values(a.teams)), func(team *account) bool { return team.settled })
		a.mutex.Unlock()
		a.provide(ctx, unsettled)
	}
}

// provide returns when each has been tried once.
func (a *accounts) provide(ctx context.Context, teams []*account) {
	var group errgroup.Group
	group.SetLimit(8)
	for _, team := range teams {
		group.Go(func() error {
			a.settle(ctx, team)
			return nil
		})
	}
	_ = group.Wait()
}

func (a *accounts) settle(ctx context.Context, team *account) {
	team.working.Lock()
	defer team.working.Unlock()
	a.mutex.Lock()
	wanted, settled := team.wanted, team.settled
	team.wanted.isNew, team.settled = false, true
	a.mutex.Unlock()
	if settled {
		return
	}
	err := a.setUp(ctx, wanted)
	if err == nil {
		return
	}
	a.mutex.Lock()
	team.settled = false
	a.mutex.Unlock()
	if err.Error() != team.complaint && ctx.Err() == nil {
		team.complaint = err.Error()
		slog.Error("a team is not fully served; trying again until it is", "team", wanted.settings.Name, "error", err)
	}
}

func (a *accounts) setUp(ctx context.Context, wanted wish) error {
	name := wanted.settings.Name
	var requestsErr error
	// Only the team's own cell knows from where an old team's requests must be numbered.
	if wanted.own || wanted.isNew {
		requestsErr = a.Bus.SetUpRequests(ctx, name, wanted.lastRead)
	}
	if !wanted.own && a.Cell != api.DefaultCell {
		return requestsErr
	}
	bus, err := a.ConnectTeam(wanted.settings)
	switch {
	case err != nil:
	case wanted.own:
		err = a.relay.Add(ctx, name, bus, wanted.isNew)
	default:
		err = bus.SetUpTeam(ctx)
		bus.Close()
	}
	return errors.Join(requestsErr, err)
}
