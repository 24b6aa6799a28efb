package gateway

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// countingLog has an entry for each sequence up to last. An entry that is sent to appended reaches its follower.
type countingLog struct {
	last, follows atomic.Uint64
	appended      chan uint64
}

func largeEntry(sequence uint64) events.Entry {
	return events.Entry{Sequence: sequence, Events: []events.Event{{Data: make([]byte, maxTailSize/8)}}}
}

func (l *countingLog) LastSequence(context.Context, string) (uint64, error) {
	return l.last.Load(), nil
}

func (l *countingLog) Replay(_ context.Context, _ string, after uint64, handle func(events.Entry) error) (last uint64, err error) {
	for last = l.last.Load(); after < last && err == nil; after++ {
		err = handle(largeEntry(after + 1))
	}
	return last, err
}

var errLogGone = errors.New("the log is gone")

func (l *countingLog) Follow(_ context.Context, _ string, _ uint64, handle func(events.Entry) error) error {
	l.follows.Add(1)
	for sequence := range l.appended {
		_ = handle(largeEntry(sequence))
	}
	return errLogGone
}

func TestFollowersShareATailAndASlowOneMissesNothing(t *testing.T) {
	log := &countingLog{appended: make(chan uint64)}
	log.last.Store(3)
	readers, ended := &logReaders{log: log}, make(chan error)
	follow := func() chan uint64 {
		got := make(chan uint64)
		go func() {
			ended <- readers.follow(t.Context(), api.Caller{}, 1, func(entry events.Entry) error {
				got <- entry.Sequence
				return nil
			})
		}()
		require.Equal(t, []uint64{2, 3}, []uint64{<-got, <-got})
		return got
	}
	quick, slow := follow(), follow()
	const last = 40
	for sequence := uint64(4); sequence <= last; sequence++ {
		log.appended <- log.last.Add(1)
		require.Equal(t, sequence, <-quick)
	}
	readers.mutex.Lock()
	assert.LessOrEqual(t, readers.tail.size, maxTailSize)
	readers.mutex.Unlock()
	for sequence := uint64(4); sequence <= last; sequence++ {
		require.Equal(t, sequence, <-slow)
	}
	close(log.appended)
	assert.Equal(t, []any{errLogGone, errLogGone, uint64(1)}, []any{<-ended, <-ended, log.follows.Load()})
	assert.Nil(t, readers.tail)
}

func TestATeamsStalledReadersHoldUpNoOtherTeam(t *testing.T) {
	log := &countingLog{}
	log.last.Store(1)
	readers, stalled := &logReaders{log: log}, make(chan struct{})
	for range maxTeamReaders {
		go func() {
			_, _ = readers.replay(t.Context(), api.Caller{Team: "loud"}, 0, func(events.Entry) error {
				stalled <- struct{}{}
				<-t.Context().Done()
				return nil
			})
		}()
		<-stalled
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	ignore := func(events.Entry) error { return nil }
	_, err := readers.replay(ctx, api.Caller{Team: "loud"}, 0, ignore)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	_, err = readers.replay(t.Context(), api.Caller{Team: "quiet"}, 0, ignore)
	assert.NoError(t, err)
}
