package scheduler

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/events"
)

// A leader is taken for gone after three pings in a row without an answer: in 0.4 s if it has
// exited, and in 1.6 s if it hangs.
const (
	pingInterval = 200 * time.Millisecond
	pingTimeout  = 400 * time.Millisecond
)

// standBy keeps the state up with the leader's decisions, and returns when it has taken its place.
func (t *term) standBy(ctx context.Context) error {
	decisions := eventlog.DecisionSubjects(t.Cell)
	fold := func(entry events.Entry) error {
		err := t.fold(ctx, entry)
		t.updateAccounts(0)
		return err
	}
	for {
		if _, err := t.Bus.Replay(ctx, decisions, t.committed, fold); err != nil {
			return err
		}
		// The bus has just answered, so a silence now is the leader's.
		if !t.leaderAnswers(ctx) {
			host, _ := os.Hostname()
			elected := []events.Event{control.SchedulerElected.New(t.meta(t.id), control.Election{Scheduler: t.id, Host: host, Pid: os.Getpid()})}
			sequence, err := t.Bus.Commit(ctx, t.Cell, t.committed, elected)
			if errors.Is(err, eventlog.ErrFenced) {
				continue
			}
			if err != nil {
				return err
			}
			return fold(events.Entry{Sequence: sequence, Events: elected})
		}
		slog.Info("standing by", "cell", t.Cell)
		t.Ready()
		group, watching := errgroup.WithContext(ctx)
		group.Go(func() error { return t.Bus.Follow(watching, decisions, t.committed, fold) })
		group.Go(func() error { return t.watchLeader(watching) })
		if err := group.Wait(); !errors.Is(err, errNoLeader) {
			return err
		}
	}
}

var errNoLeader = errors.New("the leader does not answer")

func (t *term) watchLeader(ctx context.Context) error {
	for missed := 0; missed < 2; missed++ {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pingInterval):
		}
		if t.leaderAnswers(ctx) {
			missed = -1
		}
	}
	return errNoLeader
}

func (t *term) leaderAnswers(ctx context.Context) bool {
	return t.Bus.PingScheduler(ctx, t.leader.Load().(string), pingTimeout)
}

// meta is for the events that the core has no part in.
func (t *term) meta(cause any) events.Meta {
	return events.Meta{ID: eventwire.DeriveID(t.Cell, cause), Source: control.SchedulerSource(t.Cell), Subject: t.Cell, Time: time.Now()}
}
