package audit

import (
	"context"
	"log/slog"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/store/auditlog"
)

// Check fails with eventlog.ErrDamaged if the log has a gap, is behind the archive in dir, or lacks
// an entry that was seen in it. A log that an operator has just replaced may be behind.
func Check(ctx context.Context, bus *eventlog.Bus, dir string, seen eventlog.Position) error {
	// The record comes first, since the archive branches before the record changes.
	installation, err := bus.Installation(ctx)
	if err != nil {
		return err
	}
	if installation.MayBranch {
		return bus.Check(ctx)
	}
	head, err := auditlog.Peek(dir)
	if err != nil {
		slog.Error("the log cannot be compared with the archive", "error", err)
	}
	return bus.Check(ctx, seen, eventlog.Position{Sequence: head.Last, Time: head.Until})
}
