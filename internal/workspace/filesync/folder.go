package filesync

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// errChanged is why a change was put off: the file is not what the plan was made for.
var errChanged = errors.New("it is being changed")

// folder is one side's files. It is for one goroutine and one request.
type folder struct {
	ctx  context.Context
	path string
	root int
	// parent is the directory that was used last, at parentPath, or -1.
	parent     int
	parentPath string
	buffer     []byte
	// trash is set on the user's side.
	trash *trash
}

func openFolder(ctx context.Context, path string) (*folder, error) {
	root, err := openAt(unix.AT_FDCWD, path, unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return &folder{ctx: ctx, path: path, root: root, parent: -1, buffer: make([]byte, bufferSize)}, nil
}

func (f *folder) close() {
	f.leave()
	_ = unix.Close(f.root)
}

func (f *folder) leave() {
	if f.parent >= 0 {
		_ = unix.Close(f.parent)
	}
	f.parent = -1
}

func openAt(dir int, name string, flags int, mode uint32) (int, error) {
	for {
		// Opening a FIFO would block.
		descriptor, err := unix.Openat(dir, name, flags|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOCTTY, mode)
		if !errors.Is(err, unix.EINTR) {
			return descriptor, err
		}
	}
}

// place is a name in an open directory.
type place struct {
	dir  int
	name string
}

// locate is valid until the next call. Unlike os.Root it follows no link at all, since one that stays
// inside could still lead to .git or to an ignored folder.
func (f *folder) locate(name string) (place, error) {
	parentPath := parentOf(name)
	if parentPath == "" {
		return place{f.root, name}, nil
	}
	if f.parent < 0 || f.parentPath != parentPath {
		f.leave()
		dir := f.root
		for part := range strings.SplitSeq(parentPath, "/") {
			next, err := place{dir, part}.openDirectory()
			if f.leave(); err != nil {
				return place{}, err
			}
			dir, f.parent = next, next
		}
		f.parentPath = parentPath
	}
	return place{f.parent, path.Base(name)}, nil
}

func (p place) openDirectory() (int, error) {
	return openAt(p.dir, p.name, unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
}

// look has no hash for a file.
func (p place) look(now time.Time) (entry, error) {
	var stat unix.Stat_t
	if err := unix.Fstatat(p.dir, p.name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return entry{}, err
	}
	found := describe(&stat, now)
	if found.kind == link {
		target := make([]byte, maxPath)
		length, err := unix.Readlinkat(p.dir, p.name, target)
		if err != nil {
			return entry{}, err
		}
		found.content = string(target[:length])
	}
	return found, nil
}

// read copies a regular file, and fails with errChanged if that may not have been one state of it.
func (f *folder) read(from place, to io.Writer) error {
	descriptor, err := openAt(from.dir, from.name, unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer unix.Close(descriptor)
	var before, after unix.Stat_t
	if err := unix.Fstat(descriptor, &before); err != nil {
		return err
	}
	if before.Mode&unix.S_IFMT != unix.S_IFREG {
		return errChanged
	}
	for left := before.Size; left > 0; {
		count, err := unix.Read(descriptor, f.buffer)
		switch {
		case f.ctx.Err() != nil:
			return f.ctx.Err()
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return err
		case count == 0:
			return errChanged
		}
		if _, err := to.Write(f.buffer[:count]); err != nil {
			return err
		}
		left -= int64(count)
	}
	if unix.Fstat(descriptor, &after) != nil || stampOf(&before) != stampOf(&after) {
		return errChanged
	}
	return nil
}

func (f *folder) readPath(name string, to io.Writer) error {
	from, err := f.locate(name)
	if err != nil {
		return err
	}
	return f.read(from, to)
}

// hash has an outcome for each path, with the SHA-256 as its content.
func (f *folder) hash(paths []string) []outcome {
	outcomes := make([]outcome, len(paths))
	for index, name := range paths {
		sum := sha256.New()
		err := f.readPath(name, sum)
		outcomes[index] = outcomeOf(entry{content: string(sum.Sum(nil))}, err)
	}
	return outcomes
}
