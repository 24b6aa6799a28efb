package scheduler

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"maps"
	"slices"
	"time"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

const (
	// A node is silent after this many checks without a heartbeat. Counting checks, not time, keeps
	// a scheduler that was itself suspended from blaming its nodes.
	missesUntilSilent = 3
	checkInterval     = 2 * control.HeartbeatInterval
)

// input is what a reader hands to the leader's one goroutine. It has one of the types below.
type input any

type (
	requestInput struct {
		request  control.Request
		received time.Time
	}
	observationInput events.Entry
	heartbeatInput   api.Node
	// configInput is an entry with configuration, from any cell.
	configInput events.Entry
	checkInput  struct{}
)

func (t *term) send(ctx context.Context, next input) error {
	select {
	case t.inputs <- next:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t *term) handle(ctx context.Context, next input) error {
	switch next := next.(type) {
	case requestInput:
		return t.handleRequest(ctx, next.request, next.received)
	case observationInput:
		return t.handleObservations(ctx, events.Entry(next))
	case heartbeatInput:
		t.markHeard(next.Name)
		return t.record(ctx, t.state.Presence(time.Now(), next.Name, time.Time{}, next.Pressure))
	case configInput:
		return t.copyEntry(ctx, events.Entry(next))
	case checkInput:
		t.releaseRequests()
		return t.findSilentNodes(ctx)
	}
	return nil
}

func (t *term) handleRequest(ctx context.Context, request control.Request, received time.Time) error {
	if err := t.copyUntil(ctx, request, received); err != nil {
		return err
	}
	throttled := t.teams[request.Team].throttle(request)
	request.Fault = cmp.Or(throttled, request.Fault)
	span := beginDecision(&request)
	decisions, err := t.decide(ctx, request)
	if endDecision(span, decisions); err != nil {
		return err
	}
	if err := t.record(ctx, decisions); err != nil {
		return err
	}
	if t.read.Requests == nil {
		t.read.Requests = map[string]uint64{}
	}
	t.read.Requests[request.Team] = request.Sequence
	return nil
}

// decide stores a request's long parts only once it is known to be admitted, and then decides again with their place.
func (t *term) decide(ctx context.Context, request control.Request) (decisions []events.Event, err error) {
	intake := &control.Intake{Seal: func(name, value string) string { return t.Sealer.Seal(request.Team, name, value) }}
	request.Intake, intake.Payload.Team = intake, request.Team
	decisions = t.state.Request(time.Now(), request)
	if !intake.HasPayload() || decisions[0].Type == events.RequestRejected.Name {
		return decisions, nil
	}
	if intake.Entry, err = t.Bus.StorePayload(ctx, t.Cell, t.meta(rand.Text()), intake.Payload); err != nil {
		return decisions, err
	}
	return t.state.Request(time.Now(), request), nil
}

func (t *term) handleObservations(ctx context.Context, entry events.Entry) error {
	for _, observation := range entry.Events {
		t.markHeard(control.NodeOf(observation))
		decisions, err := t.state.Observe(time.Now(), observation)
		if err != nil {
			slog.Error("skipping an observation that cannot be read", "sequence", entry.Sequence, "error", err)
		}
		if err := t.record(ctx, decisions); err != nil {
			return err
		}
	}
	t.read.Observations = entry.Sequence
	return nil
}

func (t *term) markHeard(node string) { t.misses[node], t.heard[node] = 0, time.Now() }

func (t *term) findSilentNodes(ctx context.Context) error {
	for _, name := range slices.Sorted(maps.Keys(t.state.Nodes)) {
		if t.misses[name]++; t.misses[name] > missesUntilSilent {
			if err := t.record(ctx, t.state.Presence(time.Now(), name, t.heard[name], "")); err != nil {
				return err
			}
		}
	}
	return nil
}

// followNodes begins to read observations and heartbeats.
func (t *term) followNodes(ctx context.Context) {
	after := t.state.Cursors.Observations
	t.readers.Go(func() error {
		return retry.Until(ctx, "reading observations", func() error {
			return t.Bus.Follow(ctx, eventlog.ObservationSubject(t.Cell, "*"), after, func(entry events.Entry) error {
				after = entry.Sequence
				return t.send(ctx, observationInput(entry))
			})
		})
	})
	t.readers.Go(func() error {
		return t.Bus.WatchHeartbeats(ctx, t.Cell, func(node api.Node) { _ = t.send(ctx, heartbeatInput(node)) })
	})
}

// sendChecks ends the term of a leader that was deposed while it had nothing to commit. It sends a
// check only while the bus answers, since without the bus no node could be heard.
func (t *term) sendChecks(ctx context.Context) error {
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
		if err := t.send(ctx, checkInput{}); err != nil {
			return err
		}
	}
}
