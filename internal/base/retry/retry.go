// Package retry repeats work that must outlast an outage of the bus.
package retry

import (
	"context"
	"log/slog"
	"time"

	"godel.dev/godel/internal/base/backoff"
)

// Until calls try until it succeeds or ctx ends, logging each failure and pausing up to 2 s.
func Until(ctx context.Context, what string, try func() error) error {
	for pause := backoff.New(50*time.Millisecond, 2*time.Second); ; {
		err := try()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		slog.Warn(what+" failed; trying again", "error", err)
		if err := pause.Wait(ctx); err != nil {
			return err
		}
	}
}
