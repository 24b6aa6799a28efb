package node

import (
	"context"
	"sync"
	"time"

	"godel.dev/godel/internal/state/control"
)

// activity is what decides whether a sandbox is idle. Reports are made under its mutex, so the
// scheduler hears of a request that came just too late after it hears of the idleness.
type activity struct {
	mutex    sync.Mutex
	requests int
	last     time.Time
	// reported says that the scheduler was told it is idle, and waking that this was taken back.
	reported, waking bool
}

func (a *activity) touch() {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	a.last, a.reported, a.waking = time.Now(), false, false
}

func (a *activity) isWaking() bool {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	return a.waking
}

// use marks a request as under way.
func (s *sandbox) use(ctx context.Context) (done func()) {
	a := &s.activity
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if a.requests++; a.reported && s.reportIdle(ctx, false) == nil {
		a.reported, a.waking = false, true
	}
	return func() {
		a.mutex.Lock()
		defer a.mutex.Unlock()
		a.requests, a.last = a.requests-1, time.Now()
	}
}

// idleTimer returns nil for a sandbox that has no idle timeout.
func (s *sandbox) idleTimer(ctx context.Context) <-chan time.Time {
	timeout, a := time.Duration(s.order.Request.IdleTimeout), &s.activity
	if timeout == 0 || s.pauseOrdered.Load() {
		return nil
	}
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if a.requests > 0 || a.last.IsZero() || s.executing.isBusy() {
		a.last = time.Now()
	}
	if left := timeout - time.Since(a.last); left > 0 {
		return time.After(left)
	}
	if !a.reported {
		a.reported, a.waking = s.reportIdle(ctx, true) == nil, false
	}
	return time.After(timeout)
}

func (s *sandbox) reportIdle(ctx context.Context, idle bool) error {
	return s.host.report(ctx, control.ObservedIdle.New(s.meta(), control.IdleReport{Ref: s.order.Ref, Idle: idle}))
}
