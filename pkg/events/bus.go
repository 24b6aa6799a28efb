package events

import (
	"context"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"godel.dev/godel/internal/wire/natsbus"
)

// Bus is a connection to a team's NATS account. It is safe for concurrent use.
type Bus natsbus.Conn

func (b *Bus) conn() *natsbus.Conn { return (*natsbus.Conn)(b) }

// Connect opens a Bus that reconnects for as long as it is open. `godel env` prints a team's URL.
func Connect(natsURL string, options ...nats.Option) (*Bus, error) {
	conn, err := natsbus.Connect(natsURL, options...)
	return (*Bus)(conn), err
}

// Close ends the connection.
func (b *Bus) Close() { b.conn().Close() }

// JetStream gives direct access to the account's streams.
func (b *Bus) JetStream() jetstream.JetStream { return b.conn().JetStream() }

// PublishRequest returns once a team's request is stored. It acts as the team's service member.
func (b *Bus) PublishRequest(ctx context.Context, team string, request Event) error {
	message, err := natsbus.Structured(RequestSubject(team, ShortName(request.Type)), request)
	if err != nil {
		return err
	}
	return b.conn().PublishRequest(ctx, message)
}
