package natsd

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"godel.dev/godel/internal/base/diskspace"
)

// A reserve has 32 MiB and 256 inodes. It is given up a slice at a time, since whatever has filled the
// disk may take each slice too.
const (
	reserveSlices = 16
	sliceBytes    = 2 << 20
	sliceInodes   = 16
)

// Reserve is a folder that holds room on the log's disk, for when the rest is full.
type Reserve string

func (r Reserve) slice(number int) string { return filepath.Join(string(r), strconv.Itoa(number)) }

func (r Reserve) held() (count int) {
	for count < reserveSlices {
		if _, err := os.Stat(r.slice(count)); err != nil {
			break
		}
		count++
	}
	return count
}

// free is how many slices the disk has room for, by its own account.
func (r Reserve) free() int64 {
	disk, err := diskspace.Of(filepath.Dir(string(r)))
	if err != nil {
		return 0
	}
	if disk.Total.Inodes == 0 {
		return disk.Free.Bytes / sliceBytes
	}
	return min(disk.Free.Bytes/sliceBytes, disk.Free.Inodes/sliceInodes)
}

// hasRoom tries it, since quotas and root's own blocks make the disk's account wrong either way.
func (r Reserve) hasRoom() bool {
	trial := filepath.Join(string(r), "trial")
	defer os.RemoveAll(trial)
	err := occupy(trial, sliceBytes/4, sliceInodes/2)
	return !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT)
}

// Fill takes back what was released, unless that would leave the disk with less than it holds. It
// reports whether the reserve is whole.
func (r Reserve) Fill() bool {
	partial := filepath.Join(string(r), "partial")
	for number := r.held(); number < reserveSlices; number++ {
		if r.free() <= reserveSlices || occupy(partial, sliceBytes, sliceInodes) != nil || os.Rename(partial, r.slice(number)) != nil {
			_ = os.RemoveAll(partial)
			return false
		}
	}
	return true
}

// MakeRoom releases slices until there is room to write, but keeps a share of them, from 0 to 1. It
// reports whether there is room.
func (r Reserve) MakeRoom(keep float64) bool {
	for count := r.held(); !r.hasRoom(); count-- {
		if float64(count) <= keep*reserveSlices || os.RemoveAll(r.slice(count-1)) != nil {
			return false
		}
	}
	return true
}

// Anticipate is MakeRoom that does nothing, and costs next to nothing, while the disk says that it has room.
func (r Reserve) Anticipate(keep float64) {
	if r.free() == 0 {
		r.MakeRoom(keep)
	}
}

// MakeRoomToStart releases more than one write needs, since a start writes many files and may have to
// rebuild the log. It takes the share to keep only if there is no room at all without it.
func (r Reserve) MakeRoomToStart(keep float64) {
	const needed = 12
	for count := r.held(); r.free() < needed && float64(count) > keep*reserveSlices; count-- {
		_ = os.RemoveAll(r.slice(count - 1))
	}
	r.Anticipate(0)
}

// occupy makes a folder that takes up that many bytes and inodes.
func occupy(dir string, bytes int64, inodes int) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for number := range inodes - 1 {
		file, err := os.OpenFile(filepath.Join(dir, strconv.Itoa(number)), os.O_WRONLY|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		if number == 0 {
			err = allocate(file, bytes)
		}
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// writeNoise takes up room even where files are compressed.
func writeNoise(file *os.File, size int64) error {
	if _, err := io.CopyN(file, rand.Reader, size); err != nil {
		return err
	}
	return file.Sync()
}
