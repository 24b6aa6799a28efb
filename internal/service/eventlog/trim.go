package eventlog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/internal/wire/natsbus"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Trim is the part of the log that only the archive has, with all that is needed to write on without it.
type Trim struct {
	// Through is its last entry, which was stored at Until.
	Through uint64    `json:"through"`
	Until   time.Time `json:"until"`
	// Segment is the one that ends with that entry, and Seal the hash of its seal.
	Segment uint64 `json:"segment"`
	Seal    string `json:"seal"`
	// Subjects has the last sequence of each, and Leaders each cell's last election.
	Subjects map[string]uint64           `json:"subjects"`
	Leaders  map[string]control.Election `json:"leaders"`

	// stored is the entry that says so, and the fence for the next.
	stored uint64
}

// LogTrimmed comes before the entries that it speaks of are removed.
var LogTrimmed = events.Type[Trim]{Name: eventwire.Define[Trim](eventwire.KindInternal, "log.trimmed")}

var trimSubject = NodeFactSubject(api.DefaultCell, "_trim")

// Add takes in the record that follows. It reports whether that is more than the note of an earlier Trim.
func (t *Trim) Add(record api.LogRecord) (matters bool) {
	if t.Subjects == nil {
		t.Subjects, t.Leaders = map[string]uint64{}, map[string]control.Election{}
	}
	t.Through, t.Until, t.Subjects[record.Subject] = record.Sequence, record.Time, record.Sequence
	var entry [1]events.Event
	if cell := cellOf(record.Subject); record.Subject == decisionSubject(cell, election) && json.Unmarshal(record.Events, &entry) == nil {
		_ = control.SchedulerElected.With(entry[0], func(elected control.Election) { t.Leaders[cell] = elected })
	}
	return record.Subject != trimSubject
}

// last is the sequence of its newest entry that matches, or 0.
func (t *Trim) last(patterns ...string) (last uint64) {
	for subject, sequence := range t.Subjects {
		if sequence > last && matchesAny(patterns, subject) {
			last = sequence
		}
	}
	return last
}

func matchesAny(patterns []string, subject string) bool {
	tokens := strings.Split(subject, ".")
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		wanted := strings.Split(pattern, ".")
		for index, token := range wanted {
			if index == len(tokens) || (token != tokens[index] && token != "*") {
				return token == ">" && index < len(tokens)
			}
		}
		return len(wanted) == len(tokens)
	})
}

// Trimmed returns the last Trim, which is zero while the stream has the whole log.
func (b *Bus) Trimmed(ctx context.Context) (Trim, error) {
	message, err := b.lastEntry(ctx, trimSubject)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return Trim{}, nil
	}
	if err != nil {
		return Trim{}, err
	}
	var entry [1]events.Event
	if err := json.Unmarshal(message.Data, &entry); err != nil {
		return Trim{}, fmt.Errorf("log entry %d: %w", message.Sequence, err)
	}
	trim, err := LogTrimmed.Data(entry[0])
	trim.stored = message.Sequence
	return trim, err
}

// NoteTrim sends the readers of that part to the archive. trim must be what Trimmed returned, added to.
// It does nothing if another Trim was noted meanwhile.
func (b *Bus) NoteTrim(ctx context.Context, trim Trim) error {
	meta := events.Meta{ID: eventwire.DeriveID(trim.Seal), Source: "/godel/audit", Time: time.Now()}
	body, err := api.Marshal([]events.Event{LogTrimmed.New(meta, trim)})
	if err != nil {
		return err
	}
	_, err = b.append(ctx, trimSubject, body, jetstream.WithExpectLastSequencePerSubject(trim.stored))
	if isFenced(err) {
		return nil
	}
	return err
}

func isFenced(err error) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && refusal.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence
}

// Purge frees the room of what Trimmed covers, but for what a consumer is still to get. A reader looks
// for a Trim after it has made its consumer, so either it sees the Trim, or this sees the consumer.
func (b *Bus) Purge(ctx context.Context) error {
	trim, err := b.Trimmed(ctx)
	if err != nil || trim.Through == 0 {
		return err
	}
	stream, err := b.conn.Stream(ctx, LogStream)
	if err != nil {
		return err
	}
	through, consumers := trim.Through, stream.ListConsumers(ctx)
	for consumer := range consumers.Info() {
		if consumer.NumAckPending > 0 {
			through = min(through, consumer.AckFloor.Stream)
		} else if consumer.NumPending > 0 {
			through = min(through, consumer.Delivered.Stream)
		}
	}
	if err := consumers.Err(); err != nil || through < stream.CachedInfo().State.FirstSeq {
		return err
	}
	return stream.Purge(ctx, jetstream.WithPurgeSequence(through+1))
}

// abandonedAfter is when a checkpoint that has not been renewed stops holding the log, or one of a cell
// that is gone would do so for ever. A reader that does come back to it reads on from the archive.
const abandonedAfter = 30 * 24 * time.Hour

// OldestCheckpoint is the lowest sequence from which a service would read on, or the highest number.
func (b *Bus) OldestCheckpoint(ctx context.Context) (uint64, error) {
	bucket, err := b.checkpointStore(ctx)
	if err != nil {
		return 0, err
	}
	objects, err := bucket.List(ctx)
	if err != nil && !errors.Is(err, jetstream.ErrNoObjectsFound) {
		return 0, err
	}
	oldest := uint64(math.MaxUint64)
	for _, object := range objects {
		if time.Since(object.ModTime) > abandonedAfter {
			continue
		}
		data, err := bucket.GetBytes(ctx, object.Name)
		if err != nil {
			return 0, fmt.Errorf("read the checkpoint %s: %w", object.Name, err)
		}
		// Its own reader ignores one that is damaged too.
		if stored := (struct{ Sequence uint64 }{}); json.Unmarshal(data, &stored) == nil {
			oldest = min(oldest, stored.Sequence)
		}
	}
	return oldest, nil
}

// IsBlank reports whether the account has no log, or only one that RebuildLog has left unfinished.
func (b *Bus) IsBlank(ctx context.Context) (bool, error) {
	account, err := natsbus.Retry(ctx, b.conn, b.JetStream().AccountInfo)
	if err != nil || account.Streams != 1 {
		return err == nil && account.Streams == 0, err
	}
	stream, err := b.conn.Stream(ctx, LogStream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return false, nil
	}
	return err == nil && stream.CachedInfo().State.Msgs == 0, err
}

// RebuildLog makes, in a blank account, a log of which all is trimmed.
func (b *Bus) RebuildLog(ctx context.Context, trim Trim) error {
	if blank, err := b.IsBlank(ctx); err != nil {
		return err
	} else if !blank {
		return errors.New("this NATS has Godel's streams already; rebuild into one with empty storage, before any service starts")
	}
	if err := b.JetStream().DeleteStream(ctx, LogStream); err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return err
	}
	if err := b.setUpLog(ctx, trim.Through+1); err != nil {
		return err
	}
	if err := b.NoteTrim(ctx, trim); err != nil {
		return err
	}
	return b.MarkRestored(ctx, trim.Until)
}
