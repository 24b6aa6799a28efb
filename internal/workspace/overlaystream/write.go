package overlaystream

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/base/sparse"
	"godel.dev/godel/pkg/driver"
)

// Write sends the part, or with a listing only what has changed since, as an overlay's upper folder
// would hold it. It reaches each entry by its parent's descriptor, so it follows no link.
func (p Part) Write(to io.Writer, since *Listing) error {
	w := writer{part: p, changes: since != nil, to: bufio.NewWriterSize(to, 64<<10), links: map[uint64]int64{}, scratch: make([]byte, maxXattrs)}
	if err := w.entry(unix.AT_FDCWD, p.Dir, "", since); err != nil {
		return err
	}
	return w.to.Flush()
}

// writer leaves the errors of writing to its buffer, which keeps the first.
type writer struct {
	part    Part
	changes bool
	to      *bufio.Writer
	links   map[uint64]int64
	scratch []byte
	// unsent are the unchanged folders above, which are sent only if something in them is.
	unsent []Entry
}

func (w *writer) numbers(numbers ...int64) {
	for _, number := range numbers {
		_, _ = w.to.Write(binary.AppendVarint(w.to.AvailableBuffer(), number))
	}
}

func (w *writer) texts(texts ...string) {
	for _, text := range texts {
		w.numbers(int64(len(text)))
		_, _ = w.to.WriteString(text)
	}
}

func (w *writer) describe(e Entry) {
	above := w.unsent
	w.unsent = nil
	for _, folder := range above {
		w.describe(folder)
	}
	w.numbers(int64(e.Kind))
	w.texts(e.Name)
	w.numbers(int64(e.Mode), e.Seconds, e.Nanoseconds, e.Link, e.Size)
	w.texts(e.Target)
	if e.Owner != (driver.Owner{}) {
		e.Xattrs = append(slices.Clip(e.Xattrs), Xattr{ownerXattr, fmt.Sprintf(ownerFormat, e.Owner.User, e.Owner.Group)})
	}
	w.numbers(int64(len(e.Xattrs)))
	for _, x := range e.Xattrs {
		w.texts(x.Name, x.Value)
	}
}

var kinds = map[uint32]Kind{unix.S_IFDIR: Folder, unix.S_IFREG: File, unix.S_IFLNK: Symlink, unix.S_IFIFO: FIFO}

// entry sends what has that name in dir, and lies at place in the part.
func (w *writer) entry(dir int, name, place string, before *Listing) error {
	var stat unix.Stat_t
	if err := unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	mode := uint32(stat.Mode) //nolint:unconvert // 16 bits on macOS
	e := Entry{Kind: kinds[mode&unix.S_IFMT], Mode: mode & 0o7777, Seconds: stat.Mtim.Sec, Nanoseconds: stat.Mtim.Nsec}
	if place != "" {
		e.Name = name
	}
	if w.part.OwnershipOf != nil {
		own := w.part.OwnershipOf(place, &stat)
		e.Owner, e.Mode = own.Owner, e.Mode|own.SetID
	}
	same := before != nil && before.stamp == stampOf(&stat)
	switch {
	case same && e.Kind != Folder:
		return nil
	case e.Kind == 0:
		e.Kind = Other
	case e.Kind == Folder && w.changes && int(stat.Uid) != os.Geteuid() && os.Geteuid() != 0:
		// Its mode is that of a mount, and none of the sandbox's doing.
		e.Mode = 0o755
		if place == "" && w.part.Sticky {
			e.Mode = 0o1777
		}
	case e.Kind == Folder || stat.Nlink == 1:
	case w.links[stat.Ino] != 0:
		e.Kind, e.Link = Again, w.links[stat.Ino]
	default:
		e.Link = int64(len(w.links) + 1)
		w.links[stat.Ino] = e.Link
	}
	switch e.Kind {
	case Folder, File:
		if needed := neededToRead(e.Kind); mode&needed != needed && os.Geteuid() != 0 && unix.Fchmodat(dir, name, mode&0o7777|needed, 0) == nil {
			defer unix.Fchmodat(dir, name, mode&0o7777, 0) //nolint:errcheck // It was just allowed.
		}
		descriptor, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		file := os.NewFile(uintptr(descriptor), name)
		defer file.Close()
		if e.Xattrs = w.xattrs(descriptor); e.Kind == File {
			e.Size = stat.Size
			return w.file(e, file)
		}
		if same && place != "" {
			w.unsent = append(w.unsent, e)
		} else {
			w.describe(e)
		}
		return w.folder(file, descriptor, place, before)
	case Symlink:
		size, err := unix.Readlinkat(dir, name, w.scratch)
		if err != nil {
			return err
		}
		e.Target = string(w.scratch[:size])
	}
	w.describe(e)
	return nil
}

func neededToRead(kind Kind) uint32 {
	if kind == Folder {
		return 0o500
	}
	return 0o400
}

func (w *writer) xattrs(descriptor int) (xattrs []Xattr) {
	size, _ := unix.Flistxattr(descriptor, w.scratch[:4096])
	for name := range strings.FieldsFuncSeq(string(w.scratch[:max(size, 0)]), func(letter rune) bool { return letter == 0 }) {
		if size, err := unix.Fgetxattr(descriptor, name, w.scratch[:4096]); err == nil {
			xattrs = append(xattrs, Xattr{name, string(w.scratch[:size])})
		}
	}
	return xattrs
}

func (w *writer) folder(folder *os.File, descriptor int, place string, before *Listing) error {
	names, err := folder.Readdirnames(-1)
	if err != nil {
		// The folder has been begun, so this must not pass for one that vanished.
		return errors.New(err.Error())
	}
	var earlier map[string]*Listing
	if before != nil {
		earlier = before.children
	}
	names = slices.AppendSeq(names, maps.Keys(earlier))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		child := path.Join(place, name)
		if !w.part.has(child) {
			continue
		}
		// Only commands are held still, so an upload's partial file can vanish.
		if err := w.entry(descriptor, name, child, earlier[name]); errors.Is(err, fs.ErrNotExist) {
			if earlier[name] != nil {
				w.describe(Entry{Kind: Other, Name: name})
			}
		} else if err != nil {
			return fmt.Errorf("%s/%w", name, err)
		}
	}
	if len(w.unsent) > 0 {
		w.unsent = w.unsent[:len(w.unsent)-1]
	} else {
		w.numbers(int64(End))
	}
	return nil
}

func (w *writer) file(e Entry, file *os.File) error {
	w.describe(e)
	defer w.numbers(0)
	return sparse.Extents(file, e.Size, func(at, size int64) error {
		w.numbers(size, at)
		_, err := io.CopyN(w.to, io.NewSectionReader(file, at, size), size)
		return err
	})
}
