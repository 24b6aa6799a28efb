package eventlog

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// ErrDamaged is wrapped by errors that say that the log has lost entries. NATS does not say so itself:
// it cuts a file off at a bad checksum when it starts, and later passes over such an entry in silence.
var ErrDamaged = errors.New("the log is damaged")

// Position names one entry of one log. The zero value is the start of any.
type Position struct {
	Sequence uint64
	// Time is when it was stored, which tells it from an entry that has taken its place.
	Time time.Time
}

// state is zero if there is no log.
func (b *Bus) state(ctx context.Context) (jetstream.StreamState, error) {
	stream, err := b.conn.Stream(ctx, LogStream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return jetstream.StreamState{}, nil
	} else if err != nil {
		return jetstream.StreamState{}, fmt.Errorf("open %s: %w", LogStream, err)
	}
	return stream.CachedInfo().State, nil
}

// End is the position of the newest entry.
func (b *Bus) End(ctx context.Context) (Position, error) {
	state, err := b.state(ctx)
	return Position{state.LastSeq, state.LastTime}, err
}

// Check finds the gaps that NATS knows of, and makes sure that the log has each entry that it is known
// to have had. It reads no more than those.
func (b *Bus) Check(ctx context.Context, known ...Position) error {
	err := b.check(ctx, known)
	if errors.Is(err, ErrDamaged) && b.conn.IsClustered() {
		// A server that is behind makes it seem so too.
		if end, failed := b.End(ctx); failed != nil {
			return failed
		} else if end.Sequence > 0 {
			if failed := b.Barrier(ctx); failed != nil {
				return failed
			}
		}
		return b.check(ctx, known)
	}
	return err
}

func (b *Bus) check(ctx context.Context, known []Position) error {
	state, err := b.state(ctx)
	if err != nil {
		return err
	}
	var trim Trim
	stored := make([]time.Time, len(known))
	if state.LastSeq > 0 {
		for index, position := range known {
			if position.Sequence == 0 {
				continue
			}
			if stored[index], err = b.StoredAt(ctx, position.Sequence); err != nil {
				return err
			}
		}
		// This comes last, so that it covers whatever was purged meanwhile.
		if trim, err = b.Trimmed(ctx); err != nil {
			return err
		}
	}
	switch {
	case state.FirstSeq > trim.Through+1:
		return fmt.Errorf("%w: it lacks the entries %d to %d", ErrDamaged, trim.Through+1, state.FirstSeq-1)
	case state.Msgs > 0 && state.Msgs <= state.LastSeq-state.FirstSeq:
		return fmt.Errorf("%w: it lacks %d of the entries %d to %d", ErrDamaged, state.LastSeq-state.FirstSeq+1-state.Msgs, state.FirstSeq, state.LastSeq)
	}
	for index, position := range known {
		if position.Sequence > trim.Through && !stored[index].Equal(position.Time) {
			return fmt.Errorf("%w: it lacks entry %d, which was stored at %s", ErrDamaged, position.Sequence, position.Time.UTC().Format(time.RFC3339))
		}
	}
	return nil
}
