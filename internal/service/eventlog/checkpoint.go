package eventlog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/internal/wire/natsbus"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// A reader stores a checkpoint after CheckpointInterval log entries, or sooner after CheckpointVolume
// of events, since a busy scheduler's entries have hundreds each. That bounds what it replays when it
// starts. For a larger state the volume is the state's size, which keeps the cost for each event flat.
const (
	CheckpointInterval = 5000
	CheckpointVolume   = 4 * api.MiB
)

// Checkpoints stores one reader's fold of the log, of type T. A checkpoint only saves time: one
// that is damaged or has another version is ignored, and the log is read from its start.
type Checkpoints[T any] struct {
	bus     *Bus
	name    string
	version int

	// unsaved and volume are what was folded since the last checkpoint, and size is that one's.
	unsaved      int
	volume, size api.Size
	saving       sync.Mutex
}

type checkpoint[T any] struct {
	Version  int    `json:"version"`
	Sequence uint64 `json:"sequence"`
	State    T      `json:"state"`
}

// NewCheckpoints returns the checkpoints kept under name. Raise version whenever T or the fold
// changes its meaning.
func NewCheckpoints[T any](bus *Bus, name string, version int) *Checkpoints[T] {
	return &Checkpoints[T]{bus: bus, name: name, version: version}
}

// Load returns the newest state and the log sequence that it includes, or zero values.
func (c *Checkpoints[T]) Load(ctx context.Context) (state T, sequence uint64, err error) {
	var stored checkpoint[T]
	var data []byte
	// A read fails when a replica replaces the checkpoint meanwhile, or a server dies. Giving up then
	// would cost a replay of the whole log.
	const attempts = 4
	for attempt, began := 0, time.Now(); attempt < attempts; attempt++ {
		var bucket jetstream.ObjectStore
		if bucket, err = c.bus.checkpointStore(ctx); err != nil {
			return state, 0, err
		}
		if data, err = bucket.GetBytes(ctx, c.name); err == nil || errors.Is(err, jetstream.ErrObjectNotFound) {
			break
		}
		// A timeout may be for a chunk that is gone. Any other such error says nothing of the checkpoint.
		if natsbus.IsTransient(err) && !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, nats.ErrTimeout) {
			if attempt--; time.Since(began) > natsbus.ElectionTimeout {
				return state, 0, fmt.Errorf("read the checkpoint %s: %w", c.name, err)
			}
			time.Sleep(100 * time.Millisecond)
		}
	}
	if err == nil {
		err = eventwire.Unmarshal(data, &stored)
	}
	if err != nil && !errors.Is(err, jetstream.ErrObjectNotFound) {
		slog.Warn("ignoring a checkpoint that cannot be read", "name", c.name, "error", err)
	}
	if err != nil || stored.Version != c.version {
		return state, 0, ctx.Err()
	}
	c.size = api.Size(len(data))
	return stored.State, stored.Sequence, nil
}

// Folded notes that state now includes the entry with that sequence and those events, and when a
// checkpoint is due stores it in the background. It reads state only before it returns.
func (c *Checkpoints[T]) Folded(ctx context.Context, state T, sequence uint64, batch ...events.Event) {
	if c.isDue(batch) {
		c.save(ctx, state, sequence)
	}
}

// isDue counts an entry. After true, save must follow.
func (c *Checkpoints[T]) isDue(batch []events.Event) bool {
	c.unsaved, c.volume = c.unsaved+1, c.volume+control.EncodedSize(batch...)
	return (c.unsaved >= CheckpointInterval || c.volume >= max(CheckpointVolume, c.size)) && c.saving.TryLock()
}

func (c *Checkpoints[T]) save(ctx context.Context, state T, sequence uint64) {
	data, err := json.Marshal(checkpoint[T]{c.version, sequence, state})
	c.unsaved, c.volume, c.size = 0, 0, api.Size(len(data))
	go func() {
		defer c.saving.Unlock()
		if err == nil {
			err = c.bus.putCheckpoint(ctx, c.name, data)
		}
		if err != nil && ctx.Err() == nil {
			slog.Warn("storing a checkpoint failed", "name", c.name, "error", err)
		}
	}()
}

func (b *Bus) putCheckpoint(ctx context.Context, name string, data []byte) error {
	if b.storeDir != "" {
		// Removing the checkpoint before makes NATS write one of its files anew.
		const largestFile = 8 << 20
		if err := diskspace.Check(b.storeDir, diskspace.Amount{Bytes: int64(len(data)) + largestFile}); err != nil {
			return err
		}
	}
	bucket, err := b.checkpointStore(ctx)
	if err != nil {
		return err
	}
	if _, err := bucket.PutBytes(ctx, name, data); err != nil {
		return err
	}
	return b.sweepCheckpoints(ctx, bucket)
}

// checkpointStore creates the bucket if it is missing.
func (b *Bus) checkpointStore(ctx context.Context) (jetstream.ObjectStore, error) {
	bucket, err := natsbus.Retry(ctx, b.conn, func(ctx context.Context) (jetstream.ObjectStore, error) {
		bucket, err := b.JetStream().ObjectStore(ctx, checkpointBucket)
		if errors.Is(err, jetstream.ErrBucketNotFound) {
			bucket, err = b.JetStream().CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: checkpointBucket, Replicas: b.conn.Replicas()})
		}
		if errors.Is(err, jetstream.ErrBucketExists) {
			return b.JetStream().ObjectStore(ctx, checkpointBucket)
		}
		return bucket, err
	})
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", checkpointBucket, err)
	}
	return bucket, nil
}

// sweepCheckpoints removes the chunks that belong to no checkpoint. The object store leaves them when
// a writer dies, or two replicas store one name at once.
func (b *Bus) sweepCheckpoints(ctx context.Context, bucket jetstream.ObjectStore) error {
	const chunks, longestUpload = "$O." + checkpointBucket + ".C.", time.Hour
	ctx, cancel := context.WithTimeout(ctx, natsbus.ElectionTimeout)
	defer cancel()
	stream, err := b.conn.Stream(ctx, CheckpointStream)
	if err != nil {
		return err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(chunks+">"))
	if err != nil {
		return err
	}
	objects, err := bucket.List(ctx)
	if err != nil {
		return err
	}
	for _, object := range objects {
		delete(info.State.Subjects, chunks+object.NUID)
	}
	for subject := range info.State.Subjects {
		if last, err := stream.GetLastMsgForSubject(ctx, subject); err == nil && time.Since(last.Time) > longestUpload {
			if err := stream.Purge(ctx, jetstream.WithPurgeSubject(subject)); err != nil {
				return err
			}
		}
	}
	return nil
}

// Wait returns when no checkpoint is being stored.
func (c *Checkpoints[T]) Wait() {
	c.saving.Lock()
	defer c.saving.Unlock()
}
