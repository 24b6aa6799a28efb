package ledger

import (
	"slices"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/events"
)

// gap is a time in which Godel could not stop a sandbox, or knows nothing of it. It is not charged.
type gap struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

// skip takes a gap out of a run, which may have some of it already.
func (l *Ledger) skip(id string, skipped gap) {
	run, open := l.Runs[id]
	if !open || skipped.From >= skipped.To {
		return
	}
	var before, after []gap
	for _, other := range run.Gaps {
		switch {
		case other.To < skipped.From:
			before = append(before, other)
		case other.From > skipped.To:
			after = append(after, other)
		default:
			skipped = gap{min(other.From, skipped.From), max(other.To, skipped.To)}
		}
	}
	run.Gaps = slices.Concat(before, []gap{skipped}, after)
	l.Runs[id] = run
}

// skipStorage books stored files up to a gap, and goes on after it.
func (l *Ledger) skipStorage(key string, skipped gap) {
	kept := l.Storage[key]
	l.book(kept, skipped.From)
	kept.From = max(kept.From, skipped.To)
	l.Storage[key] = kept
}

func (l *Ledger) skipHold(hold control.Hold, at int64) {
	l.skip(hold.ID, gap{hold.From.UnixMilli(), min(hold.To.UnixMilli(), at)})
}

// skipRestore charges nothing from the end of a backup until it serves again: whatever the backup has as
// running or stored may have ended a moment after it was taken.
func (l *Ledger) skipRestore(event events.Event) error {
	return control.LogRestored.With(event, func(report control.RestoreReport) {
		unknown := gap{min(report.Until.UnixMilli(), event.Time.UnixMilli()), event.Time.UnixMilli()}
		inCell := func(account int) bool {
			return l.Directory.CellOf(l.Accounts[account].Team) == control.DecidedBy(event)
		}
		for id, run := range l.Runs {
			if inCell(run.Account) {
				l.skip(id, unknown)
			}
		}
		for key, kept := range l.Storage {
			if inCell(kept.Account) {
				l.skipStorage(key, unknown)
			}
		}
	})
}
