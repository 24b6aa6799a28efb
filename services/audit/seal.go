package audit

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/store/auditlog"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// segmentSize is how many bytes of events end a segment.
const segmentSize = 4 << 20

func (s *service) sealOnly(ctx context.Context) error {
	_, err := s.Seal(ctx)
	return err
}

// sealRevocations seals at once when a token is revoked, so that no rebuild of the log brings it back.
func (s *service) sealRevocations(ctx context.Context) error {
	return retry.Until(ctx, "watching for revoked tokens", func() error {
		end, err := s.Bus.End(ctx)
		if err != nil {
			return err
		}
		var sealed uint64
		return s.Bus.Follow(ctx, eventlog.SharedSubjects, end.Sequence, func(entry events.Entry) error {
			if entry.Sequence <= sealed || !slices.ContainsFunc(entry.Events, func(event events.Event) bool { return event.Type == events.TokenRevoked.Name }) {
				return nil
			}
			head, err := s.Seal(ctx)
			sealed = head.Last
			return err
		})
	})
}

// Seal implements events.Archive.
func (s *service) Seal(ctx context.Context) (api.Seal, error) {
	s.sealing.Lock()
	defer s.sealing.Unlock()
	for {
		err := s.sealRest(ctx)
		if errors.Is(err, auditlog.ErrTaken) {
			continue
		}
		if err != nil || s.head.Segment == s.witnessed.Segment {
			return s.head, err
		}
		// Until a seal has succeeded the old head stays, and keeps a rebuild from trusting an archive that is cut.
		if s.witnessed.Segment == 0 {
			if err := s.checkWitness(); err != nil {
				return s.head, err
			}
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
	installation, err := s.Bus.Installation(ctx)
	if err != nil {
		return err
	}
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
	after := s.head.Last
	if !continues {
		after = trim.Through
	}
	if !continues && !installation.MayBranch {
		return fmt.Errorf("%w: it lacks entry %d of the archive, so nothing is sealed", eventlog.ErrDamaged, s.head.Last)
	}
	if err := s.sealAfter(ctx, after, math.MaxUint64, continues, trim.Segment); err != nil || !installation.MayBranch {
		return err
	}
	// A log with no new entry has not branched yet.
	if _, continues, err = s.locate(ctx); err != nil || !continues {
		return err
	}
	installation.MayBranch = false
	if err := s.Bus.SetInstallation(ctx, installation); !errors.Is(err, eventlog.ErrChanged) {
		return err
	}
	return nil
}

// sealAfter adds the entries after one sequence, up to another. Unless they continue the head, they
// branch from the segment base. It stops at a gap, which the archive must never pass on.
func (s *service) sealAfter(ctx context.Context, after, through uint64, continues bool, base uint64) error {
	size := 0
	var records []api.LogRecord
	write := func() (err error) {
		if continues {
			s.head, err = s.archive.Append(s.Key, s.head, records)
		} else if s.head, err = s.archive.Branch(s.Key, s.head, base, records); err == nil {
			slog.Warn("the log is not the one that was archived, so the archive branches; `godeld log-rebuild --segment` can bring back the earlier one",
				"segment", s.head.Segment-1)
		}
		records, size, continues = records[:0], 0, true
		return err
	}
	err := s.Bus.ReplayRecords(ctx, after, func(record api.LogRecord) error {
		if after++; record.Sequence != after {
			return fmt.Errorf("%w: entry %d cannot be read, so nothing more is sealed", eventlog.ErrDamaged, after)
		}
		if records = append(records, record); after == through {
			return auditlog.ErrStop
		}
		if size += len(record.Events) + len(record.Raw); size < segmentSize {
			return nil
		}
		return write()
	})
	if errors.Is(err, auditlog.ErrStop) {
		err = nil
	}
	if err != nil || len(records) == 0 {
		return err
	}
	return write()
}

// locate finds the head, and whether the log goes on from it. One that was restored from an older
// backup, or has lost entries, does not.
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
