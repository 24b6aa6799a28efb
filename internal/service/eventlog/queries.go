package eventlog

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	queryTimeout = 30 * time.Second
	queryWorkers = 4
	// hungReplica is when a query is sent once more, since another replica may then get it.
	hungReplica = 5 * time.Second
)

// serveQueries answers a few queries at once until ctx ends. Each query goes to one member of the
// queue group. It calls ready once queries reach this one.
func (b *Bus) serveQueries(ctx context.Context, subject, queue string, ready func(), answer func(*nats.Msg) error) error {
	questions := make(chan *nats.Msg, 1024)
	subscription, err := b.conn.NATS().ChanQueueSubscribe(subject, queue, questions)
	if err != nil {
		return fmt.Errorf("serve %s: %w", subject, err)
	}
	defer func() { _ = subscription.Unsubscribe() }()
	if err := b.conn.NATS().Flush(); err != nil {
		return fmt.Errorf("serve %s: %w", subject, err)
	}
	ready()
	var workers sync.WaitGroup
	for range queryWorkers {
		workers.Go(func() {
			for {
				select {
				case <-ctx.Done():
					return
				case question := <-questions:
					if err := answer(question); err != nil {
						slog.Warn("a query was not answered", "subject", subject, "error", err)
					}
				}
			}
		})
	}
	workers.Wait()
	return ctx.Err()
}
