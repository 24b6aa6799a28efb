package scheduler

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/core"
)

// term is a time on standby and then one unbroken run of commits, on state that was rebuilt from the log.
type term struct {
	Config
	id          string
	checkpoints *eventlog.Checkpoints[checkpoint]
	state       *core.State
	// committed is the log sequence of the last decision: the fence for the next.
	committed uint64
	// pending are applied to state but not yet in the log; read has their inputs.
	pending     []events.Event
	pendingSize api.Size
	read        control.Cursors

	// leader is the id in the last election.
	leader   atomic.Value
	accounts *accounts
	// configured are the teams whose settings have changed since accounts was last told.
	configured []string
	cells      cells
	// readers feed inputs, which serve empties.
	readers *errgroup.Group
	inputs  chan input
	teams   map[string]*team
	// misses counts the checks since each node was heard.
	misses map[string]int
	heard  map[string]time.Time
}

// runTerm returns nil when another scheduler has taken over.
func runTerm(ctx context.Context, config Config, checkpoints *eventlog.Checkpoints[checkpoint], accounts *accounts) error {
	t := &term{
		Config: config, id: rand.Text(), checkpoints: checkpoints, accounts: accounts, inputs: make(chan input, 16),
		teams: map[string]*team{}, misses: map[string]int{}, heard: map[string]time.Time{},
	}
	if err := t.rebuild(ctx); err != nil {
		return err
	}
	stopAnswering, err := t.Bus.AnswerPings(t.id)
	if err != nil {
		return err
	}
	defer stopAnswering()
	if err := t.standBy(ctx); err != nil {
		return err
	}
	if err := t.lead(ctx); !errors.Is(err, eventlog.ErrFenced) {
		return err
	}
	slog.Warn("another scheduler has taken over", "cell", t.Cell)
	return nil
}

func (t *term) rebuild(ctx context.Context) error {
	stored, after, err := t.checkpoints.Load(ctx)
	if err != nil {
		return err
	}
	t.state, t.committed, t.cells.copied = core.Restore(stored.State), after, stored.Copied
	leader, err := t.Bus.Leader(ctx, t.Cell)
	if err != nil {
		return err
	}
	if _, err := t.Bus.Replay(ctx, eventlog.DecisionSubjects(t.Cell), after, func(entry events.Entry) error { return t.fold(ctx, entry) }); err != nil {
		return err
	}
	t.leader.CompareAndSwap(nil, leader.Scheduler)
	t.configured = slices.Collect(maps.Keys(t.state.Directory.Teams))
	// Once the scheduler is ready, so are the accounts that it has found in the log.
	return t.accounts.await(ctx, t.updateAccounts(0))
}

// fold takes in an entry that is in the log.
func (t *term) fold(ctx context.Context, entry events.Entry) error {
	if err := t.apply(entry.Events); err != nil {
		return err
	}
	t.markCommitted(ctx, entry)
	return nil
}

func (t *term) markCommitted(ctx context.Context, entry events.Entry) {
	t.committed = entry.Sequence
	t.checkpoints.Folded(ctx, checkpoint{t.state, t.cells.copied}, entry.Sequence, entry.Events...)
}

func (t *term) apply(decisions []events.Event) error {
	for _, event := range decisions {
		err := t.state.Apply(event)
		switch event.Type {
		case events.TeamConfigured.Name:
			t.configured = append(t.configured, event.Team)
		case control.SchedulerElected.Name:
			err = control.SchedulerElected.With(event, func(election control.Election) { t.leader.Store(election.Scheduler) })
		case control.ConfigCopied.Name:
			err = t.applyCopy(event)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
