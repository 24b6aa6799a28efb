package node

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/pkg/api"
)

// freezer freezes a sandbox's commands. They are frozen while it is paused, while a snapshot is
// being taken, and from the moment that a migration has closed its gate.
type freezer struct {
	spec    *spec
	backend *backend
	record  *recordFile
	gate    *gate
	idle    *idleTracker
	changes *notifier

	// pauseOrdered is what the scheduler last asked for, and paused what was last carried out.
	pauseOrdered, paused atomic.Bool
	// forBudget says that the pause is for a spent budget.
	forBudget atomic.Bool
	allowance allowance
	// Only the sandbox's goroutine uses these. Timeouts may rest in any pause that an earlier run of the node began.
	timeoutsRest, timeoutsMayRest bool
	// lock is held to freeze or thaw the commands, and read-locked to start one.
	lock sync.RWMutex
}

// setPaused pauses or resumes the commands. The record says "paused" whenever some of them may be, so
// that a node which crashed midway finishes the job or undoes it.
func (f *freezer) setPaused(ctx context.Context, paused bool) {
	f.lock.Lock()
	defer f.lock.Unlock()
	if paused {
		f.record.updateOrWarn(record{Paused: &paused})
	}
	if !f.setFrozen(ctx, paused || f.gate.isClosed()) {
		return
	}
	if !paused {
		f.record.updateOrWarn(record{Paused: &paused})
		f.idle.reset()
	}
	f.paused.Store(paused)
	f.changes.notify()
}

// hasSettled reports whether the sandbox is paused, or is not, with no order to the contrary under way.
func (f *freezer) hasSettled(paused bool) bool {
	return f.paused.Load() == paused && f.pauseOrdered.Load() == paused
}

func (f *freezer) setFrozen(ctx context.Context, frozen bool) (done bool) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	err := retry.Until(ctx, "pausing or resuming a sandbox", func() error { return f.backend.driver.Pause(ctx, f.record.get().Instance, frozen) })
	if err != nil {
		f.spec.logger().Error("a sandbox is not as the log has it", "paused", frozen)
	}
	return err == nil
}

// freezeForSnapshot also keeps new commands from starting, until release is called. If a pause has
// been ordered by then the commands stay frozen, so that the pause's snapshot is not out of date.
func (f *freezer) freezeForSnapshot(ctx context.Context) (release func(), err error) {
	f.lock.Lock()
	if !f.backend.Capabilities.Pause {
		return f.lock.Unlock, nil
	}
	f.record.updateOrWarn(record{Capturing: new(true)})
	release = func() {
		defer f.lock.Unlock()
		if !f.gate.isClosed() {
			f.thawLocked(context.WithoutCancel(ctx))
		}
	}
	if err := f.backend.driver.Pause(ctx, f.record.get().Instance, true); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// reopenGate lets the sandbox go on after a migration that did not happen.
func (f *freezer) reopenGate(ctx context.Context) {
	f.lock.Lock()
	defer f.lock.Unlock()
	if f.gate.isClosed() && f.backend.Capabilities.Pause {
		f.thawLocked(ctx)
	}
	f.gate.set(gateOpen)
}

// thawLocked ends the freeze of a snapshot.
func (f *freezer) thawLocked(ctx context.Context) {
	if f.pauseOrdered.Load() || f.record.get().isPaused() || f.setFrozen(ctx, false) {
		f.record.updateOrWarn(record{Capturing: new(false)})
	}
}

// mayBeFrozen does not wait.
func (f *freezer) mayBeFrozen() bool {
	if f.pauseOrdered.Load() || !f.lock.TryRLock() {
		return true
	}
	f.lock.RUnlock()
	return f.gate.isClosed()
}

// startCommand calls start when no snapshot is being taken, since a new command would not be frozen.
func (f *freezer) startCommand(start func() error) error {
	f.lock.RLock()
	defer f.lock.RUnlock()
	if f.gate.isClosed() {
		return f.gate.refusal()
	}
	if f.pauseOrdered.Load() && !f.idle.isRetracted() {
		return api.Errorf(api.CodeNotRunning, "sandbox %s is paused; `godel resume %[1]s` lets it go on", f.spec.ID)
	}
	return start()
}
