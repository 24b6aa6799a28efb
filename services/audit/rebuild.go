package audit

import (
	"context"
	"fmt"
	"log/slog"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/pkg/api"
)

// Rebuild gives a NATS with empty storage the log as it was when a segment was sealed, by default the
// newest, and returns that seal. The entries stay in the archive, from which the services then read them.
func Rebuild(ctx context.Context, config Config, segment uint64) (api.Seal, error) {
	s, err := open(config)
	if err != nil {
		return api.Seal{}, err
	}
	var end api.Seal
	if segment != 0 {
		end, err = s.archive.Seal(segment)
	} else if end, err = s.archive.Head(end); err == nil && end.Segment == 0 {
		err = fmt.Errorf("%s holds no archive; give --blob-dir the folder that the services had", s.Dir)
	}
	if err != nil {
		return end, err
	}
	return end, s.rebuild(ctx, end)
}

func (s *service) rebuild(ctx context.Context, end api.Seal) error {
	var trim eventlog.Trim
	if _, err := s.extend(ctx, &trim, end); err != nil {
		return err
	}
	return s.Bus.RebuildLog(ctx, trim)
}

func (s *service) rebuildIfLost(ctx context.Context) error {
	if blank, err := s.Bus.IsBlank(ctx); err != nil || !blank {
		return err
	}
	head, err := s.archive.Head(api.Seal{})
	if err != nil || head.Segment == 0 {
		return err
	}
	slog.Warn("the log is gone, so it is rebuilt from the archive", "entries", head.Last, "until", head.Until)
	return s.rebuild(ctx, head)
}
