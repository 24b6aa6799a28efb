// Package sparse reads and copies files without their holes.
package sparse

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Extents calls visit, in order, for each part of a file's first size bytes that is no hole. It moves
// the file's offset.
func Extents(file *os.File, size int64, visit func(at, size int64) error) error {
	for end := int64(0); end < size; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || (err == nil && start >= size) {
			return nil
		}
		if err != nil {
			return err
		}
		if end, err = file.Seek(start, unix.SEEK_HOLE); err != nil {
			return err
		}
		end = min(max(end, start+1), size)
		if err := visit(start, end-start); err != nil {
			return err
		}
	}
	return nil
}

// CopyAt puts the first size bytes of from at an offset in to. The kernel does the copying, and
// shares the blocks where the file system can.
func CopyAt(to *os.File, offset int64, from *os.File, size int64) error {
	return Extents(from, size, func(at, size int64) error {
		_, fromErr := from.Seek(at, io.SeekStart)
		_, toErr := to.Seek(offset+at, io.SeekStart)
		if err := errors.Join(fromErr, toErr); err != nil {
			return err
		}
		_, err := io.Copy(to, io.LimitReader(from, size))
		return err
	})
}

// Copy makes a new file that is like another.
func Copy(to, from string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	copied, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(copied.Truncate(info.Size()), CopyAt(copied, 0, source, info.Size()), copied.Close())
}
