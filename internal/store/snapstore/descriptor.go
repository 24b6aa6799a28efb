package snapstore

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	folderFlags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	// scratchSize holds any list of attributes, and any value.
	scratchSize = 64 << 10
)

// openAt repeats a call that a signal broke off, as network file systems allow.
func openAt(dir int, name string, flags int, mode uint32) (int, error) {
	for {
		descriptor, err := unix.Openat(dir, name, flags, mode)
		if !errors.Is(err, unix.EINTR) {
			return descriptor, err
		}
	}
}

// fileReader reads an open file from an offset on.
type fileReader struct {
	descriptor int
	offset     int64
}

func (r *fileReader) Read(into []byte) (int, error) {
	count, err := unix.Pread(r.descriptor, into, r.offset)
	switch {
	case errors.Is(err, unix.EINTR):
		return 0, nil
	case err != nil:
		return 0, os.NewSyscallError("read", err)
	case count == 0 && len(into) > 0:
		return 0, io.EOF
	}
	r.offset += int64(count)
	return count, nil
}

func writeAt(descriptor int, data []byte, offset int64) error {
	for len(data) > 0 {
		count, err := unix.Pwrite(descriptor, data, offset)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return os.NewSyscallError("write", err)
		}
		data, offset = data[count:], offset+int64(count)
	}
	return nil
}

// readNames returns a folder's names, sorted.
func readNames(dir int, scratch []byte) (names []string, err error) {
	for len(names) <= maxEntries {
		size, err := unix.ReadDirent(dir, scratch)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return nil, os.NewSyscallError("readdir", err)
		}
		if size == 0 {
			slices.Sort(names)
			return names, nil
		}
		_, _, names = unix.ParseDirent(scratch[:size], -1, names)
	}
	return nil, errTooMany
}

// removeTree is os.RemoveAll for trees whose modes may shut out their owner.
func removeTree(path string) error {
	if err := removeEntry(unix.AT_FDCWD, path, make([]byte, scratchSize)); err != nil {
		return &fs.PathError{Op: "remove", Path: path, Err: err}
	}
	return nil
}

func removeEntry(dir int, name string, scratch []byte) error {
	if unlessAbsent(unix.Unlinkat(dir, name, 0)) == nil {
		return nil
	}
	_ = chmodEntry(dir, name, 0o700)
	folder, err := openAt(dir, name, folderFlags, 0)
	if err != nil {
		return unlessAbsent(err)
	}
	defer unix.Close(folder)
	if err := removeContent(folder, scratch); err != nil {
		return err
	}
	return unlessAbsent(unix.Unlinkat(dir, name, unix.AT_REMOVEDIR))
}

func removeContent(folder int, scratch []byte) error {
	names, err := readNames(folder, scratch)
	for _, name := range names {
		if err := removeEntry(folder, name, scratch); err != nil {
			return err
		}
	}
	return err
}
