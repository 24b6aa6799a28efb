package overlaystream

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"godel.dev/godel/pkg/driver"
)

// Part is a folder, or some of it.
type Part struct {
	Dir string `json:"dir"`
	// Only, unless nil, names the entries of Dir that belong to it. Except has paths below Dir that do not.
	Only   []string `json:"only"`
	Except []string `json:"except,omitempty"`
	// Sticky says that Dir is for everyone's temporary files.
	Sticky bool `json:"sticky,omitempty"`
	// OwnershipOf, if set, says whose the file at a path in Dir is. Otherwise all are the sandbox's user's.
	OwnershipOf func(place string, stat *unix.Stat_t) driver.Ownership `json:"-"`
}

// OwnedAsSeen is a Part's OwnershipOf inside a sandbox whose commands run as that user and group.
func OwnedAsSeen(user, group int) func(string, *unix.Stat_t) driver.Ownership {
	return func(_ string, stat *unix.Stat_t) driver.Ownership {
		return driver.Ownership{Owner: driver.Owner{User: driver.IDOf(int(stat.Uid), user), Group: driver.IDOf(int(stat.Gid), group)}}
	}
}

func (p Part) has(place string) bool {
	return (p.Only == nil || strings.Contains(place, "/") || slices.Contains(p.Only, place)) && !slices.Contains(p.Except, place)
}

// Listing is how a part's files once stood. Without an overlay, it is what tells the changes since.
type Listing struct {
	stamp    stamp
	children map[string]*Listing
}

// stamp changes whenever a file does.
type stamp [5]int64

func stampOf(stat *unix.Stat_t) stamp {
	return stamp{int64(stat.Ino), int64(stat.Mode), stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano()}
}

// walk visits each entry before those in it, and passes over what it may not read.
func (p Part) walk(place string, visit func(place string, stat *unix.Stat_t)) {
	var stat unix.Stat_t
	if unix.Lstat(filepath.Join(p.Dir, place), &stat) != nil {
		return
	}
	if visit(place, &stat); stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return
	}
	entries, _ := os.ReadDir(filepath.Join(p.Dir, place))
	for _, entry := range entries {
		if child := path.Join(place, entry.Name()); p.has(child) {
			p.walk(child, visit)
		}
	}
}

// List returns the part as it is now.
func (p Part) List() *Listing {
	folders := map[string]*Listing{".": {}}
	p.walk("", func(place string, stat *unix.Stat_t) {
		listed := &Listing{stamp: stampOf(stat)}
		if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
			listed.children, folders[path.Clean(place)] = map[string]*Listing{}, listed
		}
		if place != "" {
			folders[path.Dir(place)].children[path.Base(place)] = listed
		}
	})
	return folders["."]
}

// Usage is how many bytes of its disk the part takes.
func (p Part) Usage() (bytes int64) {
	counted := map[uint64]bool{}
	p.walk("", func(_ string, stat *unix.Stat_t) {
		if !counted[stat.Ino] {
			bytes += 512 * stat.Blocks
		}
		if stat.Nlink > 1 && stat.Mode&unix.S_IFMT != unix.S_IFDIR {
			counted[stat.Ino] = true
		}
	})
	return bytes
}

// OpenUp lets the owner read every file and change every folder of the part.
func (p Part) OpenUp() {
	p.walk("", func(place string, stat *unix.Stat_t) {
		mode := uint32(stat.Mode) //nolint:unconvert // 16 bits on macOS
		if needed := map[Kind]uint32{Folder: 0o700, File: 0o400}[kinds[mode&unix.S_IFMT]]; mode&needed != needed {
			_ = unix.Chmod(filepath.Join(p.Dir, place), mode&0o7777|needed)
		}
	})
}

const listingVersion = 1

// Save writes the listing to a file.
func (l *Listing) Save(name string) error {
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	w := writer{to: bufio.NewWriter(file)}
	w.numbers(listingVersion)
	l.write(&w)
	return errors.Join(w.to.Flush(), file.Close())
}

func (l *Listing) write(w *writer) {
	w.numbers(l.stamp[:]...)
	w.numbers(int64(len(l.children)))
	for name, child := range l.children {
		w.texts(name)
		child.write(w)
	}
}

// LoadListing reads what Save wrote.
func LoadListing(name string) (*Listing, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	r := NewReader(file)
	r.number(listingVersion, listingVersion)
	if l := r.listing(); r.err == nil {
		return l, nil
	}
	return nil, &fs.PathError{Op: "read", Path: name, Err: io.ErrUnexpectedEOF}
}

func (r *Reader) listing() *Listing {
	l := &Listing{}
	for index := range l.stamp {
		l.stamp[index] = r.number(math.MinInt64, math.MaxInt64)
	}
	for count := r.number(0, math.MaxInt64); count > 0 && r.err == nil; count-- {
		if l.children == nil {
			l.children = map[string]*Listing{}
		}
		name := r.text(maxName)
		l.children[name] = r.listing()
	}
	return l
}
