package node

import (
	"io"
	"math"

	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/pkg/api"
)

// outputLimit is the most output that a job may have.
func (s *spec) outputLimit() api.Size {
	if s.MaxStorage > 0 {
		return min(s.Request.Disk, s.MaxStorage)
	}
	return s.Request.Disk
}

// storageLeft is what the team's quota had left when the sandbox started.
func (s *spec) storageLeft() api.Size {
	if s.MaxStorage > 0 {
		return s.MaxStorage - s.Stored
	}
	return math.MaxInt64
}

// spareRoom bounds blobs that can be made again. Once they pass it, or find the disk full, they are
// dropped without an error, so that their writer still gets to its end.
type spareRoom struct {
	left     api.Size
	exceeded bool
}

func (r *spareRoom) writer(to io.Writer) io.Writer { return spareWriter{r, to} }

type spareWriter struct {
	room *spareRoom
	to   io.Writer
}

func (w spareWriter) Write(data []byte) (int, error) {
	if w.room.left -= api.Size(len(data)); w.room.left < 0 || w.room.exceeded {
		w.room.exceeded = true
	} else if _, err := w.to.Write(data); diskspace.IsFull(err) {
		w.room.exceeded = true
	} else if err != nil {
		return 0, err
	}
	return len(data), nil
}
