// Package overlaystream carries the layers of an overlay into and out of sandboxes whose disks the host never mounts.
//
// A stream is the folder's entries, depth first and by name, with End after each folder's own.
// Unlike tar it keeps holes, and it has no paths, so nothing in it can name another place. It is
// never stored.
package overlaystream

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"godel.dev/godel/pkg/driver"
)

// Kind is what an entry is.
type Kind byte

// The kinds.
const (
	Folder  Kind = 'd'
	End     Kind = 'e'
	File    Kind = 'f'
	Symlink Kind = 'l'
	FIFO    Kind = 'p'
	// Again is a further name of the entry that had its Link first.
	Again Kind = 'h'
	// Other is a whiteout, a device or a socket.
	Other Kind = 'o'
)

// Entry describes a file. A File's extents follow it.
type Entry struct {
	Kind Kind
	Name string
	// Mode has the permissions and nothing else.
	Mode                 uint32
	Owner                driver.Owner
	Seconds, Nanoseconds int64
	// Link is 0 for a file that has one name.
	Link   int64
	Size   int64
	Target string
	// Xattrs are as the file system has them, with the overlay's own.
	Xattrs []Xattr
}

// Xattr is an extended attribute.
type Xattr struct{ Name, Value string }

// ownerXattr carries an Owner, which so is unknown to a VM from an earlier release, and no obstacle.
const ownerXattr, ownerFormat = "godel.owner", "%d:%d"

// Linux's own limits.
const (
	maxName   = 255
	maxTarget = 4095
	maxXattrs = 64 << 10
)

var errDamaged = errors.New("the sandbox sent a listing that cannot be read")

// Reader reads a stream that nobody vouches for.
type Reader struct {
	from *bufio.Reader
	err  error
}

// NewReader reads ahead.
func NewReader(from io.Reader) *Reader { return &Reader{from: bufio.NewReaderSize(from, 64<<10)} }

func (r *Reader) number(least, most int64) int64 {
	if r.err != nil {
		return 0
	}
	var number int64
	if number, r.err = binary.ReadVarint(r.from); r.err == nil && (number < least || number > most) {
		r.err = errDamaged
	}
	if r.err != nil {
		return 0
	}
	return number
}

func (r *Reader) text(most int) string {
	text := make([]byte, r.number(0, int64(most)))
	if r.err == nil {
		_, r.err = io.ReadFull(r.from, text)
	}
	return string(text)
}

func (r *Reader) fault() error {
	if errors.Is(r.err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return r.err
}

// Next returns the next entry. The stream is over after the End of the first.
func (r *Reader) Next() (Entry, error) {
	e := Entry{Kind: Kind(r.number(0, math.MaxUint8))}
	if e.Kind == End {
		return e, nil
	}
	e.Name, e.Mode = r.text(maxName), uint32(r.number(0, 0o7777))
	e.Seconds, e.Nanoseconds = r.number(math.MinInt64, math.MaxInt64), r.number(0, 1e9-1)
	e.Link, e.Size, e.Target = r.number(0, math.MaxInt64), r.number(0, math.MaxInt64), r.text(maxTarget)
	for left, count := maxXattrs, r.number(0, maxXattrs); count > 0 && r.err == nil; count-- {
		x := Xattr{r.text(maxName), r.text(max(left, 0))}
		if x.Name != ownerXattr {
			e.Xattrs, left = append(e.Xattrs, x), left-len(x.Value)
		} else if _, err := fmt.Sscanf(x.Value, ownerFormat, &e.Owner.User, &e.Owner.Group); err != nil || max(e.Owner.User, e.Owner.Group) > driver.OtherIDs {
			r.err = errDamaged
		}
	}
	return e, r.fault()
}

// Extents calls read for each part of a File that is no hole, in order. read must read all of it.
func (r *Reader) Extents(file Entry, read func(at, size int64, data io.Reader) error) error {
	for end := int64(0); ; {
		size := r.number(0, file.Size-end)
		if size == 0 {
			return r.fault()
		}
		at, data := r.number(end, file.Size-size), &io.LimitedReader{R: r.from, N: size}
		if r.err != nil {
			return r.fault()
		}
		if err := read(at, size, data); err != nil {
			return err
		}
		if end = at + size; data.N > 0 {
			return io.ErrUnexpectedEOF
		}
	}
}
