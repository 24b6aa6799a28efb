package gateway

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

const (
	// maxTailSize bounds the newest entries that are kept for followers. An event counts as its data and eventSize.
	maxTailSize, eventSize = 2 << 20, 512
	// maxTeamReaders is how many of a team's calls read the log's past at once. Each has a buffer of its own.
	maxTeamReaders = 16
)

// logSource is the part of the bus that logReaders need.
type logSource interface {
	LastSequence(ctx context.Context, subject string) (uint64, error)
	Replay(ctx context.Context, subject string, after uint64, handle func(events.Entry) error) (uint64, error)
	Follow(ctx context.Context, subject string, after uint64, handle func(events.Entry) error) error
}

// logReaders serves the callers who read the log. Those who have reached its end share one tail, so that
// a follower costs neither a consumer nor a buffer, and a slow one holds up no other.
type logReaders struct {
	log logSource
	// turns has a channel for each team that has read.
	turns sync.Map

	mutex sync.Mutex
	// tail is nil while nobody follows.
	tail *logTail
}

// logTail is guarded by the mutex of its logReaders.
type logTail struct {
	followers int
	stop      func()
	// entries are all that come after the sequence start.
	start   uint64
	entries []events.Entry
	size    int
	fault   error
	// advanced is closed at the next entry, and at a fault.
	advanced chan struct{}
}

// replay reads up to the log's end as it is now, and returns the sequence there.
func (l *logReaders) replay(ctx context.Context, caller api.Caller, after uint64, handle func(events.Entry) error) (uint64, error) {
	stored, _ := l.turns.LoadOrStore(teamOf(caller), make(chan struct{}, maxTeamReaders))
	turns := stored.(chan struct{})
	select {
	case turns <- struct{}{}:
		defer func() { <-turns }()
		return l.log.Replay(ctx, eventlog.LogSubjects, after, handle)
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// follow passes on each entry after a sequence, until ctx ends or something fails.
func (l *logReaders) follow(ctx context.Context, caller api.Caller, after uint64, handle func(events.Entry) error) error {
	last, err := l.log.LastSequence(ctx, eventlog.LogSubjects)
	if err != nil {
		return err
	}
	tail := l.join(last)
	defer l.leave(tail)
	for err == nil {
		l.mutex.Lock()
		behind, entry, advanced, fault := after < tail.start, tail.next(after), tail.advanced, tail.fault
		l.mutex.Unlock()
		switch {
		case behind:
			last, err = l.replay(ctx, caller, after, handle)
			after = max(after, last)
		case entry.Sequence != 0:
			after, err = entry.Sequence, handle(entry)
		case fault != nil:
			err = fault
		default:
			select {
			case <-advanced:
			case <-ctx.Done():
			}
		}
		err = cmp.Or(err, ctx.Err())
	}
	return err
}

func (l *logReaders) join(last uint64) *logTail {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.tail == nil || l.tail.fault != nil {
		ctx, stop := context.WithCancel(context.Background())
		l.tail = &logTail{stop: stop, start: last, advanced: make(chan struct{})}
		go l.fill(ctx, l.tail, last)
	}
	l.tail.followers++
	return l.tail
}

func (l *logReaders) leave(tail *logTail) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if tail.followers--; tail.followers > 0 {
		return
	}
	if tail.stop(); l.tail == tail {
		l.tail = nil
	}
}

func (l *logReaders) fill(ctx context.Context, tail *logTail, after uint64) {
	err := l.log.Follow(ctx, eventlog.LogSubjects, after, func(entry events.Entry) error {
		l.mutex.Lock()
		defer l.mutex.Unlock()
		tail.add(entry)
		return nil
	})
	l.mutex.Lock()
	defer l.mutex.Unlock()
	tail.fault = err
	close(tail.advanced)
}

func sizeOf(entry events.Entry) int {
	size := eventSize
	for _, event := range entry.Events {
		size += eventSize + len(event.Data)
	}
	return size
}

func (t *logTail) add(entry events.Entry) {
	t.entries, t.size = append(t.entries, entry), t.size+sizeOf(entry)
	for t.size > maxTailSize && len(t.entries) > 1 {
		t.start, t.size = t.entries[0].Sequence, t.size-sizeOf(t.entries[0])
		t.entries[0], t.entries = events.Entry{}, t.entries[1:]
	}
	close(t.advanced)
	t.advanced = make(chan struct{})
}

// next returns the first entry after a sequence, or an empty one.
func (t *logTail) next(after uint64) events.Entry {
	index, _ := slices.BinarySearchFunc(t.entries, after+1, func(entry events.Entry, wanted uint64) int { return cmp.Compare(entry.Sequence, wanted) })
	if index == len(t.entries) {
		return events.Entry{}
	}
	return t.entries[index]
}
