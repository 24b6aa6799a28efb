package eventlog

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/internal/wire/natsbus"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Append stores events in the log as one entry and returns its sequence. A repeat within two
// minutes, known by the events' ids, is stored once.
func (b *Bus) Append(ctx context.Context, subject string, batch ...events.Event) (uint64, error) {
	body, err := api.Marshal(batch)
	if err != nil {
		return 0, err
	}
	return b.append(ctx, subject, body, jetstream.WithMsgID(eventwire.DeriveID(batch[0].ID, batch[len(batch)-1].ID)))
}

// ErrFenced is Commit's error when another scheduler has committed since.
var ErrFenced = errors.New("another scheduler has written to the cell's log")

// Commit stores a scheduler's decisions as one entry, provided that previous is still the
// sequence of the cell's last one. After any error but ErrFenced the entry may have been stored all
// the same, or may yet be.
func (b *Bus) Commit(ctx context.Context, cell string, previous uint64, decisions []events.Event) (uint64, error) {
	readers, err := readersOf(decisions)
	if err != nil {
		return 0, err
	}
	body, err := api.Marshal(decisions)
	if err != nil {
		return 0, err
	}
	sequence, err := b.append(ctx, decisionSubject(cell, readers), body, jetstream.WithExpectLastSequenceForSubject(previous, DecisionSubjects(cell)))
	if isFenced(err) && previous != 0 {
		// The stream has no decision of a cell whose last one was trimmed.
		if trim, trimErr := b.Trimmed(ctx); trimErr == nil && trim.last(DecisionSubjects(cell)) == previous {
			sequence, err = b.append(ctx, decisionSubject(cell, readers), body, jetstream.WithExpectLastSequenceForSubject(0, DecisionSubjects(cell)))
		}
	}
	if !isFenced(err) {
		return sequence, err
	}
	// What moved the fence may be this very entry, whose acknowledgement was lost.
	next, err := natsbus.Retry(ctx, b.conn, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		stream, err := b.JetStream().Stream(ctx, LogStream)
		if err != nil {
			return nil, err
		}
		return stream.GetMsg(ctx, previous+1, jetstream.WithGetMsgSubject(DecisionSubjects(cell)))
	})
	if err != nil {
		return 0, fmt.Errorf("read what follows entry %d of the log: %w", previous, err)
	}
	if !bytes.Equal(next.Data, body) {
		return 0, ErrFenced
	}
	return next.Sequence, nil
}

// readersOf is the last part of an entry's subject.
func readersOf(decisions []events.Event) (string, error) {
	if slices.ContainsFunc(decisions, control.IsShared) {
		return everyCell, nil
	}
	commanded := noNode
	for _, event := range decisions {
		if event.Type == control.SchedulerElected.Name {
			return election, nil
		}
		if eventwire.KindOf(event.Type) != eventwire.KindCommand {
			continue
		}
		var command struct{ Node string }
		if err := eventwire.Unmarshal(event.Data, &command); err != nil {
			return "", err
		}
		if commanded != noNode && commanded != command.Node {
			return severalNodes, nil
		}
		commanded = command.Node
	}
	return commanded, nil
}

func (b *Bus) append(ctx context.Context, subject string, body []byte, once jetstream.PublishOpt) (uint64, error) {
	header := nats.Header{"Content-Type": {natsbus.BatchContentType}, natsbus.FormatKey: {natsbus.FormatVersion}}
	ack, err := b.conn.Publish(ctx, &nats.Msg{Subject: subject, Header: header, Data: body}, once)
	if err != nil {
		return 0, fmt.Errorf("write to the log: %w", err)
	}
	return ack.Sequence, nil
}

// LastSequence is the sequence of the newest log entry that matches the subject, or 0.
func (b *Bus) LastSequence(ctx context.Context, subject string) (uint64, error) {
	message, err := b.lastEntry(ctx, subject)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		trim, err := b.Trimmed(ctx)
		return trim.last(subject), err
	}
	if err != nil {
		return 0, err
	}
	return message.Sequence, nil
}

func (b *Bus) lastEntry(ctx context.Context, subject string) (*jetstream.RawStreamMsg, error) {
	stream := b.log.Load()
	if stream == nil {
		found, err := b.conn.Stream(ctx, LogStream)
		if err != nil {
			return nil, err
		}
		stream = &found
		b.log.Store(stream)
	}
	return b.conn.LastMessage(ctx, *stream, subject)
}

// FollowCommands is Follow for the entries that may hold a command for the node.
func (b *Bus) FollowCommands(ctx context.Context, cell, node string, after uint64, handle func(events.Entry) error) error {
	return b.follow(ctx, LogStream, CommandSubjects(cell, node), after, asEntries(handle))
}

// Follow calls handle with each log entry that matches the subject and comes after the given
// sequence, until ctx ends or handle fails. Entries that were trimmed come from the audit service.
func (b *Bus) Follow(ctx context.Context, subject string, after uint64, handle func(events.Entry) error) error {
	if err := b.scanOnce(ctx, after); err != nil {
		return err
	}
	return b.follow(ctx, LogStream, []string{subject}, after, asEntries(handle))
}

// Replay is Follow that returns at the end of the log as it is now. It returns the sequence of the
// last entry that matches.
func (b *Bus) Replay(ctx context.Context, subject string, after uint64, handle func(events.Entry) error) (uint64, error) {
	if err := b.scanOnce(ctx, after); err != nil {
		return 0, err
	}
	last, err := b.LastSequence(ctx, subject)
	if err != nil || last <= after {
		return last, err
	}
	return last, b.Follow(ctx, subject, after, func(entry events.Entry) error {
		if err := handle(entry); err != nil || entry.Sequence < last {
			return err
		}
		return errStop
	})
}

// SequenceBefore is the sequence after which the log holds what was written from the given time on.
func (b *Bus) SequenceBefore(ctx context.Context, since time.Time) (uint64, error) {
	// The server finds the place when it makes a consumer.
	consumer, err := natsbus.Retry(ctx, b.conn, func(ctx context.Context) (jetstream.Consumer, error) {
		return b.JetStream().CreateConsumer(ctx, LogStream, jetstream.ConsumerConfig{
			DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: &since,
			AckPolicy: jetstream.AckNonePolicy, Replicas: 1, MemoryStorage: true, InactiveThreshold: time.Second,
		})
	})
	if err != nil {
		return 0, err
	}
	trim, err := b.Trimmed(ctx)
	if err != nil || trim.Through == 0 || since.After(trim.Until) {
		return consumer.CachedInfo().Delivered.Stream, err
	}
	answer, err := b.askArchive(ctx, archiveQuestion{Segment: trim.Segment, Since: since})
	return answer.Through, err
}

func asEntries(handle func(events.Entry) error) func(*nats.Msg, *nats.MsgMetadata) error {
	return func(message *nats.Msg, meta *nats.MsgMetadata) error {
		batch, err := natsbus.DecodeStored(message.Header, message.Data)
		if err != nil {
			return fmt.Errorf("log entry %d: %w", meta.Sequence.Stream, err)
		}
		return handle(events.Entry{Sequence: meta.Sequence.Stream, Cell: cellOf(message.Subject), Events: batch})
	}
}

// Barrier returns once the log has taken a write. A server that is cut off from its cluster goes on
// answering reads for some seconds, so a reader that must not miss anything calls this first.
func (b *Bus) Barrier(ctx context.Context) error {
	if !b.conn.IsClustered() {
		return nil
	}
	_, err := b.append(ctx, NodeFactSubject(api.DefaultCell, noNode), []byte("[]"), jetstream.WithMsgID(nats.NewInbox()))
	return err
}
