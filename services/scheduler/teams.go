package scheduler

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
)

// team is what a leader keeps for one team of its cell.
type team struct {
	limiter *rate.Limiter
	// answered takes the last request whose room can be freed, and released is the last that it was given.
	answered chan uint64
	released uint64
}

// wantAccounts hands the teams that have changed to accounts, and returns those that need work.
// undecided says that their changes are not in the log yet.
func (t *term) wantAccounts(undecided bool) (unready []*account) {
	for _, name := range t.configured {
		wanted := wish{
			settings: t.state.Directory.Teams[name], own: t.state.Directory.CellOf(name) == t.Cell,
			lastRead: t.state.Cursors.Requests[name], undecided: undecided,
		}
		if account := t.accounts.want(wanted); account != nil {
			unready = append(unready, account)
		}
	}
	t.configured = nil
	return unready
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
		t.readers.Go(func() error { return t.freeRoom(ctx, name, served.answered) })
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
			received := time.Now()
			after = request.Sequence
			return t.send(ctx, func(ctx context.Context) error {
				if err := t.copyUntil(ctx, request, received); err != nil {
					return err
				}
				return t.request(ctx, request)
			})
		})
	})
}

// releaseRequests has the room freed of the requests whose answers are in the log.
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

func (t *term) freeRoom(ctx context.Context, name string, answered <-chan uint64) error {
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
