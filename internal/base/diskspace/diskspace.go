// Package diskspace says how much room a file system has left, and how much of it should stay free.
package diskspace

import (
	"fmt"
	"io"
	"math"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const mib = 1 << 20

// Amount is some room on a file system, which can run out of either kind.
type Amount struct{ Bytes, Inodes int64 }

// Plus is the sum of two amounts.
func (a Amount) Plus(b Amount) Amount { return Amount{a.Bytes + b.Bytes, a.Inodes + b.Inodes} }

// Minus is what a has more than b.
func (a Amount) Minus(b Amount) Amount { return Amount{a.Bytes - b.Bytes, a.Inodes - b.Inodes} }

// Space is a file system at one moment. One that has no fixed number of inodes has a Total of none.
type Space struct{ Free, Total Amount }

// Of looks at the file system that dir is on.
func Of(dir string) (Space, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return Space{}, fmt.Errorf("looking at the free space of %s: %w", dir, err)
	}
	block := int64(stat.Bsize) //nolint:unconvert // Its type differs between systems.
	return Space{Free: Amount{int64(stat.Bavail) * block, int64(stat.Ffree)}, Total: Amount{int64(stat.Blocks) * block, int64(stat.Files)}}, nil
}

// Floor is the room that is kept free of large writers. Its least size gives the time to stop a fast one.
func (s Space) Floor() Amount {
	floor := func(total, least, most int64) int64 { return min(max(total/10, min(least, total/3)), most) }
	return Amount{floor(s.Total.Bytes, 384*mib, 2048*mib), floor(s.Total.Inodes, 1<<14, 1<<17)}
}

// Level is the free room of the scarcer kind, as a multiple of its floor.
func (s Space) Level() float64 {
	floor := s.Floor()
	return min(level(s.Free.Bytes, floor.Bytes), level(s.Free.Inodes, floor.Inodes))
}

func level(free, floor int64) float64 {
	if floor <= 0 {
		return math.Inf(1)
	}
	return float64(free) / float64(floor)
}

// Floors gives an amount in the unit of Level.
func (s Space) Floors(amount Amount) float64 {
	floor := s.Floor()
	if level(s.Free.Inodes, floor.Inodes) < level(s.Free.Bytes, floor.Bytes) {
		return float64(amount.Inodes) / float64(floor.Inodes)
	}
	return float64(amount.Bytes) / float64(max(floor.Bytes, 1))
}

// Check comes before a task that will write a known amount, such as a copy. The more that is, the more room
// it must leave, so a large task fails while small ones still succeed. Its error wraps ENOSPC.
func Check(dir string, amount Amount) error { return check(dir, amount, amount) }

// check is for the next part of a task.
func check(dir string, whole, next Amount) error {
	if whole.Bytes <= mib && whole.Inodes <= 256 {
		return nil
	}
	space, err := Of(dir)
	if err != nil {
		return err
	}
	return space.check(whole, next)
}

func (s Space) check(whole, next Amount) error {
	kept := func(whole, floor int64) int64 {
		if whole > floor/16 {
			return floor * 3 / 4
		}
		return floor / 8
	}
	floor, left := s.Floor(), s.Free.Minus(next)
	if bytes := kept(whole.Bytes, floor.Bytes); floor.Bytes > 0 && left.Bytes < bytes {
		return fmt.Errorf("%w: the last %d MiB are kept for smaller writes", unix.ENOSPC, bytes/mib)
	}
	if inodes := kept(whole.Inodes, floor.Inodes); floor.Inodes > 0 && left.Inodes < inodes {
		return fmt.Errorf("%w: the last %d inodes are kept for smaller writes", unix.ENOSPC, inodes)
	}
	return nil
}

// Claim is Check for a task whose size shows only as it goes, such as the saving of a sandbox.
type Claim struct {
	// Dir is on the file system. With "" nothing is refused.
	Dir   string
	taken atomic.Int64
}

// Take comes before a write of that size.
func (c *Claim) Take(bytes int64) error {
	if c.Dir == "" {
		return nil
	}
	return check(c.Dir, Amount{Bytes: c.taken.Add(bytes)}, Amount{Bytes: bytes})
}

// Writer takes room for all that it passes on.
func (c *Claim) Writer(to io.Writer) io.Writer { return claimWriter{c, to} }

type claimWriter struct {
	claim *Claim
	to    io.Writer
}

func (w claimWriter) Write(data []byte) (int, error) {
	if err := w.claim.Take(int64(len(data))); err != nil {
		return 0, err
	}
	return w.to.Write(data)
}
