package scheduler

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/core"
)

const (
	// A node is silent after this many checks without a heartbeat. Counting checks, not time, keeps
	// a scheduler that was itself suspended from blaming its nodes.
	missesUntilSilent = 3
	checkInterval     = 2 * control.HeartbeatInterval
	// Decisions stop gathering at this size, so that a burst does not delay its first answers.
	gatherLimit = 64 * api.KiB
	// providePatience is how long the cell waits for a new team's streams, before they are left to the background.
	providePatience = 10 * time.Second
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
	// configured are the teams whose settings have changed since they were last provided for.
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

// input is run on the term's own goroutine.
type input func(context.Context) error

// runTerm returns nil when another scheduler has taken over.
func runTerm(ctx context.Context, config Config, checkpoints *eventlog.Checkpoints[checkpoint], accounts *accounts) error {
	t := &term{
		Config: config, id: rand.Text(), checkpoints: checkpoints, accounts: accounts, inputs: make(chan input, 64),
		teams: map[string]*team{}, misses: map[string]int{}, heard: map[string]time.Time{},
	}
	if err := t.rebuild(ctx); err != nil {
		return err
	}
	resign, err := t.Bus.AnswerPings(t.id)
	if err != nil {
		return err
	}
	defer resign()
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
	t.accounts.provide(ctx, t.wantAccounts(false))
	return nil
}

// fold takes in an entry that is in the log.
func (t *term) fold(ctx context.Context, entry events.Entry) error {
	if err := t.apply(entry.Events); err != nil {
		return err
	}
	t.stored(ctx, entry)
	return nil
}

func (t *term) stored(ctx context.Context, entry events.Entry) {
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

func (t *term) lead(ctx context.Context) error {
	slog.Info("leading", "cell", t.Cell)
	for name := range t.state.Nodes {
		t.heard[name] = t.state.Now
	}
	t.readers, ctx = errgroup.WithContext(ctx)
	t.listen(ctx)
	t.followCells(ctx)
	for name := range t.state.Directory.Teams {
		t.serveTeam(ctx, name)
	}
	t.readers.Go(func() error {
		return retry.Until(ctx, "copying facts to the teams", func() error { return t.accounts.relay.Run(ctx) })
	})
	t.readers.Go(func() error { return t.keepChecking(ctx) })
	t.Ready()
	t.readers.Go(func() error { return t.serve(ctx) })
	return t.readers.Wait()
}

func (t *term) send(ctx context.Context, next input) error {
	select {
	case t.inputs <- next:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t *term) listen(ctx context.Context) {
	after := t.state.Cursors.Observations
	t.readers.Go(func() error {
		return retry.Until(ctx, "reading observations", func() error {
			return t.Bus.Follow(ctx, eventlog.ObservationSubject(t.Cell, "*"), after, func(entry events.Entry) error {
				after = entry.Sequence
				return t.send(ctx, func(ctx context.Context) error { return t.observe(ctx, entry) })
			})
		})
	})
	t.readers.Go(func() error {
		return t.Bus.WatchHeartbeats(ctx, t.Cell, func(node api.Node) {
			_ = t.send(ctx, func(ctx context.Context) error {
				t.hear(node.Name)
				return t.decide(ctx, t.state.Presence(time.Now(), node.Name, time.Time{}, node.Pressure))
			})
		})
	})
}

func (t *term) hear(node string) { t.misses[node], t.heard[node] = 0, time.Now() }

func (t *term) serve(ctx context.Context) error {
	alarm := time.NewTimer(0)
	defer alarm.Stop()
	for {
		var err error
		select {
		case <-ctx.Done():
			return ctx.Err()
		case next := <-t.inputs:
			err = next(ctx)
		case <-alarm.C:
		}
		if err == nil {
			err = t.settle(ctx)
		}
		if err == nil && (len(t.inputs) == 0 || t.pendingSize > gatherLimit) {
			err = t.commit(ctx)
		}
		if err != nil {
			return err
		}
		if deadline := t.state.NextDeadline(time.Now()); !deadline.IsZero() {
			alarm.Reset(time.Until(deadline))
		}
	}
}

func (t *term) request(ctx context.Context, request control.Request) error {
	request.Fault = cmp.Or(t.teams[request.Team].throttle(request), request.Fault)
	span := beginDecision(&request)
	decisions := t.state.Request(time.Now(), request)
	endDecision(span, decisions)
	if err := t.decide(ctx, decisions); err != nil {
		return err
	}
	if t.read.Requests == nil {
		t.read.Requests = map[string]uint64{}
	}
	t.read.Requests[request.Team] = request.Sequence
	return nil
}

func (t *term) observe(ctx context.Context, entry events.Entry) error {
	for _, observation := range entry.Events {
		t.hear(control.NodeOf(observation))
		decisions, err := t.state.Observe(time.Now(), observation)
		if err != nil {
			slog.Error("skipping an observation that cannot be read", "sequence", entry.Sequence, "error", err)
		}
		if err := t.decide(ctx, decisions); err != nil {
			return err
		}
	}
	t.read.Observations = entry.Sequence
	return nil
}

// keepChecking ends the term of a leader that was deposed while it had nothing to commit. It holds a
// check only while the bus answers, since without the bus no node could be heard.
func (t *term) keepChecking(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(checkInterval):
		}
		asking, cancel := context.WithTimeout(ctx, checkInterval)
		leader, err := t.Bus.Leader(asking, t.Cell)
		if cancel(); err != nil {
			continue
		}
		if leader.Scheduler != t.id {
			return eventlog.ErrFenced
		}
		if err := t.send(ctx, t.check); err != nil {
			return err
		}
	}
}

// check notices silent nodes.
func (t *term) check(ctx context.Context) error {
	for _, name := range slices.Sorted(maps.Keys(t.state.Nodes)) {
		if t.misses[name]++; t.misses[name] > missesUntilSilent {
			if err := t.decide(ctx, t.state.Presence(time.Now(), name, t.heard[name], "")); err != nil {
				return err
			}
		}
	}
	t.releaseRequests()
	return nil
}

func (t *term) settle(ctx context.Context) error {
	for {
		decisions := t.state.Next(time.Now())
		if len(decisions) == 0 {
			return nil
		}
		if err := t.decide(ctx, decisions); err != nil {
			return err
		}
	}
}

// decide adds one decision to the pending entry, after committing the entry if both do not fit.
func (t *term) decide(ctx context.Context, decisions []events.Event) error {
	size := control.EncodedSize(decisions...)
	if t.pendingSize+size > control.MaxEntrySize {
		if err := t.commit(ctx); err != nil {
			return err
		}
	}
	t.sign(decisions)
	t.pending, t.pendingSize = append(t.pending, decisions...), t.pendingSize+size
	return t.apply(decisions)
}

func (t *term) commit(ctx context.Context) error {
	if len(t.pending) == 0 {
		return nil
	}
	// A team can be used as soon as the log says that it exists.
	if configured := t.configured; len(configured) > 0 {
		bounded, cancel := context.WithTimeout(ctx, providePatience)
		t.accounts.provide(bounded, t.wantAccounts(t.Cell == api.DefaultCell))
		cancel()
		for _, name := range configured {
			t.serveTeam(ctx, name)
		}
		t.followCells(ctx)
	}
	read := t.state.Read(time.Now(), t.read)
	t.sign(read)
	if err := t.apply(read); err != nil {
		return err
	}
	decisions := slices.Concat(t.pending, read)
	sequence, err := t.Bus.Commit(ctx, t.Cell, t.committed, decisions)
	if err != nil {
		return err
	}
	t.count(t.pending)
	t.pending, t.pendingSize, t.read = nil, 0, control.Cursors{}
	t.stored(ctx, events.Entry{Sequence: sequence, Events: decisions})
	return nil
}
