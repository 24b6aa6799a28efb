package natsbus

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"godel.dev/godel/internal/base/backoff"
)

// ElectionTimeout outlasts two elections of a stream's leader, which take up to 9 seconds each.
const ElectionTimeout = 20 * time.Second

// Retry makes a JetStream call that is safe to repeat. A cluster drops or refuses calls while it
// elects a leader, so there the call is repeated until one has had time to emerge.
func Retry[T any](ctx context.Context, c *Conn, call func(context.Context) (T, error)) (T, error) {
	for !c.clustered {
		// A single server loses calls only with the connection, as when it reopens its store.
		reconnects := c.conn.Stats().Reconnects
		if result, err := call(ctx); !IsTransient(err) || ctx.Err() != nil || c.conn.Stats().Reconnects == reconnects {
			return result, err
		}
	}
	deadline, limit := time.Now().Add(ElectionTimeout), time.Second
	for pause := backoff.New(time.Millisecond, 250*time.Millisecond); ; {
		attempt, cancel := context.WithTimeout(ctx, limit)
		result, err := call(attempt)
		if attempt.Err() != nil {
			limit += limit / 2
		}
		if cancel(); !IsTransient(err) || time.Now().After(deadline) {
			return result, err
		}
		if err := pause.Wait(ctx); err != nil {
			return result, err
		}
	}
}

// transientCodes are JetStream's answers while it has no leader, lacks peers, or has yet to settle an
// earlier write with the same id or fence.
var transientCodes = []jetstream.ErrorCode{10004, 10005, 10008, 10009, 10118, 10119, 10158, 10164}

// IsTransient reports whether an error may be gone once the cluster has a leader.
func IsTransient(err error) bool {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		// A lack of room shares its code with a lack of peers.
		return slices.Contains(transientCodes, refusal.ErrorCode) && !strings.Contains(refusal.Description, "insufficient")
	}
	return slices.ContainsFunc([]error{
		context.DeadlineExceeded, nats.ErrTimeout, nats.ErrNoResponders, nats.ErrDisconnected, jetstream.ErrNoStreamResponse,
	}, func(transient error) bool { return errors.Is(err, transient) })
}

// watchServer moves the connection on from a server that hangs, or that the rest of the cluster no
// longer reaches. Neither closes its connections.
func (c *Conn) watchServer(ctx context.Context) {
	const interval, probesEvery, probesUntilCutOff = time.Second, 4, 3
	for round, unanswered := 0, 0; ; round++ {
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
		if !c.conn.IsConnected() {
			continue
		}
		probe, cancel := context.WithTimeout(ctx, 2*interval)
		hangs := errors.Is(c.conn.FlushWithContext(probe), context.DeadlineExceeded)
		if !hangs && (round%probesEvery == 0 || unanswered > 0) {
			// Only the leader of the whole cluster answers this.
			if _, err := c.js.AccountInfo(probe); err == nil {
				unanswered = 0
			} else {
				unanswered++
			}
		}
		if cancel(); ctx.Err() == nil && (hangs || unanswered > probesUntilCutOff) {
			slog.Warn("a NATS server does not answer; trying another", "server", c.conn.ConnectedServerName())
			unanswered = 0
			_ = c.conn.ForceReconnect()
		}
	}
}
