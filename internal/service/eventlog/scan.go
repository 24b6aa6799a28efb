package eventlog

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"godel.dev/godel/internal/wire/natsbus"
)

// Scanner keeps the readers of one process from passing over a damaged entry. A reader of some subjects
// cannot tell that one is missing, so what it is about to read is scanned first, once for all of them.
type Scanner struct {
	// Found is told of the damage, as well as the reader.
	Found func(error)

	mutex sync.Mutex
	// sound has the sequence after which the log was scanned, by the id of the server. One that restarts
	// reads its files anew, and has another id.
	sound map[string]uint64
}

// SetScanner makes Follow and Replay fail with ErrDamaged, before they hand on anything, if an entry
// that they should read is missing. Call it before any other method.
func (b *Bus) SetScanner(scanner *Scanner) { b.scanner = scanner }

func (b *Bus) scanOnce(ctx context.Context, after uint64) error {
	s, server := b.scanner, b.conn.NATS().ConnectedServerId()
	if s == nil {
		return nil
	}
	through := s.soundAfter(server, math.MaxUint64)
	if after >= through {
		return nil
	}
	_, _, err := b.scan(ctx, after, through)
	if errors.Is(err, ErrDamaged) {
		s.Found(err)
	} else if err == nil {
		s.soundAfter(server, after)
	}
	return err
}

// soundAfter notes that the log is sound after a sequence, and returns the lowest of those.
func (s *Scanner) soundAfter(server string, sequence uint64) uint64 {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.sound == nil {
		s.sound = map[string]uint64{}
	}
	if known, scanned := s.sound[server]; !scanned || sequence < known {
		s.sound[server] = sequence
	}
	return s.sound[server]
}

// Scan has NATS read, and so check, each entry after a sequence that has not been trimmed. It returns
// the last sequence before the first that is missing, or else the log's last.
func (b *Bus) Scan(ctx context.Context, after uint64) (sound uint64, err error) {
	sound, _, err = b.scan(ctx, after, math.MaxUint64)
	return sound, err
}

// ScanLastFile scans the entries that may share a file with the next one. When NATS finds damage it
// cuts that file off there, so entries that were added behind it would be lost before they are sealed.
func (b *Bus) ScanLastFile(ctx context.Context) error {
	const fileSize = 8 << 20
	state, err := b.state(ctx)
	for through, count, scanned := state.LastSeq, uint64(32), 0; err == nil && through >= max(state.FirstSeq, 1) && scanned < fileSize; count *= 2 {
		var size int
		after := through - min(count, through)
		_, size, err = b.scan(ctx, after, through)
		through, scanned = after, scanned+size
	}
	return err
}

// scan also returns the size of what it has read.
func (b *Bus) scan(ctx context.Context, after, through uint64) (sound uint64, size int, err error) {
	end, err := b.End(ctx)
	through = min(through, end.Sequence)
	for sound = after; err == nil && sound < through; sound++ {
		if sound, err = b.readRun(ctx, sound, through, &size); err != nil || sound >= through {
			break
		}
		// A run also ends where a trim does, or where its consumer was lost.
		var stored time.Time
		var trim Trim
		if stored, err = b.StoredAt(ctx, sound+1); err == nil {
			trim, err = b.Trimmed(ctx)
		}
		if err != nil {
			break
		}
		if trim.Through > sound {
			sound = trim.Through - 1
		} else if stored.IsZero() {
			return sound, size, fmt.Errorf("%w: entry %d cannot be read", ErrDamaged, sound+1)
		}
	}
	return sound, size, err
}

// readRun reads headers for as long as each entry follows the one before, and returns the last of those.
// It adds their sizes to size.
func (b *Bus) readRun(ctx context.Context, after, through uint64, size *int) (uint64, error) {
	const batchSize = 2048
	consumer, err := natsbus.Retry(ctx, b.conn, func(ctx context.Context) (jetstream.Consumer, error) {
		return b.JetStream().CreateConsumer(ctx, LogStream, jetstream.ConsumerConfig{
			Name: rand.Text(), DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: after + 1, HeadersOnly: true,
			AckPolicy: jetstream.AckNonePolicy, Replicas: 1, MemoryStorage: true, InactiveThreshold: pullExpiry,
		})
	})
	if err != nil {
		return after, fmt.Errorf("read %s: %w", LogStream, err)
	}
	conn, name := b.conn.NATS(), LogStream+"."+consumer.CachedInfo().Name
	defer func() { _ = conn.PublishRequest("$JS.API.CONSUMER.DELETE."+name, conn.NewInbox(), nil) }()
	for after < through && ctx.Err() == nil {
		batch, err := consumer.FetchNoWait(int(min(batchSize, through-after)))
		if err != nil {
			return after, fmt.Errorf("read %s: %w", LogStream, err)
		}
		before, broken := after, false
		for message := range batch.Messages() {
			if meta, err := message.Metadata(); err != nil || meta.Sequence.Stream != after+1 {
				broken = true
			} else if !broken {
				body, _ := strconv.Atoi(message.Headers().Get(nats.MsgSize))
				after, *size = after+1, *size+body
			}
		}
		if broken || after == before {
			break
		}
	}
	return after, ctx.Err()
}
