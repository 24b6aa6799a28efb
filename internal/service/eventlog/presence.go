package eventlog

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Presence is what a process answers when it is asked for a service or a node that it runs.
type Presence struct {
	// Place says for people where the process is.
	Place string `json:"place"`
	// Failed says that an embedded server takes no writes, and OnReserve that its disk is nearly full.
	Failed    bool `json:"failed,omitempty"`
	OnReserve bool `json:"on_reserve,omitempty"`
	// Interval is how often the audit service seals.
	Interval api.Duration `json:"interval,omitempty"`
}

// ErrAbsent says that no process is connected that would answer.
var ErrAbsent = errors.New("no process answers")

// EmbeddedServer is the service that answers for an embedded NATS server.
const EmbeddedServer = "nats"

// ServiceSubject is where a service's replicas answer.
func ServiceSubject(service string) string { return "godel.query.presence.service." + service }

// NodeSubject is where a node's driver answers.
func NodeSubject(node string) string { return "godel.query.presence.node." + node }

// AnswerPresence answers AskPresence on each subject, from its return until stop is called.
func (b *Bus) AnswerPresence(answer func(subject string) Presence, subjects ...string) (stop func(), err error) {
	var subscriptions []*nats.Subscription
	stop = func() {
		for _, subscription := range subscriptions {
			_ = subscription.Unsubscribe()
		}
	}
	for _, subject := range subjects {
		subscription, err := b.conn.NATS().Subscribe(subject, func(call *nats.Msg) {
			if body, err := json.Marshal(answer(subject)); err == nil {
				_ = call.Respond(body)
			}
		})
		if err != nil {
			stop()
			return nil, err
		}
		subscriptions = append(subscriptions, subscription)
	}
	if err := b.conn.NATS().Flush(); err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}

// AskPresence returns the first answer. For a process that has exited it fails at once, with ErrAbsent,
// and for one that hangs after the timeout.
func (b *Bus) AskPresence(ctx context.Context, subject string, timeout time.Duration) (answer Presence, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reply, err := b.conn.NATS().RequestWithContext(ctx, subject, nil)
	if errors.Is(err, nats.ErrNoResponders) {
		return answer, ErrAbsent
	} else if err != nil {
		return answer, err
	}
	err = json.Unmarshal(reply.Data, &answer)
	return answer, err
}

// Backlog counts the requests in all teams' streams, and says when the oldest was stored. The scheduler
// removes a request within seconds of its answer.
func (b *Bus) Backlog(ctx context.Context) (count uint64, oldest time.Time, err error) {
	streams := b.JetStream().ListStreams(ctx, jetstream.WithStreamListSubject(events.RequestSubject("*", ">")))
	for stream := range streams.Info() {
		if state := stream.State; state.Msgs > 0 {
			if count += state.Msgs; oldest.IsZero() || state.FirstTime.Before(oldest) {
				oldest = state.FirstTime
			}
		}
	}
	return count, oldest, streams.Err()
}
