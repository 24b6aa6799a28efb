package eventlog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"godel.dev/godel/internal/wire/natsbus"
	"godel.dev/godel/pkg/api"
)

// ReplayRecords is Replay of the whole log, with each entry as it is stored.
func (b *Bus) ReplayRecords(ctx context.Context, after uint64, handle func(api.LogRecord) error) error {
	last, err := b.LastSequence(ctx, LogSubjects)
	if err != nil || last <= after {
		return err
	}
	return b.follow(ctx, LogStream, []string{LogSubjects}, after, func(message *nats.Msg, meta *nats.MsgMetadata) error {
		record := api.LogRecord{Sequence: meta.Sequence.Stream, Time: meta.Timestamp.UTC(), Subject: message.Subject, Format: message.Header.Get(natsbus.FormatKey)}
		if message.Header.Get("Content-Type") == natsbus.BatchContentType && json.Valid(message.Data) {
			record.Events = message.Data
		} else {
			record.Raw = message.Data
		}
		if err := handle(record); err != nil || record.Sequence < last {
			return err
		}
		return errStop
	})
}

func messageOf(record api.LogRecord) (*nats.Msg, *nats.MsgMetadata) {
	message := &nats.Msg{Subject: record.Subject, Header: nats.Header{natsbus.FormatKey: {record.Format}}, Data: record.Raw}
	if record.Events != nil {
		message.Header.Set("Content-Type", natsbus.BatchContentType)
		message.Data = record.Events
	}
	return message, &nats.MsgMetadata{Sequence: nats.SequencePair{Stream: record.Sequence}, Timestamp: record.Time}
}

// StoredAt is when the stream stored an entry, or zero if it has none with that sequence.
func (b *Bus) StoredAt(ctx context.Context, sequence uint64) (time.Time, error) {
	stream, err := b.conn.Stream(ctx, LogStream)
	if err != nil {
		return time.Time{}, err
	}
	message, err := natsbus.Retry(ctx, b.conn, func(ctx context.Context) (*jetstream.RawStreamMsg, error) { return stream.GetMsg(ctx, sequence) })
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return time.Time{}, nil
	} else if err != nil {
		return time.Time{}, fmt.Errorf("read entry %d of the log: %w", sequence, err)
	}
	return message.Time, nil
}
