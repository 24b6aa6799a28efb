package scheduler

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/pkg/api"
)

const (
	parallelSetUps = 8
	setUpRetry     = 2 * time.Second
)

// accounts gives each team its streams and its NATS account, in the background, so that no commit waits
// for that. It outlasts terms, so that a standby has every connection open when it takes over. A failure
// is one team's alone: it is logged, and tried again.
type accounts struct {
	Config
	relay *eventlog.Relay
	slots *semaphore.Weighted
	// pending takes the accounts that need a worker. It has room for all, so a send never waits.
	pending chan *account

	mutex sync.Mutex
	teams map[string]*account
	// progress is closed and replaced after each attempt.
	progress chan struct{}
}

// account is guarded by the mutex of accounts.
type account struct {
	desired desiredAccount
	// attempted is what the last finished attempt was for, whether it failed or not.
	attempted *desiredAccount
	hasWorker bool
}

type desiredAccount struct {
	settings api.Team
	// inCell says that the team belongs to this scheduler's cell.
	inCell bool
	// createdAfter is the log sequence just before a new team's first fact. It is 0 for any other team.
	createdAfter uint64
	lastRequest  uint64
}

func (d desiredAccount) sameAs(other desiredAccount) bool {
	return d.settings.Credentials == other.settings.Credentials && d.inCell == other.inCell
}

func newAccounts(config Config, relay *eventlog.Relay) *accounts {
	return &accounts{
		Config: config, relay: relay, slots: semaphore.NewWeighted(parallelSetUps), pending: make(chan *account, api.MaxTeams),
		teams: map[string]*account{}, progress: make(chan struct{}),
	}
}

// update has a team's account brought in line, and reports whether that needs any work. It does not wait.
func (a *accounts) update(desired desiredAccount) (changed bool) {
	a.mutex.Lock()
	team := a.teams[desired.settings.Name]
	switch {
	case team == nil:
		team = &account{}
		a.teams[desired.settings.Name] = team
	case team.desired.sameAs(desired):
		a.mutex.Unlock()
		return false
	default:
		desired.createdAfter = 0
	}
	hadWorker := team.hasWorker
	team.desired, team.hasWorker = desired, true
	a.mutex.Unlock()
	if !hadWorker {
		a.pending <- team
	}
	return true
}

// attempted reports whether each team's account has been set up with those credentials or later ones,
// or that has been tried and has failed.
func (a *accounts) attempted(credentials eventlog.TeamCredentials) bool {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	for name, version := range credentials {
		if team := a.teams[name]; team == nil || team.attempted == nil || team.attempted.settings.Credentials < version {
			return false
		}
	}
	return true
}

// await returns once attempted is true.
func (a *accounts) await(ctx context.Context, credentials eventlog.TeamCredentials) error {
	for {
		a.mutex.Lock()
		progress := a.progress
		a.mutex.Unlock()
		if a.attempted(credentials) {
			return nil
		}
		select {
		case <-progress:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (a *accounts) run(ctx context.Context) error {
	var workers sync.WaitGroup
	defer workers.Wait()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case team := <-a.pending:
			workers.Go(func() { a.reconcile(ctx, team) })
		}
	}
}

// reconcile works on one account until it is as desired, or ctx ends.
func (a *accounts) reconcile(ctx context.Context, team *account) {
	var logged string
	for a.slots.Acquire(ctx, 1) == nil {
		a.mutex.Lock()
		desired := team.desired
		// By a later attempt, another cell may have answered some of the team's requests.
		team.desired.createdAfter = 0
		a.mutex.Unlock()

		err := a.setUp(ctx, desired)
		a.slots.Release(1)
		if ctx.Err() != nil || a.finishAttempt(team, desired, err) {
			return
		}
		if err == nil {
			continue
		}
		if err.Error() != logged {
			logged = err.Error()
			slog.Error("a team is not fully served; trying again until it is", "team", desired.settings.Name, "error", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(setUpRetry):
		}
	}
}

// finishAttempt reports whether the account is as desired, which ends its worker.
func (a *accounts) finishAttempt(team *account, attempted desiredAccount, err error) (done bool) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	done = err == nil && team.desired.sameAs(attempted)
	team.attempted, team.hasWorker = &attempted, !done
	close(a.progress)
	a.progress = make(chan struct{})
	return done
}

func (a *accounts) setUp(ctx context.Context, desired desiredAccount) error {
	var requestsErr error
	// Only the team's own cell knows from where an old team's requests must be numbered.
	if desired.inCell || desired.createdAfter != 0 {
		requestsErr = a.Bus.SetUpRequests(ctx, desired.settings.Name, desired.lastRequest)
	}
	if !desired.inCell && a.Cell != api.DefaultCell {
		return requestsErr
	}
	return errors.Join(requestsErr, a.setUpFacts(ctx, desired))
}

// setUpFacts creates the account, and the streams in which the team reads its facts.
func (a *accounts) setUpFacts(ctx context.Context, desired desiredAccount) error {
	bus, err := a.ConnectTeam(desired.settings)
	if err != nil {
		return err
	}
	if desired.inCell {
		return a.relay.Add(ctx, desired.settings.Name, bus, desired.createdAfter)
	}
	defer bus.Close()
	return bus.SetUpTeam(ctx)
}
