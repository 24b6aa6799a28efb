package audit

import (
	"context"
	"errors"
	"fmt"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/store/auditlog"
)

// ErrNoHead says that Check has found no fault with the log, but could not read the archive's head.
var ErrNoHead = errors.New("the log cannot be compared with the archive")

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
	head, unreadable := auditlog.Peek(dir)
	if err := bus.Check(ctx, seen, eventlog.Position{Sequence: head.Last, Time: head.Until}); err != nil || unreadable == nil {
		return err
	}
	return fmt.Errorf("%w: %w", ErrNoHead, unreadable)
}
