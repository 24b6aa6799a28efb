package billing

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/ledger"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// ledgerView keeps a ledger up with the log.
type ledgerView struct {
	*eventlog.Fold[*ledger.Ledger]
	bus *eventlog.Bus
}

func loadLedger(ctx context.Context, bus *eventlog.Bus) (*ledgerView, error) {
	restore := func(stored **ledger.Ledger) *ledger.Ledger {
		return ledger.Restore(*cmp.Or(stored, new(*ledger.Ledger)))
	}
	fold, err := eventlog.LoadFold(ctx, bus, "billing", ledger.Version, restore, func(l *ledger.Ledger, event events.Event) {
		// It would never read any better, and stopping here would leave every budget unwatched.
		if err := l.Apply(event); err != nil {
			slog.Error("the ledger skips an event that it cannot read", "id", event.ID, "error", err)
		}
	})
	return &ledgerView{fold, bus}, err
}

// readCurrent shows look a ledger that has all that was decided before now.
func (v *ledgerView) readCurrent(ctx context.Context, look func(l *ledger.Ledger, now time.Time)) error {
	now := time.Now()
	if err := v.CatchUp(ctx); err != nil {
		return api.Errorf(api.CodeUnavailable, "billing has not caught up with the log: %v", err)
	}
	v.Read(func(l *ledger.Ledger) { look(l, now) })
	return nil
}

func (v *ledgerView) report(ctx context.Context, caller api.Caller, query api.UsageQuery) (rows []api.UsageRow, err error) {
	if err := v.readCurrent(ctx, func(l *ledger.Ledger, now time.Time) { rows, err = l.Report(query, caller, now) }); err != nil {
		return nil, err
	}
	return rows, err
}
