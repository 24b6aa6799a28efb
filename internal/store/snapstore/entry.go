package snapstore

import (
	"iter"
	"slices"
	"strings"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// Limits of one layer.
const (
	maxDepth   = 4096
	maxEntries = 5_000_000
)

var (
	errTooDeep = api.Errorf(api.CodeTooLarge, "folders are nested more than %d deep", maxDepth)
	errTooMany = api.Errorf(api.CodeTooLarge, "one tree has more than %d files and folders", maxEntries)
)

type kind byte

const (
	kindFolder   kind = 'd'
	kindFile     kind = 'f'
	kindSymlink  kind = 'l'
	kindFIFO     kind = 'p'
	kindWhiteout kind = 'w'
)

// entry is a file or folder of a layer. Trees share entries, so one that is complete never changes.
type entry struct {
	name string
	kind kind
	// opaque says that a folder hides those below it.
	opaque   bool
	mode     uint32
	owner    driver.Owner
	modified timestamp
	xattrs   []xattr // by name
	// link is common to the names of one inode.
	link *linkGroup

	size int64
	// data is a symlink's target, or all of a tiny file.
	data string
	// extents are the rest of files, in order. What they leave out is a hole.
	extents []extent

	children []*entry // by name
	// redirect is where a renamed folder was in the layers below. It is resolved before storing.
	redirect string
	// socket marks a whiteout that stands for a socket or a device. It too is resolved before storing.
	socket bool
}

type timestamp struct{ seconds, nanoseconds int64 }

type xattr struct{ name, value string }

// linkGroup is compared by address, which takes a size.
type linkGroup struct{ _ byte }

// extent says that size bytes at a place in a file are those at offset in a chunk.
type extent struct {
	at           int64
	chunk        *chunk
	offset, size int
}

type chunk struct {
	id   digest
	size int
}

func (e *entry) isFolder() bool { return e != nil && e.kind == kindFolder }

// child returns nil if e is no folder or has no such entry.
func (e *entry) child(name string) *entry {
	if e == nil {
		return nil
	}
	index, found := slices.BinarySearchFunc(e.children, name, func(child *entry, name string) int { return strings.Compare(child.name, name) })
	if !found {
		return nil
	}
	return e.children[index]
}

func (e *entry) named(name string) *entry {
	renamed := *e
	renamed.name = name
	return &renamed
}

func (e *entry) walk(visit func(*entry)) {
	visit(e)
	for _, child := range e.children {
		child.walk(visit)
	}
}

func (e *entry) addChunks(to map[chunk]bool) {
	e.walk(func(e *entry) {
		for _, x := range e.extents {
			to[*x.chunk] = true
		}
	})
}

type totals struct {
	bytes int64
	files int
}

func (e *entry) totals() (sums totals) {
	counted := map[*linkGroup]bool{}
	e.walk(func(e *entry) {
		if e.kind == kindFolder || e.kind == kindWhiteout {
			return
		}
		sums.files++
		if e.link != nil && counted[e.link] {
			return
		}
		counted[e.link] = true
		sums.bytes += int64(len(e.data))
		for _, x := range e.extents {
			sums.bytes += int64(x.size)
		}
	})
	return sums
}

// pairs visits the names in either of two sorted lists, with nil for the side that lacks one.
func pairs(left, right []*entry) iter.Seq2[*entry, *entry] {
	return func(yield func(left, right *entry) bool) {
		for len(left) > 0 || len(right) > 0 {
			var l, r *entry
			switch {
			case len(right) == 0 || (len(left) > 0 && left[0].name < right[0].name):
				l, left = left[0], left[1:]
			case len(left) == 0 || right[0].name < left[0].name:
				r, right = right[0], right[1:]
			default:
				l, r, left, right = left[0], right[0], left[1:], right[1:]
			}
			if !yield(l, r) {
				return
			}
		}
	}
}
