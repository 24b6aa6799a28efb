package audit

import (
	"context"
	"time"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/store/auditlog"
	"godel.dev/godel/pkg/api"
)

// trim removes from the stream the whole segments that are past the retention and below every checkpoint.
func (s *service) trim(ctx context.Context) error {
	head, err := s.Seal(ctx)
	if err != nil {
		return err
	}
	trim, err := s.trimmed(ctx)
	if err != nil {
		return err
	}
	if stored, err := s.Bus.StoredAt(ctx, max(head.Last, 1)); err != nil {
		return err
	} else if stored.Equal(head.Until) && head.Segment > trim.Segment {
		if err := s.advance(ctx, trim, head); err != nil {
			return err
		}
	}
	return s.Bus.Purge(ctx)
}

func (s *service) advance(ctx context.Context, trim eventlog.Trim, head api.Seal) error {
	history, err := s.archive.History(head.Segment)
	if err != nil {
		return err
	}
	horizon := time.Now().Add(-s.Retention)
	end, err := history.LastBefore(func(seal api.Seal) bool { return seal.Until.After(horizon) })
	if err != nil || end.Last <= trim.Through {
		return err
	}
	floor, err := s.Bus.OldestCheckpoint(ctx)
	if err != nil {
		return err
	}
	end, err = history.LastBefore(func(seal api.Seal) bool { return seal.Until.After(horizon) || seal.Last > floor })
	if err != nil || end.Last <= trim.Through {
		return err
	}
	if matters, err := s.extend(ctx, &trim, end); err != nil || !matters {
		return err
	}
	return s.Bus.NoteTrim(ctx, trim)
}

// extend takes a Trim on to the end of a segment, reading and so checking every record on the way.
func (s *service) extend(ctx context.Context, trim *eventlog.Trim, end api.Seal) (matters bool, err error) {
	history, err := s.archive.History(end.Segment)
	if err != nil {
		return false, err
	}
	trim.Segment, trim.Seal = end.Segment, auditlog.Hash(end)
	err = history.Read(trim.Through, func(record api.LogRecord) error {
		matters = trim.Add(record) || matters
		return ctx.Err()
	})
	return matters, err
}
