package eventlog

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/natsbus"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// SendHeartbeat publishes a node's heartbeat.
func (b *Bus) SendHeartbeat(cell string, heartbeat events.Event) error {
	message, err := natsbus.Structured(HeartbeatSubject(cell), heartbeat)
	if err != nil {
		return err
	}
	return b.conn.NATS().PublishMsg(message)
}

// WatchHeartbeats calls handle with each heartbeat of a cell until ctx ends.
func (b *Bus) WatchHeartbeats(ctx context.Context, cell string, handle func(api.Node)) error {
	subscription, err := b.conn.NATS().Subscribe(HeartbeatSubject(cell), func(message *nats.Msg) {
		if event, err := events.Decode(message.Header, message.Data); err == nil {
			if node, err := control.Heartbeat.Data(event); err == nil {
				handle(node)
			}
		}
	})
	if err != nil {
		return err
	}
	<-ctx.Done()
	return errors.Join(ctx.Err(), subscription.Unsubscribe())
}
