package scheduler

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
)

// team is what a leader keeps for one team of its cell.
type team struct {
	limiter *rate.Limiter
	// answered takes the last request that can be purged from its stream, and released is the last that it was given.
	answered chan uint64
	released uint64
}

// serveConfigured acts on the teams that the entry after previous has added or changed.
func (t *term) serveConfigured(ctx context.Context, previous uint64) {
	if len(t.configured) == 0 {
		return
	}
	for _, name := range t.configured {
		t.serveTeam(ctx, name)
	}
	t.followCells(ctx)
	if t.Cell != api.DefaultCell {
		// This cell has only copied the change, so a new team's first fact is earlier.
		previous = 0
	}
	t.updateAccounts(previous)
}

// updateAccounts hands the configured teams to accounts, and returns those that need work. A team that
// it has not seen before has no facts up to createdAfter.
func (t *term) updateAccounts(createdAfter uint64) eventlog.TeamCredentials {
	changed := eventlog.TeamCredentials{}
	for _, name := range t.configured {
		desired := desiredAccount{
			settings: t.state.Directory.Teams[name], inCell: t.state.Directory.CellOf(name) == t.Cell,
			lastRequest: t.state.Cursors.Requests[name], createdAfter: createdAfter,
		}
		if t.accounts.update(desired) {
			changed[name] = desired.settings.Credentials
		}
	}
	t.configured = nil
	return changed
}

// serveTeam reads a team's requests, if it belongs to this cell. A failure is that team's alone.
func (t *term) serveTeam(ctx context.Context, name string) {
	if t.state.Directory.CellOf(name) != t.Cell {
		return
	}
	served := t.teams[name]
	if served == nil {
		served = &team{answered: make(chan uint64, 1)}
		t.teams[name] = served
		after := t.state.Cursors.Requests[name]
		t.readers.Go(func() error { return t.readRequests(ctx, name, after) })
		t.readers.Go(func() error { return t.purgeAnswered(ctx, name, served.answered) })
	}
	const burstSeconds = 5
	if most := t.state.Directory.Teams[name].MaxRate; served.limiter == nil || served.limiter.Limit() != rate.Limit(most) {
		served.limiter = rate.NewLimiter(rate.Limit(most), burstSeconds*most)
	}
}

func (t *term) readRequests(ctx context.Context, name string, after uint64) error {
	return retry.Until(ctx, "reading the requests of team "+name, func() error {
		if err := t.Bus.SetUpRequests(ctx, name, after); err != nil {
			return err
		}
		return t.Bus.FollowRequests(ctx, name, after, func(request control.Request) error {
			after = request.Sequence
			return t.send(ctx, requestInput{request, time.Now()})
		})
	})
}

// releaseRequests has the requests purged whose answers are in the log.
func (t *term) releaseRequests() {
	for name, served := range t.teams {
		if answered := t.state.Cursors.Requests[name]; answered != served.released {
			select {
			case served.answered <- answered:
				served.released = answered
			default:
			}
		}
	}
}

func (t *term) purgeAnswered(ctx context.Context, name string, answered <-chan uint64) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case through := <-answered:
			if err := retry.Until(ctx, "freeing the requests of team "+name, func() error { return t.Bus.ReleaseRequests(ctx, name, through) }); err != nil {
				return err
			}
		}
	}
}

// throttle goes by when the bus took the request, so that a backlog after an outage is no excess.
// The operator is exempt, or a limit that was set too low could not be raised.
func (t *team) throttle(request control.Request) *api.Error {
	if (request.Caller != nil && request.Caller.IsOperator()) || t.limiter.AllowN(request.Time, 1) {
		return nil
	}
	return api.Errorf(api.CodeRateLimited, "team %s may make %.0f requests a second; try again in a moment", request.Team, t.limiter.Limit())
}
