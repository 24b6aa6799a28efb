package eventlog

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/natsbus"
	"godel.dev/godel/pkg/events"
)

// StorePayload writes a request's long parts as an entry of their own, and returns its sequence.
func (b *Bus) StorePayload(ctx context.Context, cell string, meta events.Meta, payload control.Payload) (uint64, error) {
	return b.Append(ctx, payloadSubject(cell), control.RequestStored.New(meta, payload))
}

// Payload reads what StorePayload wrote for a team.
func (b *Bus) Payload(ctx context.Context, team string, entry uint64) (payload control.Payload, err error) {
	batch, err := b.entry(ctx, entry)
	if err == nil && len(batch) == 1 {
		payload, err = control.RequestStored.Data(batch[0])
	}
	if err != nil {
		return payload, fmt.Errorf("read the request in entry %d of the log: %w", entry, err)
	}
	if payload.Team != team {
		return control.Payload{}, fmt.Errorf("entry %d of the log is no request of team %s", entry, team)
	}
	return payload, nil
}

// entry reads one entry, from the archive if it has been trimmed.
func (b *Bus) entry(ctx context.Context, sequence uint64) (batch []events.Event, err error) {
	stream, err := b.conn.Stream(ctx, LogStream)
	if err != nil {
		return nil, err
	}
	message, err := natsbus.Retry(ctx, b.conn, func(ctx context.Context) (*jetstream.RawStreamMsg, error) { return stream.GetMsg(ctx, sequence) })
	if err == nil {
		return natsbus.DecodeStored(message.Header, message.Data)
	} else if !errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, err
	}
	_, err = b.Replay(ctx, LogSubjects, sequence-1, func(found events.Entry) error {
		if found.Sequence == sequence {
			batch = found.Events
		}
		return errStop
	})
	return batch, err
}
