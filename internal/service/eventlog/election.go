package eventlog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/events"
)

// Leader returns the cell's last election, which is zero if there was none.
func (b *Bus) Leader(ctx context.Context, cell string) (control.Election, error) {
	message, err := b.lastEntry(ctx, decisionSubject(cell, election))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		trim, err := b.Trimmed(ctx)
		return trim.Leaders[cell], err
	}
	if err != nil {
		return control.Election{}, err
	}
	var entry [1]events.Event
	if err := json.Unmarshal(message.Data, &entry); err != nil {
		return control.Election{}, fmt.Errorf("log entry %d: %w", message.Sequence, err)
	}
	return control.SchedulerElected.Data(entry[0])
}

func schedulerSubject(id string) string { return "godel.query.scheduler." + id }

// AnswerPings tells PingScheduler that this one is there, until stop is called.
func (b *Bus) AnswerPings(id string) (stop func(), err error) {
	subscription, err := b.conn.NATS().Subscribe(schedulerSubject(id), func(call *nats.Msg) { _ = call.Respond(nil) })
	return func() { _ = subscription.Unsubscribe() }, err
}

// PingScheduler reports whether that scheduler answers in time. For one that has exited, or whose
// connection has closed, NATS says at once that it does not.
func (b *Bus) PingScheduler(ctx context.Context, id string, timeout time.Duration) bool {
	if id == "" {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_, err := b.conn.NATS().RequestWithContext(ctx, schedulerSubject(id), nil)
	return err == nil
}
