package eventlog

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/natsbus"
	"godel.dev/godel/pkg/events"
)

// MarkRestored says that the log has been replaced by one that reaches only to a time. It tells each
// cell's scheduler, and makes this a new installation, whose first seal may branch the archive.
func (b *Bus) MarkRestored(ctx context.Context, until time.Time) error {
	cells, err := b.cells(ctx)
	if err != nil {
		return err
	}
	lost := Period{From: until.UTC(), Until: time.Now().UTC()}
	for _, cell := range cells {
		meta := events.Meta{ID: rand.Text(), Source: control.NodeSource(control.RestoreNode), Subject: cell, Time: lost.Until}
		if _, err := b.Append(ctx, ObservationSubject(cell, control.RestoreNode), control.ObservedRestore.New(meta, control.RestoreReport{Until: lost.From})); err != nil {
			return err
		}
	}
	before, err := b.Installation(ctx)
	if err != nil {
		return err
	}
	return b.SetInstallation(ctx, Installation{ID: rand.Text(), Origin: Restored, MayBranch: true, Lost: append(before.RecentlyLost(), lost), revision: before.revision})
}

// cells lists those that have decided something.
func (b *Bus) cells(ctx context.Context) ([]string, error) {
	stream, err := b.conn.Stream(ctx, LogStream)
	if err != nil {
		return nil, err
	}
	info, err := natsbus.Retry(ctx, b.conn, func(ctx context.Context) (*jetstream.StreamInfo, error) {
		return stream.Info(ctx, jetstream.WithSubjectFilter(allDecisions))
	})
	if err != nil {
		return nil, err
	}
	trim, err := b.Trimmed(ctx)
	cells := map[string]bool{}
	for _, subjects := range []map[string]uint64{info.State.Subjects, trim.Subjects} {
		for subject := range subjects {
			if matchesAny([]string{allDecisions}, subject) {
				cells[cellOf(subject)] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(cells)), err
}
