package e2b

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"godel.dev/godel/internal/base/backoff"
)

const (
	sweepInterval = 10 * time.Minute
	sweepRetry    = 10 * time.Second
)

func (d *e2b) requestSweep() {
	select {
	case d.sweepNow <- struct{}{}:
	default:
	}
}

func (d *e2b) sweepLoop() {
	for followUp := false; ; {
		pause := sweepInterval
		if followUp {
			// A create that was given up on may take effect a moment later.
			pause = sweepRetry
		}
		if err := errors.Join(d.sweep(d.life), d.pruneTemplates(d.life)); err != nil && d.life.Err() == nil {
			slog.Warn("what this node has left at E2B was not removed; trying again", "error", err)
			pause = 6 * sweepRetry
		}
		select {
		case <-d.life.Done():
			return
		case <-d.sweepNow:
			followUp = true
		case <-time.After(pause):
			followUp = false
		}
		// In an outage each failed create requests a sweep.
		if backoff.Sleep(d.life, time.Second) != nil {
			return
		}
	}
}

// sweep kills this node's sandboxes that are no instance's: those whose create was never answered, or
// took effect twice, and those whose kill failed.
func (d *e2b) sweep(ctx context.Context) error {
	listed, err := d.cloud.List(ctx, nodeKey, d.id)
	for _, found := range listed {
		if in, missing := d.find(found.Metadata[instanceKey]); missing == nil {
			if own := in.copyState().Sandbox.SandboxID; own == "" || own == found.SandboxID {
				continue
			}
		}
		// The server's filter is not trusted with others' sandboxes.
		if found.Metadata[nodeKey] == d.id {
			err = errors.Join(err, d.cloud.Kill(ctx, found.SandboxID))
		}
	}
	return err
}
