package gateway

import (
	"context"
	"time"

	"godel.dev/godel/pkg/api"
)

const (
	// confirmTimeout is how long a call waits to hear that the view is current.
	confirmTimeout = 2 * time.Second
	// confirmationLife, with the time in which a NATS server notices that it is cut off, is less than
	// a node must be silent before its sandboxes restart elsewhere.
	confirmationLife = 5 * time.Second
)

// awaitCurrent is await for a sandbox that is about to be acted on. Another replica may have resumed a
// paused one a moment ago. One that restarts may have a later generation, of which a gateway that is cut
// off together with its node would know nothing.
func (v *view) awaitCurrent(ctx context.Context, id string, condition func(*api.Sandbox) bool) (*api.Sandbox, error) {
	sandbox, err := v.await(ctx, id, condition)
	if err != nil {
		return nil, err
	}
	confirmed, now := v.confirmed.Load(), time.Now()
	inDoubt := sandbox.Restart.Restarts() && !hasEnded(sandbox) && (confirmed == nil || now.Sub(*confirmed) > confirmationLife)
	if !inDoubt && sandbox.State != api.Paused {
		return sandbox, nil
	}
	confirming, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	if err := v.CatchUp(confirming); err == nil {
		v.confirmed.Store(&now)
	} else if inDoubt {
		return nil, api.Errorf(api.CodeUnavailable, "sandbox %s may have restarted elsewhere, and this gateway cannot read the log; try again", id)
	}
	return v.await(ctx, id, condition)
}
