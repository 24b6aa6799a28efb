package e2b

import (
	"context"
	"log/slog"
	"time"

	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/pkg/api"
)

// E2B ends a run at the plan's limit, and counts a new one from each resumption. So a sandbox is paused
// there and resumed, with its memory, when a tenth of the run is left, or this much at most.
const runMargin = 5 * time.Minute

func (d *e2b) runLeft(since time.Time) time.Duration { return d.LongestRun - time.Since(since) }

func (d *e2b) untilForcedPause(since time.Time) time.Duration {
	return d.runLeft(since) - min(d.LongestRun/10, runMargin)
}

// renewLeaseLoop renews often enough that two renewals in a row may fail.
func (d *e2b) renewLeaseLoop(in *instance, pause time.Duration) {
	for backoff.Sleep(in.life, pause) == nil && !in.copyState().Gone {
		var err error
		if !in.copyState().Asleep {
			err = d.renew(in.life, in)
		}
		switch stored := in.copyState(); {
		case err != nil && in.life.Err() == nil:
			slog.Warn("a sandbox's timeout at E2B was not extended; trying again", "sandbox", stored.Sandbox.SandboxID, "error", err)
			pause = d.Lease / 10
		case stored.Asleep:
			pause = d.Lease / 3
		default:
			pause = min(d.Lease/3, d.untilForcedPause(stored.RunningSince))
		}
	}
}

// withPauseLock runs change while nothing else pauses or resumes the sandbox.
func (in *instance) withPauseLock(ctx context.Context, change func(state) error) error {
	select {
	case in.pauseLock <- struct{}{}:
		defer func() { <-in.pauseLock }()
		return change(in.copyState())
	case <-ctx.Done():
		return ctx.Err()
	}
}

// renew brings the sandbox at E2B to what its state says: paused, or else running with a whole lease.
func (d *e2b) renew(ctx context.Context, in *instance) error {
	return in.withPauseLock(ctx, func(stored state) error {
		var err error
		if stored.Asleep || d.untilForcedPause(stored.RunningSince) <= 0 {
			err = d.cloud.Pause(ctx, stored.Sandbox.SandboxID)
			stored.RunningSince = time.Time{}
		}
		if err == nil && !stored.Asleep {
			err = d.connect(ctx, in, stored.RunningSince)
		}
		if api.HasCode(err, api.CodeNotFound) {
			defer in.guest.Close()
			return in.store(func(s *state) { s.Gone = true })
		}
		return err
	})
}

// connect needs the turn. since is zero for a sandbox that is known to be paused.
func (d *e2b) connect(ctx context.Context, in *instance, since time.Time) error {
	began, left := time.Now(), d.LongestRun
	if !since.IsZero() {
		left = d.runLeft(since)
	}
	resumed, err := d.cloud.Connect(ctx, in.copyState().Sandbox.SandboxID, min(d.Lease, left))
	if err != nil || (!resumed && !since.IsZero()) {
		return err
	}
	// No connection outlasts a pause, though it may not say so.
	in.guest.Close()
	return in.store(func(s *state) { s.RunningSince = began })
}
