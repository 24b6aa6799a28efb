package node

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
)

// The gate holds new calls back only for a while at a time, since a running command may be waiting for
// one of them.
const (
	firstHold, longestHold = time.Second, 8 * time.Second
	betweenHolds           = 2 * time.Second
	quietPoll              = 5 * time.Millisecond
)

// migration is the source's side of a move to another node. It waits for a moment with no call and no
// command under way, and closes the gate. The snapshot is taken then, and the sandbox stays frozen until
// the scheduler discards it, because the target runs, or aborts the move.
type migration struct {
	spec    *spec
	gate    *gate
	freezer *freezer
	isBusy  func() bool
	// completed says that the sandbox is being discarded, so its gate must never open again.
	completed atomic.Bool

	mutex  sync.Mutex
	latest *migrationAttempt
}

// migrationAttempt is one order to move.
type migrationAttempt struct {
	snapshot string
	earlier  *migrationAttempt
	// ctx ends when the attempt is aborted, and over is closed when it has been cleared up.
	ctx    context.Context
	cancel context.CancelFunc
	over   chan struct{}
}

// begin makes an attempt known, so that it can be aborted from now on. quiesce and finish follow.
func (m *migration) begin(ctx context.Context, snapshot string) *migrationAttempt {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	attempt := &migrationAttempt{snapshot: snapshot, earlier: m.latest, over: make(chan struct{})}
	attempt.ctx, attempt.cancel = context.WithCancel(ctx)
	m.latest = attempt
	return attempt
}

// abort ends the attempt that came with a snapshot, or with "" any. The result is closed when that is done.
func (m *migration) abort(snapshot string) <-chan struct{} {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.latest == nil || (snapshot != "" && snapshot != m.latest.snapshot) {
		done := make(chan struct{})
		close(done)
		return done
	}
	m.latest.cancel()
	return m.latest.over
}

// quiesce returns once the gate is closed, or says why no quiet moment came.
func (m *migration) quiesce(attempt *migrationAttempt, order *control.Departure) error {
	if attempt.earlier != nil {
		attempt.earlier.cancel()
		<-attempt.earlier.over
		attempt.earlier = nil
	}
	polls := time.NewTicker(quietPoll)
	defer polls.Stop()
	began, switchAt, hold, holding := time.Now(), time.Now(), firstHold, false
	for !m.gate.closeIfQuiet(m.isBusy) {
		switch {
		case order.Force && time.Since(began) >= firstHold:
			m.gate.set(gateClosed)
			return nil
		case order.Force:
			// Even force leaves a call that is under way a moment, so that an upload is not cut in two.
			m.gate.set(gateHolding)
		case m.freezer.pauseOrdered.Load() && m.isBusy():
			return api.FieldErrorf(api.CodeConflict, "force", "sandbox %s is paused, so its commands cannot finish; resume it, or end them with --force", m.spec.ID)
		case time.Since(began) > time.Duration(order.Timeout):
			return api.FieldErrorf(api.CodeTimeout, "force", "commands were still running in sandbox %s after %s; --force ends them", m.spec.ID, order.Timeout)
		case time.Now().Before(switchAt):
		case holding:
			holding, switchAt, hold = false, time.Now().Add(betweenHolds), min(2*hold, longestHold)
			m.gate.set(gateOpen)
		default:
			holding, switchAt = true, time.Now().Add(hold)
			m.gate.set(gateHolding)
		}
		select {
		case <-polls.C:
		case <-attempt.ctx.Done():
			return attempt.ctx.Err()
		}
	}
	return nil
}

// finish waits for the scheduler's word if the snapshot was taken. The sandbox then goes on, unless it has moved.
func (m *migration) finish(ctx context.Context, attempt *migrationAttempt, taken bool) {
	defer close(attempt.over)
	defer attempt.cancel()
	if taken {
		<-attempt.ctx.Done()
	}
	if m.completed.Load() {
		m.gate.set(gateClosed)
	} else if ctx.Err() == nil {
		m.freezer.reopenGate(ctx)
	}
}
