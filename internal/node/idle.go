package node

import (
	"context"
	"sync"
	"time"

	"godel.dev/godel/internal/state/control"
)

// Work is noticed only at the next measure, so a pause comes up to that much after its timeout.
const measuresPerTimeout, leastMeasureInterval = 4, 250 * time.Millisecond

// idleTracker tells the scheduler when a sandbox has been idle for its timeout. It reports under its
// mutex, so the scheduler hears of a call that came just too late after it hears of the idleness.
type idleTracker struct {
	spec    *spec
	journal journal
	// activity is the last measure. Only check uses it.
	activity activity

	mutex    sync.Mutex
	calls    int
	lastUsed time.Time
	// reported says that the scheduler was told it is idle, and retracted that this was taken back.
	reported, retracted bool
}

// reset starts the timeout anew, after a resume.
func (t *idleTracker) reset() {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.lastUsed, t.reported, t.retracted = time.Now(), false, false
}

// isRetracted reports whether the scheduler is about to undo a pause for idleness.
func (t *idleTracker) isRetracted() bool {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return t.retracted
}

// beginCall keeps the sandbox from being idle until done is called.
func (t *idleTracker) beginCall(ctx context.Context) (done func()) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.calls++
	if t.reported && t.report(ctx, false) == nil {
		t.reported, t.retracted = false, true
	}
	return func() {
		t.mutex.Lock()
		defer t.mutex.Unlock()
		t.calls, t.lastUsed = t.calls-1, time.Now()
	}
}

// check reports the sandbox if it is idle, and says when to check again. That is never without an idle timeout.
func (t *idleTracker) check(ctx context.Context, isBusy func() bool, measure func() activity) <-chan time.Time {
	timeout := time.Duration(t.spec.Request.IdleTimeout)
	if timeout == 0 {
		return nil
	}
	// Not under the mutex, where a slow guest would hold up calls.
	before := t.activity
	t.activity = measure()
	working := t.activity.showsWorkSince(before)

	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.calls > 0 || t.lastUsed.IsZero() || isBusy() || working {
		t.lastUsed = time.Now()
	}
	if left := timeout - time.Since(t.lastUsed); left > 0 {
		return time.After(min(left, max(timeout/measuresPerTimeout, leastMeasureInterval)))
	}
	if !t.reported {
		t.reported, t.retracted = t.report(ctx, true) == nil, false
	}
	return time.After(timeout)
}

func (t *idleTracker) report(ctx context.Context, idle bool) error {
	return t.journal.observe(ctx, control.ObservedIdle.New(t.spec.observationMeta(), control.IdleReport{Ref: t.spec.Ref, Idle: idle}))
}
