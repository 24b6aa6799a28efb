package node

import (
	"context"
	"sync"
)

// mailbox holds the latest value that has not been received. It has one sender.
type mailbox[T any] chan T

func newMailbox[T any]() mailbox[T] { return make(mailbox[T], 1) }

func (m mailbox[T]) put(value T) {
	select {
	case <-m:
	default:
	}
	m <- value
}

// signal wakes one receiver. Signals that nobody has received yet count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// notifier is a condition variable whose wait ends with a context.
type notifier struct {
	mutex sync.Mutex
	// changed is closed at the next change. It is nil while nobody waits.
	changed chan struct{}
}

// notify follows each change that someone may be waiting for.
func (n *notifier) notify() {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if n.changed != nil {
		close(n.changed)
		n.changed = nil
	}
}

// await returns once done does, which it tries at each change.
func (n *notifier) await(ctx context.Context, done func() bool) error {
	if done() {
		return nil
	}
	for {
		// Taking the channel first means that a change during done is not missed.
		changed := n.next()
		if done() {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (n *notifier) next() <-chan struct{} {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if n.changed == nil {
		n.changed = make(chan struct{})
	}
	return n.changed
}
