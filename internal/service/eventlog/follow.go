package eventlog

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"godel.dev/godel/internal/wire/natsbus"
)

const (
	pullBatch = 128
	// pullBytes bounds what a reader holds. A message that does not fit is pulled alone.
	pullBytes     = 1 << 20
	pullExpiry    = 30 * time.Second
	pullHeartbeat = time.Second
)

var (
	// errStop ends a read that has all that it wants.
	errStop = errors.New("stop reading")
	// errBroken is a consumer that is gone, or from which a message went missing.
	errBroken = errors.New("the consumer is broken")
)

// follower reads a stream in order, each message once, through consumers that it replaces at the first
// doubt. The client library's ordered consumer would not notice the loss of the newest message, and
// waits 10 seconds at a time, deaf to its context, for a server that has died.
type follower struct {
	bus      *Bus
	stream   string
	subjects []string
	after    uint64
	handle   func(*nats.Msg, *nats.MsgMetadata) error
}

// follow returns when ctx ends, handle fails, or no consumer can be made.
func (b *Bus) follow(ctx context.Context, stream string, subjects []string, after uint64, handle func(*nats.Msg, *nats.MsgMetadata) error) error {
	f := &follower{bus: b, stream: stream, subjects: subjects, after: after, handle: handle}
	for {
		switch err := f.consume(ctx); {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, errStop):
			return nil
		case !errors.Is(err, errBroken):
			return err
		}
		select {
		case <-ctx.Done():
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (f *follower) consume(ctx context.Context) error {
	conn := f.bus.conn.NATS()
	reconnects := conn.StatusChanged(nats.CONNECTED, nats.CLOSED)
	defer conn.RemoveStatusListener(reconnects)
	consumer, err := natsbus.Retry(ctx, f.bus.conn, func(ctx context.Context) (jetstream.Consumer, error) {
		// Under a new name each attempt may land on another server.
		return f.bus.JetStream().CreateConsumer(ctx, f.stream, jetstream.ConsumerConfig{
			Name: rand.Text(), FilterSubjects: f.subjects, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: f.after + 1,
			AckPolicy: jetstream.AckNonePolicy, Replicas: 1, MemoryStorage: true,
			// Streams allow only so many consumers, so those of a crashed reader must not linger.
			InactiveThreshold: pullExpiry,
		})
	})
	if err != nil {
		return fmt.Errorf("read %s: %w", f.stream, err)
	}
	name := f.stream + "." + consumer.CachedInfo().Name
	defer func() { _ = conn.PublishRequest("$JS.API.CONSUMER.DELETE."+name, conn.NewInbox(), nil) }()
	if err := f.readTrimmed(ctx); err != nil {
		return err
	}
	// There is room for a batch with its heartbeats.
	messages := make(chan *nats.Msg, 2*pullBatch)
	inbox, err := conn.ChanSubscribe(conn.NewInbox(), messages)
	if err != nil {
		return fmt.Errorf("read %s: %w", f.stream, err)
	}
	defer func() { _ = inbox.Unsubscribe() }()

	silence := time.NewTimer(time.Hour)
	defer silence.Stop()
	var owed, room int
	var alone bool
	for delivered := uint64(0); ctx.Err() == nil; {
		if owed == 0 || room == 0 {
			if owed, room = pullBatch, pullBytes; alone {
				owed, room, alone = 1, math.MaxInt32, false
			}
			pull := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d,"idle_heartbeat":%d}`, owed, room, pullExpiry, pullHeartbeat)
			if conn.PublishRequest("$JS.API.CONSUMER.MSG.NEXT."+name, inbox.Subject, pull) != nil {
				return errBroken
			}
		}
		silence.Reset(5 * pullHeartbeat / 2)
		var message *nats.Msg
		select {
		case <-ctx.Done():
			continue
		case <-reconnects:
			return errBroken
		case <-silence.C:
			return errBroken
		case message = <-messages:
		}
		meta, err := message.Metadata()
		if err != nil {
			// What a stream holds can have any headers, but it has metadata too.
			last, _ := strconv.ParseUint(message.Header.Get("Nats-Last-Consumer"), 10, 64)
			switch status, description := message.Header.Get("Status"), message.Header.Get("Description"); {
			case status == "408":
				owed = 0
			case description == "Message Size Exceeds MaxBytes":
				owed, alone = 0, true
			case description == "Batch Completed":
			case status != "100" || last > delivered:
				return errBroken
			}
			continue
		}
		if meta.Sequence.Consumer <= delivered {
			continue
		}
		if delivered++; meta.Sequence.Consumer != delivered {
			return errBroken
		}
		// A server that is behind the others starts at its own end.
		if owed, room = owed-1, room-message.Size(); meta.Sequence.Stream > f.after {
			if err := f.handle(message, meta); err != nil {
				return err
			}
			f.after = meta.Sequence.Stream
		}
	}
	return ctx.Err()
}
