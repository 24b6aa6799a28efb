package scheduler

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// batchLimit is the size at which decisions are committed although inputs wait, so that a burst does
// not delay its first answers.
const batchLimit = 64 * api.KiB

func (t *term) lead(ctx context.Context) error {
	slog.Info("leading", "cell", t.Cell)
	if t.Cell == api.DefaultCell {
		stop, err := t.Bus.AnswerAccountQueries(t.accounts.attempted)
		if err != nil {
			return err
		}
		defer stop()
	}
	for name := range t.state.Nodes {
		t.heard[name] = t.state.Now
	}
	t.readers, ctx = errgroup.WithContext(ctx)
	t.followNodes(ctx)
	t.followCells(ctx)
	for name := range t.state.Directory.Teams {
		t.serveTeam(ctx, name)
	}
	t.readers.Go(func() error {
		return retry.Until(ctx, "copying facts to the teams", func() error { return t.accounts.relay.Run(ctx) })
	})
	t.readers.Go(func() error { return t.sendChecks(ctx) })
	t.Ready()
	t.readers.Go(func() error { return t.serve(ctx) })
	return t.readers.Wait()
}

// serve is the leader's loop: it handles an input, schedules what that has made possible, and commits.
// Only its goroutine touches the state.
func (t *term) serve(ctx context.Context) error {
	alarm := time.NewTimer(0)
	defer alarm.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-alarm.C:
		case next := <-t.inputs:
			if err := t.handle(ctx, next); err != nil {
				return err
			}
		}
		if err := t.schedule(ctx); err != nil {
			return err
		}
		if len(t.inputs) == 0 || t.pendingSize > batchLimit {
			if err := t.commit(ctx); err != nil {
				return err
			}
		}
		if deadline := t.state.NextDeadline(time.Now()); !deadline.IsZero() {
			alarm.Reset(time.Until(deadline))
		}
	}
}

// schedule records all that the state calls for, such as the start of a sandbox that was just queued.
func (t *term) schedule(ctx context.Context) error {
	for {
		decisions := t.state.Next(time.Now())
		if len(decisions) == 0 {
			return nil
		}
		if err := t.record(ctx, decisions); err != nil {
			return err
		}
	}
}

// record applies one decision and adds it to the pending entry, after committing the entry if both do not fit.
func (t *term) record(ctx context.Context, decisions []events.Event) error {
	size := control.EncodedSize(decisions...)
	if t.pendingSize+size > control.MaxEntrySize {
		if err := t.commit(ctx); err != nil {
			return err
		}
	}
	t.setSource(decisions)
	t.pending, t.pendingSize = append(t.pending, decisions...), t.pendingSize+size
	return t.apply(decisions)
}

// commit writes the pending entry to the log.
func (t *term) commit(ctx context.Context) error {
	if len(t.pending) == 0 {
		return nil
	}
	cursors := t.state.RecordCursors(time.Now(), t.read)
	t.setSource(cursors)
	if err := t.apply(cursors); err != nil {
		return err
	}
	decisions, previous := slices.Concat(t.pending, cursors), t.committed
	sequence, err := t.Bus.Commit(ctx, t.Cell, previous, decisions)
	if err != nil {
		return err
	}
	t.updateMetrics(t.pending)
	t.pending, t.pendingSize, t.read = nil, 0, control.Cursors{}
	t.serveConfigured(ctx, previous)
	t.markCommitted(ctx, events.Entry{Sequence: sequence, Events: decisions})
	return nil
}
