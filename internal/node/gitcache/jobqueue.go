package gitcache

import (
	"context"
	"sync"
)

// jobQueue runs one job at a time, and lets callers who want the same job share it.
type jobQueue struct {
	turn chan struct{}

	mu     sync.Mutex
	queues map[string]*queue
}

// queue stands for everyone who waits for jobs of one name. Its jobs are cancelled only when all
// of them have left.
type queue struct {
	ctx     context.Context
	cancel  context.CancelFunc
	waiters int
	// next has not begun yet.
	next *job
}

type job struct {
	done  chan struct{}
	value any
	err   error
}

func newJobQueue() *jobQueue {
	return &jobQueue{turn: make(chan struct{}, 1), queues: map[string]*queue{}}
}

// share returns the result of a run that began after the call. A run should therefore first
// look whether an earlier one has done its work.
func share[T any](ctx context.Context, l *jobQueue, name string, run func(context.Context) (T, error)) (T, error) {
	var none T
	if err := ctx.Err(); err != nil {
		return none, err
	}
	l.mu.Lock()
	q := l.queues[name]
	if q == nil {
		q = &queue{}
		q.ctx, q.cancel = context.WithCancel(context.WithoutCancel(ctx))
		l.queues[name] = q
	}
	q.waiters++
	if q.next == nil {
		q.next = &job{done: make(chan struct{})}
		go l.run(q, q.next, func() (any, error) { return run(q.ctx) })
	}
	mine := q.next
	l.mu.Unlock()
	defer l.leave(name, q)

	select {
	case <-mine.done:
		value, _ := mine.value.(T)
		return value, mine.err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

func (l *jobQueue) run(q *queue, j *job, run func() (any, error)) {
	defer close(j.done)
	select {
	case l.turn <- struct{}{}:
		defer l.unlock()
	case <-q.ctx.Done():
		return
	}
	l.mu.Lock()
	q.next = nil
	l.mu.Unlock()
	j.value, j.err = run()
}

func (l *jobQueue) leave(name string, q *queue) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if q.waiters--; q.waiters == 0 {
		q.cancel()
		delete(l.queues, name)
	}
}

// tryLock keeps jobs from starting until unlock, unless one is running.
func (l *jobQueue) tryLock() bool {
	select {
	case l.turn <- struct{}{}:
		return true
	default:
		return false
	}
}

func (l *jobQueue) unlock() { <-l.turn }
