package node

import (
	"context"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/service/spool"
	"godel.dev/godel/pkg/events"
)

// journal is how a node says what happens on it.
type journal interface {
	// observe returns once the scheduler can read the observation. It fails only if ctx ends.
	observe(ctx context.Context, observation events.Event) error
	// addFact returns at once. A fact changes no state, so it may reach the log a little later.
	addFact(fact events.Event)
}

// logJournal writes to the event log.
type logJournal struct {
	bus     *eventlog.Bus
	subject string
	facts   *spool.Spool
}

func (j *logJournal) observe(ctx context.Context, observation events.Event) error {
	return retry.Until(ctx, "reporting to the scheduler", func() error {
		_, err := j.bus.Append(ctx, j.subject, observation)
		return err
	})
}

func (j *logJournal) addFact(fact events.Event) { j.facts.Add(fact) }
