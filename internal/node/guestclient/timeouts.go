package guestclient

import (
	"context"

	"godel.dev/godel/internal/wire/guestwire"
)

// RestTimeouts stops the clocks of the running commands' timeouts, or lets them go on.
func (c *Client) RestTimeouts(ctx context.Context, resting bool) error {
	if resting {
		return c.do(ctx, guestwire.Request{Operation: guestwire.OpRestTimeouts})
	}
	return c.do(ctx, guestwire.Request{Operation: guestwire.OpRunTimeouts})
}
