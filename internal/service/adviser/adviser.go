// Package adviser is the loop of a service that watches the log and tells the schedulers what it finds due.
//
// Ordering: advice is worked out only from a fold that has caught up, and is repeated for as long as
// it holds. A scheduler acts on each once, so any number of replicas may run. Back-pressure: what does
// not fit one round waits for the next.
package adviser

import (
	"context"
	"crypto/rand"
	"maps"
	"time"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/events"
)

const (
	// Interval is the time between two rounds.
	Interval = 200 * time.Millisecond

	repeatAfter = 5 * time.Second
	busTimeout  = 5 * time.Second
	maxRound    = 200
)

// Advice is an observation for one cell's scheduler.
type Advice struct {
	Cell  string
	event events.Event
}

// For makes the advice that reports data to a cell.
func For[T any](cell string, kind events.Type[T], subject string, data T) Advice {
	return Advice{cell, kind.New(events.Meta{Subject: subject}, data)}
}

func (a Advice) key() string { return eventwire.DeriveID(a.Cell, a.event.Type, string(a.event.Data)) }

// Adviser calls Find on a fold's state, and publishes the results as observations of the node Name.
type Adviser[T any] struct {
	Bus  *eventlog.Bus
	Name string
	Fold *eventlog.Fold[T]
	Find func(state T, now time.Time) []Advice

	sent map[string]time.Time
}

// Run advises until ctx ends.
func (a *Adviser[T]) Run(ctx context.Context) error {
	a.sent = map[string]time.Time{}
	ticker := time.NewTicker(Interval)
	defer ticker.Stop()
	for {
		if err := retry.Until(ctx, "advising the scheduler", func() error { return a.round(ctx) }); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
	}
}

func (a *Adviser[T]) round(ctx context.Context) error {
	// Nearly always nothing is due, so look once before the round trip that catches up with the log.
	if len(a.unsent()) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, busTimeout)
	defer cancel()
	if err := a.Fold.CatchUp(ctx); err != nil {
		return err
	}
	for cell, due := range a.unsent() {
		now, batch := time.Now(), make([]events.Event, len(due))
		for index, advice := range due {
			batch[index] = advice.event
			batch[index].ID, batch[index].Source, batch[index].Time = rand.Text(), control.NodeSource(a.Name), now.UTC()
		}
		if _, err := a.Bus.Append(ctx, eventlog.ObservationSubject(cell, a.Name), batch...); err != nil {
			return err
		}
		for _, advice := range due {
			a.sent[advice.key()] = now
		}
	}
	return nil
}

// unsent returns, by cell, the advice that is due and was not just sent.
func (a *Adviser[T]) unsent() map[string][]Advice {
	now := time.Now()
	maps.DeleteFunc(a.sent, func(_ string, at time.Time) bool { return now.Sub(at) > repeatAfter })
	var found []Advice
	a.Fold.Read(func(state T) { found = a.Find(state, now) })
	due := map[string][]Advice{}
	for _, advice := range found {
		if _, sent := a.sent[advice.key()]; !sent && len(due[advice.Cell]) < maxRound {
			due[advice.Cell] = append(due[advice.Cell], advice)
		}
	}
	return due
}
