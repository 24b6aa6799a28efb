package events

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/internal/wire/natsbus"
)

// Consumer describes a durable reader of a stream.
type Consumer struct {
	Stream string
	// Name is the durable name. Processes that share it share the messages.
	Name     string
	Subjects []string
	// After skips the stream up to this sequence.
	After uint64
	// Workers is how many messages are handled at once. With the default, 1, all are in order.
	Workers int
	// Backoff has the pause before each further try, 1, 2 and 4 seconds by default.
	Backoff []time.Duration
	// AckWait is how soon the messages of a process that died come again, 10 seconds by default.
	AckWait time.Duration
}

// Entry is one message of a stream. In TeamStream it holds one fact.
type Entry struct {
	Sequence uint64
	// Cell is set only for Godel's own readers of the log. Consume leaves it empty.
	Cell   string
	Events []Event
}

// Headers that a dead letter has beside the original's body and content type.
const (
	DeadLetterError    = "Godel-Error"
	DeadLetterSequence = "Godel-Sequence"
)

// maxDeliveries bounds how often a message may take its reader down with it.
const maxDeliveries = 10

// Consume hands each message to handle, at least once, until ctx ends. A message that cannot be
// decoded, or on which handle keeps failing, moves to DeadLetterStream and stops holding up those
// behind it.
func (b *Bus) Consume(ctx context.Context, config Consumer, handle func(context.Context, Entry) error) error {
	config.Workers = max(config.Workers, 1)
	config.AckWait = cmp.Or(config.AckWait, 10*time.Second)
	if config.Backoff == nil {
		config.Backoff = []time.Duration{time.Second, 2 * time.Second, 4 * time.Second}
	}
	if err := b.conn().EnsureDeadLetters(ctx); err != nil {
		return err
	}
	inFlight := 32 * config.Workers
	consumer, err := natsbus.Retry(ctx, b.conn(), func(ctx context.Context) (jetstream.Consumer, error) {
		consumer, err := b.JetStream().Consumer(ctx, config.Stream, config.Name)
		if errors.Is(err, jetstream.ErrConsumerNotFound) {
			return b.JetStream().CreateConsumer(ctx, config.Stream, jetstream.ConsumerConfig{
				Durable: config.Name, FilterSubjects: config.Subjects, AckWait: config.AckWait, MaxAckPending: inFlight,
				DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: config.After + 1,
			})
		}
		if err != nil || slices.Equal(consumer.CachedInfo().Config.FilterSubjects, config.Subjects) {
			return consumer, err
		}
		changed := consumer.CachedInfo().Config
		changed.FilterSubject, changed.FilterSubjects = "", config.Subjects
		return b.JetStream().UpdateConsumer(ctx, config.Stream, changed)
	})
	if err != nil {
		return fmt.Errorf("set up the consumer %s: %w", config.Name, err)
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(inFlight), jetstream.PullHeartbeat(2*time.Second),
		jetstream.WithMessagesErrOnMissingHeartbeat(false))
	if err != nil {
		return err
	}
	run := &consumption{bus: b, config: config, handle: handle, held: map[uint64]jetstream.Msg{}}
	return run.dispatch(ctx, messages, inFlight)
}

type consumption struct {
	bus    *Bus
	config Consumer
	handle func(context.Context, Entry) error

	mutex sync.Mutex
	held  map[uint64]jetstream.Msg
}

type delivery struct {
	message jetstream.Msg
	entry   Entry
	// fault sends the message to the dead letters untried.
	fault error
}

func (c *consumption) dispatch(ctx context.Context, messages jetstream.MessagesContext, inFlight int) error {
	ctx, cancel := context.WithCancel(ctx)
	var workers sync.WaitGroup
	defer c.release(messages)
	defer workers.Wait()
	defer cancel()
	workers.Go(func() { c.keepAlive(ctx) })
	queues := make([]chan delivery, c.config.Workers)
	for index := range queues {
		queues[index] = make(chan delivery, inFlight)
		workers.Go(func() { c.work(ctx, queues[index]) })
	}
	for {
		message, err := messages.Next(jetstream.NextContext(ctx))
		if err != nil {
			return cmp.Or(ctx.Err(), err)
		}
		next, fresh := c.accept(message)
		if !fresh {
			continue
		}
		var key string
		if len(next.entry.Events) > 0 {
			key = next.entry.Events[0].Subject
		}
		select {
		case queues[crc32.ChecksumIEEE([]byte(key))%uint32(len(queues))] <- next:
		case <-ctx.Done():
		}
	}
}

func (c *consumption) accept(message jetstream.Msg) (next delivery, fresh bool) {
	meta, err := message.Metadata()
	if err != nil || meta.Sequence.Stream <= c.config.After {
		_ = message.Ack()
		return next, false
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if _, held := c.held[meta.Sequence.Stream]; held {
		return next, false
	}
	c.held[meta.Sequence.Stream] = message
	next = delivery{message: message, entry: Entry{Sequence: meta.Sequence.Stream}}
	next.entry.Events, next.fault = natsbus.DecodeStored(message.Headers(), message.Data())
	if meta.NumDelivered > maxDeliveries {
		next.fault = fmt.Errorf("delivered %d times and never settled", maxDeliveries)
	}
	return next, true
}

func (c *consumption) work(ctx context.Context, queue <-chan delivery) {
	for {
		select {
		case <-ctx.Done():
			return
		case next := <-queue:
			err := next.fault
			if err == nil {
				err = c.try(ctx, next.entry)
			}
			if err != nil && ctx.Err() != nil {
				return
			}
			// Without an ack the message comes again, which is right if its dead letter was refused.
			if err == nil || c.deadLetter(ctx, next, err) == nil {
				_ = next.message.Ack()
			}
			c.mutex.Lock()
			delete(c.held, next.entry.Sequence)
			c.mutex.Unlock()
		}
	}
}

// try retries in place, since a nak would let later messages with the same subject overtake.
func (c *consumption) try(ctx context.Context, entry Entry) error {
	err := c.handle(ctx, entry)
	for _, pause := range c.config.Backoff {
		if err == nil {
			break
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
		err = c.handle(ctx, entry)
	}
	return err
}

func (c *consumption) deadLetter(ctx context.Context, dead delivery, cause error) error {
	slog.Error("dead letter", "consumer", c.config.Name, "sequence", dead.entry.Sequence, "error", cause)
	header := nats.Header{
		"Content-Type":     dead.message.Headers().Values("Content-Type"),
		DeadLetterError:    {fmt.Sprintf("%.1000s", strings.Join(strings.Fields(cause.Error()), " "))},
		DeadLetterSequence: {strconv.FormatUint(dead.entry.Sequence, 10)},
	}
	letter := &nats.Msg{Subject: DeadLetterSubject(c.config.Name), Header: header, Data: dead.message.Data()}
	_, err := c.bus.conn().Publish(ctx, letter, jetstream.WithMsgID(eventwire.DeriveID(c.config.Stream, c.config.Name, dead.entry.Sequence)))
	return err
}

// keepAlive stops the server from redelivering what waits for, or is with, a slow handler.
func (c *consumption) keepAlive(ctx context.Context) {
	ticker := time.NewTicker(c.config.AckWait / 3)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			c.eachHeld(jetstream.Msg.InProgress)
		}
	}
}

// release hands back what was not handled, and sees the last acks out.
func (c *consumption) release(messages jetstream.MessagesContext) {
	// Otherwise the server would hand them straight back to this reader.
	messages.Stop()
	c.eachHeld(jetstream.Msg.Nak)
	_ = c.bus.conn().NATS().FlushTimeout(time.Second)
}

func (c *consumption) eachHeld(tell func(jetstream.Msg) error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, sequence := range slices.Sorted(maps.Keys(c.held)) {
		_ = tell(c.held[sequence])
	}
}
