package scheduler

import (
	"context"
	"slices"
	"time"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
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

// setSource names the cell in the decisions of a core, which knows of none.
func (t *term) setSource(decisions []events.Event) {
	for index := range decisions {
		decisions[index].Source = control.SchedulerSource(t.Cell)
	}
}

// followCells begins to copy, if there is more than one cell.
func (t *term) followCells(ctx context.Context) {
	if t.cells.following || (t.Cell == api.DefaultCell && !t.state.Directory.HasCells()) {
		return
	}
	t.cells.following = true
	after := t.cells.copied
	t.readers.Go(func() error {
		return retry.Until(ctx, "reading the other cells' configuration", func() error {
			return t.Bus.Follow(ctx, eventlog.SharedSubjects, after, func(entry events.Entry) error {
				after = entry.Sequence
				return t.send(ctx, configInput(entry))
			})
		})
	})
}

// copyUntil lets a request count on the token or the quota that was set just before it. All that the
// default cell can lack is a token of another's, which only a revocation asks about.
func (t *term) copyUntil(ctx context.Context, request control.Request, received time.Time) error {
	needed := t.Cell != api.DefaultCell || request.Event.Type == events.RevokeRequest.Name
	if !needed || !t.cells.following || t.cells.current.After(received) {
		return nil
	}
	t.cells.current = time.Now()
	_, err := t.Bus.Replay(ctx, eventlog.SharedSubjects, t.cells.copied, func(entry events.Entry) error { return t.copyEntry(ctx, entry) })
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
	shared := slices.DeleteFunc(entry.Events, func(event events.Event) bool { return !control.IsShared(event) })
	return t.record(ctx, []events.Event{control.ConfigCopied.New(t.meta(entry.Sequence), control.CopiedConfig{Sequence: entry.Sequence, Events: shared})})
}

func (t *term) applyCopy(event events.Event) error {
	copied, err := control.ConfigCopied.Data(event)
	if err != nil {
		return err
	}
	t.cells.copied = copied.Sequence
	return t.apply(copied.Events)
}
