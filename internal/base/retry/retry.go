// Package retry repeats work that must outlast an outage of the bus.
package retry

import (
	"context"
	"log/slog"
	"time"
)

// Until calls try until it succeeds or ctx ends, logging each failure and pausing up to 2 s.
func Until(ctx context.Context, what string, try func() error) error {
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		err := try()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		slog.Warn(what+" failed; trying again", "error", err)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}
