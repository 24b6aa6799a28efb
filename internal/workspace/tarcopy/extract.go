package tarcopy

import (
	"archive/tar"
	"bufio"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"godel.dev/godel/pkg/api"
)

// maxNameLength keeps an archive from choosing how deep, and so how slow, a path is.
const maxNameLength = 16 << 10

// extractor writes an archive's entries under a directory. os.Root keeps them inside it. On top
// of that no symlink is ever followed, so that one entry cannot be a way into a neighbour of the
// top entry.
type extractor struct {
	root *os.Root
	// requiredTop is the only top entry allowed, if it is set.
	requiredTop string
	// onlyTop is the archive's top entry, or "." if it has none or several.
	onlyTop string
	// directories are known to be real ones. No entry replaces a directory, so they stay that way.
	directories map[string]bool
	// attributes wait until a directory is full: it may be read-only, and filling it moves its time.
	attributes map[string]attributes
	// parent is the last directory written to, which is usually the next one too.
	parent     *os.Root
	parentName string
	buffer     []byte
}

type attributes struct {
	mode     fs.FileMode
	modified time.Time
}

func attributesOf(entry *tar.Header) attributes {
	return attributes{entry.FileInfo().Mode() & (fs.ModePerm | fs.ModeSticky), entry.ModTime}
}

func newExtractor(directory, requiredTop string) (*extractor, error) {
	root, err := os.OpenRoot(directory)
	if err != nil {
		return nil, err
	}
	return &extractor{
		root:        root,
		requiredTop: requiredTop,
		onlyTop:     contents,
		directories: map[string]bool{contents: true},
		attributes:  map[string]attributes{},
		buffer:      make([]byte, bufferSize),
	}, nil
}

func (e *extractor) close() {
	if e.parent != nil {
		_ = e.parent.Close()
	}
	_ = e.root.Close()
}

func (e *extractor) extract(from io.Reader) error {
	archive := tar.NewReader(bufio.NewReaderSize(endless{from}, bufferSize))
	empty := true
	for {
		entry, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF) && empty && e.requiredTop != "":
			return api.Errorf(api.CodeInvalid, "the archive does not hold %q", e.requiredTop)
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, tar.ErrHeader), errors.Is(err, tar.ErrFieldTooLong):
			return api.Errorf(api.CodeInvalid, "the data is not a valid tar archive")
		case err != nil:
			return err
		case !isCopied(entry.Typeflag):
			continue
		}
		name, top, err := e.checkName(entry.Name)
		if err != nil {
			return err
		}
		if empty {
			e.onlyTop, empty = top, false
		} else if top != e.onlyTop {
			e.onlyTop = contents
		}
		if err := e.write(name, entry, archive); err != nil {
			return about(name, err)
		}
	}
}

func isCopied(kind byte) bool {
	return slices.Contains([]byte{tar.TypeReg, tar.TypeGNUSparse, tar.TypeDir, tar.TypeSymlink, tar.TypeLink}, kind)
}

// endless makes the end of the data an error. A tar.Reader takes it for the end of the archive if
// it falls between two entries, and never reads past a real end marker.
type endless struct{ from io.Reader }

func (r endless) Read(into []byte) (int, error) {
	count, err := r.from.Read(into)
	if err == io.EOF { //nolint:errorlint // Only a bare io.EOF is a clean end.
		err = api.Errorf(api.CodeInvalid, "the archive is truncated")
	}
	return count, err
}

func (e *extractor) checkName(raw string) (name, top string, err error) {
	if len(raw) > maxNameLength {
		return "", "", api.Errorf(api.CodeInvalid, "the archive has a name of over %d bytes", maxNameLength)
	}
	parts := strings.Split(raw, "/")
	if parts[0] == "" || slices.Contains(parts, "..") {
		return "", "", api.Errorf(api.CodeInvalid, "the archive names %q, which is outside the destination", raw)
	}
	if e.requiredTop != "" && parts[0] != e.requiredTop {
		return "", "", api.Errorf(api.CodeInvalid, "the archive names %q, which is not under %q", raw, e.requiredTop)
	}
	return path.Clean(raw), parts[0], nil
}

func (e *extractor) write(name string, entry *tar.Header, data io.Reader) error {
	if entry.Typeflag == tar.TypeDir {
		return e.writeDirectory(name, attributesOf(entry))
	}
	if err := e.enter(path.Dir(name)); err != nil {
		return err
	}
	if existing, err := e.parent.Lstat(path.Base(name)); err == nil && existing.IsDir() {
		return api.Errorf(api.CodeInvalid, "a directory cannot be replaced by a file")
	}
	temporary := temporaryName()
	var err error
	switch entry.Typeflag {
	case tar.TypeSymlink:
		err = e.writeSymlink(temporary, entry)
	case tar.TypeLink:
		err = e.writeHardLink(temporary, entry)
	default:
		err = e.writeFile(temporary, attributesOf(entry), data)
	}
	if err == nil {
		err = e.parent.Rename(temporary, path.Base(name))
	}
	// Renaming a hard link onto another name of the same file leaves both.
	if err != nil || entry.Typeflag == tar.TypeLink {
		_ = e.parent.Remove(temporary)
	}
	return err
}

func (e *extractor) writeDirectory(name string, wanted attributes) error {
	if err := e.makeDirectories(name); err != nil {
		return err
	}
	e.attributes[name] = wanted
	if name == contents {
		return nil
	}
	// Until its real mode is set it must be writable, and no more open to others than it will be.
	return e.root.Chmod(name, wanted.mode|0o700)
}

func (e *extractor) makeDirectories(name string) error {
	if e.directories[name] {
		return nil
	}
	if err := e.makeDirectories(path.Dir(name)); err != nil {
		return err
	}
	err := e.root.Mkdir(name, 0o777)
	if errors.Is(err, fs.ErrExist) {
		var existing fs.FileInfo
		if existing, err = e.root.Lstat(name); err == nil && !existing.IsDir() {
			err = api.Errorf(api.CodeInvalid, "%q exists and is not a directory", name)
		}
	}
	e.directories[name] = err == nil
	return err
}

func (e *extractor) enter(directory string) error {
	if e.parentName == directory {
		return nil
	}
	if err := e.makeDirectories(directory); err != nil {
		return err
	}
	parent, err := e.root.OpenRoot(directory)
	if err != nil {
		return err
	}
	if e.parent != nil {
		_ = e.parent.Close()
	}
	e.parent, e.parentName = parent, directory
	return nil
}

func (e *extractor) writeFile(name string, wanted attributes, data io.Reader) error {
	file, err := e.parent.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	// The wrapper hides ReadFrom, which would allocate a buffer for every file.
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, data, e.buffer)
	if err := errors.Join(err, file.Chmod(wanted.mode), file.Close()); err != nil {
		return err
	}
	return e.parent.Chtimes(name, time.Time{}, wanted.modified)
}

func (e *extractor) writeSymlink(name string, entry *tar.Header) error {
	if err := e.parent.Symlink(entry.Linkname, name); err != nil {
		return err
	}
	directory, err := e.parent.OpenFile(".", os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer directory.Close()
	// Not every file system keeps a symlink's time, and nothing depends on it.
	if modified, err := unix.TimeToTimespec(entry.ModTime); err == nil {
		_ = unix.UtimesNanoAt(int(directory.Fd()), name, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
	}
	return nil
}

func (e *extractor) writeHardLink(name string, entry *tar.Header) error {
	target, _, err := e.checkName(entry.Linkname)
	if err != nil {
		return err
	}
	if !e.directories[path.Dir(target)] {
		return api.Errorf(api.CodeInvalid, "it links to %q, which is not in the archive", target)
	}
	return e.root.Link(target, path.Join(e.parentName, name))
}

// finishDirectories sets modes and times, children first. root is the entry named top, or holds
// all entries if top is empty.
func (e *extractor) finishDirectories(root *os.Root, top string) error {
	depth := func(name string) int {
		if name == contents {
			return 0
		}
		return len(name)
	}
	for _, name := range slices.SortedFunc(maps.Keys(e.attributes), func(a, b string) int { return depth(b) - depth(a) }) {
		wanted := e.attributes[name]
		relative := path.Join(".", strings.TrimPrefix(name, top))
		if err := root.Chtimes(relative, time.Time{}, wanted.modified); err != nil {
			return about(name, err)
		}
		if err := root.Chmod(relative, wanted.mode); err != nil {
			return about(name, err)
		}
	}
	return nil
}
