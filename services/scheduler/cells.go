package scheduler

import (
	"context"
	"slices"
	"time"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/pkg/events"
)

// cells is how far a term knows what other cells have configured. It copies that into its own
// decisions, so that its state stays a fold of those alone.
type cells struct {
	following bool
	// copied is the last entry that was looked at.
	copied uint64
	// current is a time before which nothing was written that has not been copied.
	current time.Time
}

// sign names the cell in the decisions of a core, which knows of none.
func (t *term) sign(decisions []events.Event) {
	for index := range decisions {
		decisions[index].Source = events.SchedulerSource(t.Cell)
	}
}

// followCells begins to copy, if there is more than one cell.
func (t *term) followCells(ctx context.Context) {
	if t.cells.following || (t.Cell == events.DefaultCell && !t.state.Directory.HasCells()) {
		return
	}
	t.cells.following = true
	after := t.cells.copied
	t.readers.Go(func() error {
		return retry.Until(ctx, "reading the other cells' configuration", func() error {
			return t.Bus.Follow(ctx, events.SharedSubjects, after, func(entry events.Entry) error {
				after = entry.Sequence
				return t.send(ctx, func(ctx context.Context) error { return t.copyEntry(ctx, entry) })
			})
		})
	})
}

// copyUntil lets a request count on the token or the quota that was set just before it. All that the
// main cell can lack is a token of another's, which only a revocation asks about.
func (t *term) copyUntil(ctx context.Context, request events.Request, received time.Time) error {
	needed := t.Cell != events.DefaultCell || request.Event.Type == events.RevokeRequest.Name
	if !needed || !t.cells.following || t.cells.current.After(received) {
		return nil
	}
	t.cells.current = time.Now()
	_, err := t.Bus.Replay(ctx, events.SharedSubjects, t.cells.copied, func(entry events.Entry) error { return t.copyEntry(ctx, entry) })
	return err
}

func (t *term) copyEntry(ctx context.Context, entry events.Entry) error {
	if entry.Sequence <= t.cells.copied {
		return nil
	}
	if entry.Cell == t.Cell {
		t.cells.copied = entry.Sequence
		return nil
	}
	shared := slices.DeleteFunc(entry.Events, func(event events.Event) bool { return !events.IsShared(event) })
	return t.decide(ctx, []events.Event{events.ConfigCopied.New(t.meta(entry.Sequence), events.Copy{Sequence: entry.Sequence, Events: shared})})
}

func (t *term) applyCopy(event events.Event) error {
	copied, err := events.ConfigCopied.Data(event)
	if err != nil {
		return err
	}
	t.cells.copied = copied.Sequence
	return t.apply(copied.Events)
}
