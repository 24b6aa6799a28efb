package buildstep

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
)

// Selection is the sources of a COPY.
type Selection struct {
	// Patterns may have wildcards. Of a folder they select the contents.
	Patterns []string `json:"patterns"`
	// Parents keeps each match's path, from the root or from a "/./" in its pattern. "**" then spans folders.
	Parents bool `json:"parents,omitempty"`
	// Literal says that no character is a wildcard.
	Literal bool `json:"literal,omitempty"`
	// NoHardLinks gives each name of a file its content, so that any of them can be left out.
	NoHardLinks bool `json:"no_hard_links,omitempty"`
}

// Tree is a build's context or an image. Neither ".." nor a link leads out of it: they are read as if Root were "/".
type Tree struct {
	Root string
	// Hides, if set, gets paths from Root. whole says that nothing inside a hidden folder is shown either.
	Hides func(name string) (hidden, whole bool)
	// KeepsOwners is false if all files are to be root's.
	KeepsOwners bool
}

// File is one entry of a selection. Its Name starts at the destination, and is "." for a selected folder itself.
type File struct {
	*tar.Header
	// Path is where it is.
	Path string
}

const looseRecord = "GODEL.loose"

// MarkLoose says that a file was selected by itself. It then takes the destination's name, unless that is a folder.
func MarkLoose(header *tar.Header) { header.PAXRecords = map[string]string{looseRecord: "1"} }

// IsLoose reports whether MarkLoose was called.
func IsLoose(header *tar.Header) bool { return header.PAXRecords[looseRecord] != "" }

// CopyTo writes a regular file's content, and for any other does nothing.
func (f File) CopyTo(to io.Writer, buffer []byte) error {
	if f.Typeflag != tar.TypeReg {
		return nil
	}
	file, err := os.OpenFile(f.Path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	count, err := io.CopyBuffer(to, io.LimitReader(file, f.Size), buffer)
	if err == nil && count < f.Size {
		return fmt.Errorf("%s changed while it was read", f.Path)
	}
	return err
}

// MissingError is about a source without wildcards.
type MissingError struct {
	Name string
	// Hidden says that it is there, but that Hides leaves it out.
	Hidden bool
}

func (e *MissingError) Error() string { return fmt.Sprintf("there is no %q to copy", e.Name) }

// Walk visits the selected files, folders and links in a fixed order. A visit to a folder may return fs.SkipDir.
func (t Tree) Walk(selection Selection, visit func(File) error) error {
	w := walker{Tree: t, Selection: selection, visit: visit, firstNames: map[[2]uint64]string{}}
	for _, pattern := range selection.Patterns {
		if err := w.walkPattern(pattern); err != nil {
			return err
		}
	}
	return nil
}

func (t Tree) path(name string) string { return path.Join(t.Root, name) }

func (t Tree) hides(name string) (hidden, whole bool) {
	if t.Hides == nil || name == "." {
		return false, false
	}
	return t.Hides(name)
}

func inside(name string) string { return path.Join(".", path.Join("/", name)) }

// resolve follows every link in a path, whose end need not exist. The result starts at the root.
func (t Tree) resolve(name string) (string, error) {
	const maxLinks = 40
	at, links := ".", 0
	for rest := strings.Split(name, "/"); len(rest) > 0; {
		next := inside(at + "/" + rest[0])
		rest = rest[1:]
		target, err := os.Readlink(t.path(next))
		if hidden, _ := t.hides(next); err != nil || next == "." {
			at = next
			continue
		} else if hidden {
			return "", &MissingError{Name: name, Hidden: true}
		}
		if links++; links > maxLinks {
			return "", fmt.Errorf("%q: %w", name, syscall.ELOOP)
		}
		if rest = append(strings.Split(target, "/"), rest...); path.IsAbs(target) {
			at = "."
		}
	}
	return at, nil
}

type walker struct {
	Tree
	Selection
	visit func(File) error
	// firstNames has the files with several names, by device and inode.
	firstNames map[[2]uint64]string
	// above are folders that are visited only once something inside them is.
	above   []File
	visited int
}

func (w *walker) walkPattern(pattern string) error {
	pivot := 0
	if before, _, found := strings.Cut(pattern, "/./"); found && inside(before) != "." {
		pivot = strings.Count(inside(before), "/") + 1
	}
	name := inside(pattern)
	if w.Literal || !strings.ContainsAny(name, `*?[\`) {
		return w.walkMatch(name, pivot)
	}
	if _, err := path.Match(name, ""); err != nil {
		return fmt.Errorf("%q: %w", pattern, err)
	}
	matches := w.glob(".", strings.Split(name, "/"))
	slices.Sort(matches)
	for _, match := range slices.Compact(matches) {
		if err := w.walkMatch(match, pivot); err != nil && !errors.As(err, new(*MissingError)) {
			return err
		}
	}
	return nil
}

func (w *walker) glob(dir string, parts []string) (matches []string) {
	if len(parts) == 0 {
		return []string{dir}
	}
	resolved, err := w.resolve(dir)
	if hidden, whole := w.hides(resolved); err != nil || (hidden && whole) {
		return nil
	}
	entries, _ := os.ReadDir(w.path(resolved))
	spans := w.Parents && parts[0] == "**"
	if spans {
		matches = w.glob(dir, parts[1:])
	}
	for _, entry := range entries {
		if matched, _ := path.Match(parts[0], entry.Name()); matched && !spans {
			matches = append(matches, w.glob(path.Join(dir, entry.Name()), parts[1:])...)
		} else if spans && entry.IsDir() && len(parts) > 1 {
			matches = append(matches, w.glob(path.Join(dir, entry.Name()), parts)...)
		}
	}
	return matches
}

// walkMatch leaves the first pivot parts of the path out of the names, if it keeps the parents.
func (w *walker) walkMatch(match string, pivot int) error {
	resolved, err := w.resolve(match)
	if w.Parents {
		resolved, err = w.resolve(path.Dir(match))
		resolved = path.Join(resolved, path.Base(match))
	}
	if err != nil {
		return err
	}
	info, err := os.Lstat(w.path(resolved))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return &MissingError{Name: match}
	} else if err != nil {
		return err
	}
	name, before := ".", w.visited
	if w.above = nil; w.Parents {
		parts := strings.Split(match, "/")
		name = inside(path.Join(parts[min(pivot, len(parts)):]...))
		w.addParents(parts, pivot)
	} else if !info.IsDir() {
		name = path.Base(match)
	}
	if err := w.walkEntry(resolved, name, info, !w.Parents && !info.IsDir()); err != nil || w.visited > before {
		return err
	}
	hidden, _ := w.hides(resolved)
	return &MissingError{Name: match, Hidden: hidden}
}

func (w *walker) addParents(parts []string, pivot int) {
	for end := pivot + 1; end < len(parts); end++ {
		resolved, _ := w.resolve(path.Join(parts[:end]...))
		if info, err := os.Lstat(w.path(resolved)); err == nil && info.IsDir() {
			file, _ := w.describe(resolved, path.Join(parts[pivot:end]...), info)
			w.above = append(w.above, file)
		}
	}
}

func (w *walker) walkEntry(at, name string, info fs.FileInfo, loose bool) error {
	hidden, whole := w.hides(at)
	if kind := info.Mode().Type(); (hidden && (whole || !info.IsDir())) || kind&^(fs.ModeDir|fs.ModeSymlink) != 0 {
		return nil
	}
	file, err := w.describe(at, name, info)
	if err != nil {
		return err
	}
	if loose {
		MarkLoose(file.Header)
	} else {
		w.linkToFirst(file, info)
	}
	depth := len(w.above)
	defer func() { w.above = w.above[:min(depth, len(w.above))] }()
	if w.above = append(w.above, file); !hidden {
		if err := w.flush(); errors.Is(err, fs.SkipDir) {
			return nil
		} else if err != nil {
			return err
		}
	}
	if !info.IsDir() {
		return nil
	}
	return w.walkFolder(at, name)
}

func (w *walker) walkFolder(at, name string) error {
	entries, err := os.ReadDir(w.path(at))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		info, err := entry.Info()
		if err == nil {
			err = w.walkEntry(path.Join(at, entry.Name()), path.Join(name, entry.Name()), info, false)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// flush visits all that waits. Only the last visit can skip a folder.
func (w *walker) flush() (err error) {
	for _, file := range w.above {
		w.visited++
		if err = w.visit(file); err != nil && !errors.Is(err, fs.SkipDir) {
			break
		}
	}
	w.above = nil
	return err
}

func (w *walker) describe(at, name string, info fs.FileInfo) (file File, err error) {
	own := attributesOf(info)
	file = File{Path: w.path(at), Header: &tar.Header{Name: name, Mode: int64(own.Mode), ModTime: info.ModTime(), Format: tar.FormatPAX}}
	if w.KeepsOwners {
		file.Uid, file.Gid = own.UID, own.GID
	}
	switch {
	case info.IsDir():
		file.Typeflag = tar.TypeDir
	case info.Mode().IsRegular():
		file.Typeflag, file.Size = tar.TypeReg, info.Size()
	default:
		file.Typeflag = tar.TypeSymlink
		file.Linkname, err = os.Readlink(file.Path)
	}
	return file, err
}

func (w *walker) linkToFirst(file File, info fs.FileInfo) {
	stat := info.Sys().(*syscall.Stat_t)
	if w.NoHardLinks || file.Typeflag != tar.TypeReg || stat.Nlink < 2 {
		return
	}
	inode := [2]uint64{uint64(stat.Dev), stat.Ino} //nolint:unconvert // 32 bits on macOS
	if first, seen := w.firstNames[inode]; seen && first != file.Name {
		file.Typeflag, file.Linkname, file.Size = tar.TypeLink, first, 0
	} else {
		w.firstNames[inode] = file.Name
	}
}
