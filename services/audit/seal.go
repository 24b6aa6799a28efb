package audit

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/store/auditlog"
	"godel.dev/godel/pkg/api"
)

// segmentSize is how many bytes of events end a segment.
const segmentSize = 4 << 20

func (s *service) sealOnly(ctx context.Context) error {
	_, err := s.Seal(ctx)
	return err
}

// Seal implements events.Archive.
func (s *service) Seal(ctx context.Context) (api.Seal, error) {
	s.sealing.Lock()
	defer s.sealing.Unlock()
	if s.witnessed.Segment == 0 {
		if err := s.checkWitness(); err != nil {
			return api.Seal{}, err
		}
	}
	for {
		err := s.sealRest(ctx)
		if errors.Is(err, auditlog.ErrTaken) {
			continue
		}
		if err != nil || s.head.Segment == s.witnessed.Segment {
			return s.head, err
		}
		if err := auditlog.WriteHead(s.headFile(), s.head); err != nil {
			return s.head, err
		}
		s.witnessed = s.head
		return s.head, nil
	}
}

func (s *service) headFile() string { return filepath.Join(s.Home, auditlog.HeadFile) }

// checkWitness keeps a head that the archive no longer reaches from being overwritten, since it is the proof.
func (s *service) checkWitness() error {
	witnessed, err := auditlog.ReadHead(s.headFile())
	if errors.Is(err, fs.ErrNotExist) || (err == nil && s.has(witnessed.Segment, auditlog.Hash(witnessed)) == nil) {
		return nil
	}
	kept := fmt.Sprint(s.headFile(), ".", witnessed.Segment)
	slog.Error("the archive no longer reaches the head that was last signed here, which is kept", "file", kept)
	return os.Rename(s.headFile(), kept)
}

func (s *service) has(segment uint64, hash string) error {
	if segment == 0 {
		return nil
	}
	seal, err := s.archive.Seal(segment)
	if err != nil {
		return err
	}
	if auditlog.Hash(seal) != hash {
		return fmt.Errorf("%s is another segment than was sealed", s.archive.Path(segment))
	}
	return nil
}

// trimmed is the log's Trim, provided that it was made with this archive.
func (s *service) trimmed(ctx context.Context) (eventlog.Trim, error) {
	trim, err := s.Bus.Trimmed(ctx)
	if err != nil {
		return trim, err
	}
	if err := s.has(trim.Segment, trim.Seal); err != nil {
		return trim, fmt.Errorf("the log was trimmed into an archive that is not here; give every audit service the same --blob-dir: %w", err)
	}
	return trim, nil
}

func (s *service) sealRest(ctx context.Context) error {
	trim, continues, err := s.locate(ctx)
	if err != nil {
		return err
	}
	if !continues {
		// A server that is behind, or a replica that has just trimmed, makes it seem so too.
		if err := s.Bus.Barrier(ctx); err != nil {
			return err
		}
		if trim, continues, err = s.locate(ctx); err != nil {
			return err
		}
	}
	after, size := s.head.Last, 0
	if !continues {
		after = trim.Through
	}
	var records []api.LogRecord
	write := func() (err error) {
		if continues {
			s.head, err = s.archive.Append(s.Key, s.head, records)
		} else if s.head, err = s.archive.Branch(s.Key, s.head, trim.Segment, records); err == nil {
			slog.Warn("the log is not the one that was archived, so the archive branches; `godeld log-rebuild --segment` can bring back the earlier one",
				"segment", s.head.Segment-1)
		}
		records, size, continues = records[:0], 0, true
		return err
	}
	err = s.Bus.ReplayRecords(ctx, after, func(record api.LogRecord) error {
		records = append(records, record)
		if size += len(record.Events) + len(record.Raw); size < segmentSize {
			return nil
		}
		return write()
	})
	if err != nil || len(records) == 0 {
		return err
	}
	return write()
}

// locate finds the head, and whether the log goes on from it. One that was restored from an older
// backup, or begun anew, does not.
func (s *service) locate(ctx context.Context) (trim eventlog.Trim, continues bool, err error) {
	if trim, err = s.trimmed(ctx); err != nil {
		return trim, false, err
	}
	if s.head, err = s.archive.Head(s.head); err != nil || s.head.Segment == trim.Segment {
		return trim, true, err
	}
	stored, err := s.Bus.StoredAt(ctx, s.head.Last)
	return trim, stored.Equal(s.head.Until), err
}
