// Package tarcopy copies files and directories as tar archives, the way cp -a does.
//
// Entries are written parents first and in name order. Both directions stream, so a slow peer
// holds up the copy instead of growing memory. Modes (but for setuid and setgid), modification
// times and symlinks are kept. Owners are not, hard links are packed as separate files, and
// sockets, FIFOs and devices are left out. Archives are unpacked as if they were hostile.
package tarcopy

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"godel.dev/godel/pkg/api"
)

// contents is the top entry of an archive that holds what is in a directory, without its name.
const contents = "."

const bufferSize = 64 << 10

// TopName returns the name of the top entry that Pack writes for path: its base name, or "." if
// it ends in "/." or has no name of its own.
func TopName(path string) string {
	if base := filepath.Base(path); base != "/" && base != ".." {
		return base
	}
	return contents
}

// Pack writes a tar of the file, symlink or directory at path, whose top entry is TopName(path).
// It writes nothing if path cannot be opened.
func Pack(to io.Writer, path string) error { return PackAs(to, path, TopName(path), nil, time.Time{}) }

// PackAs is Pack with another name for the top entry. If shows is set, each file and directory that it
// refuses, once open, counts as missing. The files get that modification time, unless it is zero.
func PackAs(to io.Writer, path, top string, shows func(*os.File) bool, modified time.Time) error {
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	if !info.IsDir() && !isFileOrSymlink(info) {
		return api.Errorf(api.CodeInvalid, "%q is not a file, a directory or a symlink", path)
	}
	p := newPacker(to)
	p.shows, p.modified = shows, modified
	if err := p.add(anywhere{}, path, top, info); err != nil {
		return err
	}
	return p.finish()
}

// PackFiles writes a tar whose top entry is ".", with only the named files and symlinks under
// root. Names that are absent, or are something else, are left out. modified is as in PackAs.
func PackFiles(to io.Writer, root string, names []string, modified time.Time) error {
	for _, name := range names {
		if !filepath.IsLocal(name) {
			return api.Errorf(api.CodeInvalid, "%q is not a path under %q", name, root)
		}
	}
	directory, err := os.OpenRoot(root)
	if err != nil {
		return err
	}
	defer directory.Close()
	info, err := directory.Stat(".")
	if err != nil {
		return err
	}
	p := newPacker(to)
	p.modified = modified
	if err := p.archive.WriteHeader(header(tar.TypeDir, contents+"/", info)); err != nil {
		return err
	}
	for _, name := range names {
		info, err := directory.Lstat(name)
		if err == nil && isFileOrSymlink(info) {
			err = p.add(directory, name, contents+"/"+filepath.Clean(name), info)
		}
		if err != nil && !vanished(err) {
			return err
		}
	}
	return p.finish()
}

// folder is where names are looked up. Below the top it is an os.Root, so that a directory that
// is swapped for a symlink cannot lead elsewhere, and depth is not limited by PATH_MAX.
type folder interface {
	Readlink(name string) (string, error)
	OpenFile(name string, flag int, perm fs.FileMode) (*os.File, error)
	OpenRoot(name string) (*os.Root, error)
}

type anywhere struct{}

func (anywhere) Readlink(name string) (string, error)   { return os.Readlink(name) }
func (anywhere) OpenRoot(name string) (*os.Root, error) { return os.OpenRoot(name) }
func (anywhere) OpenFile(name string, flag int, perm fs.FileMode) (*os.File, error) {
	return os.OpenFile(name, flag, perm)
}

type packer struct {
	buffered *bufio.Writer
	archive  *tar.Writer
	buffer   []byte
	shows    func(*os.File) bool
	modified time.Time
}

func (p *packer) hides(file *os.File) bool { return p.shows != nil && !p.shows(file) }

func newPacker(to io.Writer) *packer {
	buffered := bufio.NewWriterSize(to, bufferSize)
	return &packer{buffered: buffered, archive: tar.NewWriter(buffered), buffer: make([]byte, bufferSize)}
}

func (p *packer) finish() error {
	if err := p.archive.Close(); err != nil {
		return err
	}
	return p.buffered.Flush()
}

func (p *packer) add(parent folder, name, entry string, info fs.FileInfo) error {
	switch info.Mode().Type() {
	case 0:
		return p.addFile(parent, name, entry)
	case fs.ModeDir:
		return p.addDirectory(parent, name, entry, info)
	case fs.ModeSymlink:
		target, err := parent.Readlink(name)
		if err != nil {
			return about(entry, err)
		}
		link := header(tar.TypeSymlink, entry, info)
		link.Linkname = target
		return p.archive.WriteHeader(link)
	}
	return nil
}

func (p *packer) addDirectory(parent folder, name, entry string, info fs.FileInfo) error {
	directory, err := parent.OpenRoot(name)
	if err != nil {
		return about(entry, err)
	}
	defer directory.Close()
	children, err := p.sortedNames(directory)
	if err != nil {
		return about(entry, err)
	}
	if err := p.archive.WriteHeader(header(tar.TypeDir, entry+"/", info)); err != nil {
		return err
	}
	for _, child := range children {
		info, err := directory.Lstat(child)
		if err == nil {
			err = p.add(directory, child, entry+"/"+child, info)
		}
		if err != nil && !vanished(err) {
			return err
		}
	}
	return nil
}

func (p *packer) addFile(parent folder, name, entry string) error {
	// The name may have become a FIFO since it was looked at, and opening one would block.
	file, err := parent.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return about(entry, err)
	}
	defer file.Close()
	if p.hides(file) {
		return about(entry, fs.ErrNotExist)
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	described := header(tar.TypeReg, entry, info)
	if described.Size = info.Size(); !p.modified.IsZero() {
		described.ModTime = p.modified
	}
	if err := p.archive.WriteHeader(described); err != nil {
		return err
	}
	// The header has promised a size, so a file that grows is cut and one that shrinks is padded.
	_, err = io.CopyBuffer(p.archive, io.LimitReader(io.MultiReader(file, zeros{}), described.Size), p.buffer)
	return err
}

type zeros struct{}

func (zeros) Read(into []byte) (int, error) {
	clear(into)
	return len(into), nil
}

// header leaves out what tar.FileInfoHeader would add: owners, whose names cost a look-up.
func header(kind byte, entry string, info fs.FileInfo) *tar.Header {
	mode := int64(info.Mode().Perm())
	if info.Mode()&fs.ModeSticky != 0 {
		mode |= syscall.S_ISVTX
	}
	return &tar.Header{Typeflag: kind, Name: entry, Mode: mode, ModTime: info.ModTime(), Format: tar.FormatPAX}
}

func (p *packer) sortedNames(directory *os.Root) ([]string, error) {
	listing, err := directory.Open(".")
	if err != nil {
		return nil, err
	}
	defer listing.Close()
	if p.hides(listing) {
		return nil, fs.ErrNotExist
	}
	names, err := listing.Readdirnames(-1)
	slices.Sort(names)
	return names, err
}

func isFileOrSymlink(info fs.FileInfo) bool {
	return info.Mode().IsRegular() || info.Mode().Type() == fs.ModeSymlink
}

func vanished(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// about names the entry in an error, in place of a base name or a temporary one.
func about(entry string, err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	} else if failure, ok := errors.AsType[*os.LinkError](err); ok {
		err = failure.Err
	}
	return fmt.Errorf("%q: %w", entry, err)
}
