package eventlog

import (
	"context"
	"sync"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Fold keeps a state up with the decisions of every cell, from a checkpoint on. Readers see it only
// between entries, so a decision is applied whole or not at all. It moves at its own pace, and holds
// up no writer of the log.
type Fold[T any] struct {
	bus         *Bus
	checkpoints *Checkpoints[*T]
	apply       func(T, events.Event)

	mutex    sync.RWMutex
	state    T
	sequence uint64
	// advanced is closed at the next entry.
	advanced chan struct{}
}

var allDecisions = DecisionSubjects("*")

// LoadFold reads the log up to its end. The checkpoints have that name and version, and restore makes
// a state from one, or from nil an empty state. apply changes the state in place.
func LoadFold[T any](ctx context.Context, bus *Bus, name string, version int, restore func(*T) T, apply func(T, events.Event)) (*Fold[T], error) {
	f := &Fold[T]{bus: bus, checkpoints: NewCheckpoints[*T](bus, name, version), apply: apply, advanced: make(chan struct{})}
	stored, sequence, err := f.checkpoints.Load(ctx)
	if err != nil {
		return nil, err
	}
	f.state, f.sequence = restore(stored), sequence
	if _, err := bus.Replay(ctx, allDecisions, sequence, f.applyFunc(ctx)); err != nil {
		f.checkpoints.Wait()
		return nil, err
	}
	return f, nil
}

// Follow applies new decisions until ctx ends.
func (f *Fold[T]) Follow(ctx context.Context) error {
	defer f.checkpoints.Wait()
	return retry.Until(ctx, "following the log", func() error { return f.bus.Follow(ctx, allDecisions, f.sequence, f.applyFunc(ctx)) })
}

// applyFunc returns the only writer of state and sequence, which may so read them without the lock.
func (f *Fold[T]) applyFunc(ctx context.Context) func(events.Entry) error {
	return func(entry events.Entry) error {
		f.mutex.Lock()
		for _, event := range entry.Events {
			f.apply(f.state, event)
		}
		f.sequence = entry.Sequence
		close(f.advanced)
		f.advanced = make(chan struct{})
		f.mutex.Unlock()
		f.checkpoints.Folded(ctx, &f.state, entry.Sequence, entry.Events...)
		return nil
	}
}

// Read shows look the state as it is, which may be behind the log. It must neither change nor keep it.
func (f *Fold[T]) Read(look func(T)) {
	f.mutex.RLock()
	defer f.mutex.RUnlock()
	look(f.state)
}

// Await returns once the state meets a condition, which is tried as Read's look is.
func (f *Fold[T]) Await(ctx context.Context, condition func(T) bool) error {
	for {
		f.mutex.RLock()
		met, advanced := condition(f.state), f.advanced
		f.mutex.RUnlock()
		if met {
			return nil
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// CatchUp returns once the state has all that was decided before the call.
func (f *Fold[T]) CatchUp(ctx context.Context) error {
	last, err := f.bus.LastSequence(ctx, allDecisions)
	if err != nil {
		return api.Errorf(api.CodeUnavailable, "the log cannot be read: %v", err)
	}
	return f.Await(ctx, func(T) bool { return f.sequence >= last })
}

// Lag is how many log entries lie between the state and the latest decision.
func (f *Fold[T]) Lag(ctx context.Context) (uint64, error) {
	last, err := f.bus.LastSequence(ctx, allDecisions)
	f.mutex.RLock()
	defer f.mutex.RUnlock()
	return max(last, f.sequence) - f.sequence, err
}
