package audit

import (
	"context"
	"errors"
	"fmt"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/store/auditlog"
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
	var trim eventlog.Trim
	if _, err := s.extend(ctx, &trim, end); err != nil {
		return end, err
	}
	return end, s.Bus.RebuildLog(ctx, trim)
}

// Salvage seals what a damaged log still has beyond the archive, reads the whole archive, and returns it
// as the Trim from which eventlog.Bus.RebuildLog makes a sound log. It fails if the archive is in doubt too.
func Salvage(ctx context.Context, config Config) (trim eventlog.Trim, err error) {
	s, err := open(config)
	if err != nil {
		return trim, err
	}
	if s.head, err = s.archive.Head(api.Seal{}); err != nil {
		return trim, err
	}
	if witnessed, err := auditlog.ReadHead(s.headFile()); err == nil {
		if err := s.has(witnessed.Segment, auditlog.Hash(witnessed)); err != nil {
			return trim, fmt.Errorf("the archive does not reach the head that was last signed here: %w", err)
		}
	}
	if err := s.sealSoundTail(ctx); err != nil {
		return trim, err
	}
	if s.head.Segment == 0 {
		return trim, fmt.Errorf("%s holds no archive", s.Dir)
	}
	_, err = s.extend(ctx, &trim, s.head)
	return trim, err
}

// sealSoundTail adds the entries that follow the head without a gap, unless they are another log's.
func (s *service) sealSoundTail(ctx context.Context) error {
	if end, err := s.Bus.End(ctx); err != nil || end.Sequence <= s.head.Last {
		return err
	}
	if s.head.Last > 0 {
		if stored, err := s.Bus.StoredAt(ctx, s.head.Last); err != nil || (!stored.IsZero() && !stored.Equal(s.head.Until)) {
			return err
		}
	}
	sound, err := s.Bus.Scan(ctx, s.head.Last)
	if err != nil && !errors.Is(err, eventlog.ErrDamaged) {
		return err
	}
	if sound == s.head.Last {
		return nil
	}
	return s.sealAfter(ctx, s.head.Last, sound, true, 0)
}
