package sharefs

import (
	"bytes"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// maxAppendSearch is how far from the end of a file a repeated append looks for its data.
const maxAppendSearch = 64 << 20

// contentLocks let one request at a time change a file, which keeps the accounts exact and a
// repeated append from racing with the first one.
var contentLocks [64]sync.Mutex

func lockContent(f *file) (unlock func()) {
	lock := &contentLocks[f.inode%uint64(len(contentLocks))]
	lock.Lock()
	return lock.Unlock
}

func (s *openedShare) read(f *file, r *request, reply *encoder) error {
	fd, err := s.open(f, unix.O_RDONLY)
	if err != nil {
		return err
	}
	start := len(reply.bytes)
	reply.bytes = slices.Grow(reply.bytes, int(r.count))
	data, err := readAt(fd, reply.bytes[start:start+int(r.count)], r.offset)
	reply.bytes = reply.bytes[:start+len(data)]
	return err
}

// readAt stops short only at the end of the file, as the guest's kernel assumes.
func readAt(fd int, buffer []byte, offset int64) ([]byte, error) {
	filled := 0
	for filled < len(buffer) {
		count, err := unix.Pread(fd, buffer[filled:], offset+int64(filled))
		if count <= 0 {
			return buffer[:filled], err
		}
		filled += count
	}
	return buffer, nil
}

// edit runs change on the opened file and counts what that took or freed in the quota.
func (s *openedShare) edit(f *file, r *request, flags int, change func(fd int, size int64) error) error {
	defer lockContent(f)()
	fd, err := s.open(f, flags)
	if err != nil {
		return err
	}
	if f, err = s.describe(fd, ""); err != nil {
		return err
	}
	// The kernel would let root keep these bits on a program that a guest has rewritten.
	if f.hostMode&setIDBits != 0 {
		if err := setMode(fd, f.hostMode); err != nil {
			return err
		}
	}
	defer s.chargeGrowth(f)
	// An attribute that is not understood may hold set-id bits too.
	if left := f.ownership().withoutSetID(); !r.keepSetID && (left != f.ownership() || f.unknownOwner) {
		if err := s.setOwnership(f, left); err != nil {
			return err
		}
	}
	return change(fd, int64(f.size))
}

func (s *openedShare) chargeGrowth(before *file) {
	if s.Quota == nil {
		return
	}
	if after, err := s.describe(before.fd, ""); err == nil && after.links > 0 {
		s.Quota.charge(cost(after.blocks) - cost(before.blocks))
	}
}

func (s *openedShare) write(f *file, r *request, reply *encoder) error {
	flags := unix.O_WRONLY
	if r.op == opAppend {
		flags = unix.O_RDWR | unix.O_APPEND
	}
	return s.edit(f, r, flags, func(fd int, size int64) error {
		offset, done := r.offset, 0
		if r.op == opAppend {
			offset = size
		}
		if r.op == opAppend && r.repeat {
			var err error
			if done, offset, err = findAppended(fd, r.data, r.offset, size); err != nil {
				return err
			}
		}
		rest := r.data[done:]
		if need := s.growth(fd, offset, len(rest), size); need > 0 {
			if err := s.Quota.reserve(need); err != nil {
				return err
			}
			defer s.Quota.release(need)
		}
		if _, err := unix.Seek(fd, offset, unix.SEEK_SET); err != nil {
			return err
		}
		count, err := unix.Write(fd, rest)
		if err != nil {
			return err
		}
		end, err := unix.Seek(fd, 0, unix.SEEK_CUR)
		reply.numbers(uint64(done+count), uint64(end))
		return err
	})
}

// growth estimates the new bytes on disk that a write takes, if anyone counts them.
func (s *openedShare) growth(fd int, offset int64, length int, size int64) int64 {
	if s.Quota == nil || length == 0 {
		return 0
	}
	hole, err := unix.Seek(fd, offset, unix.SEEK_HOLE)
	if err != nil {
		hole = size
	}
	// An empty file has paid for its first block, and any other hole starts on a block's edge.
	paid := max(wholeBlocks(hole), offset-offset%blockSize, blockSize*int64(bit(size == 0)))
	return wholeBlocks(offset+int64(length)) - paid
}

// findAppended tells how much of data the first attempt added after knownEnd, and where that ends.
func findAppended(fd int, data []byte, knownEnd, size int64) (done int, end int64, err error) {
	if knownEnd > size {
		knownEnd = 0 // Someone has cut the file since.
	}
	start := max(knownEnd, size-maxAppendSearch)
	buffer := make([]byte, min(size-start, 4*maxData))
	for {
		window, err := readAt(fd, buffer, start)
		if err != nil {
			return 0, 0, err
		}
		if index := bytes.Index(window, data); index >= 0 {
			return len(data), start + int64(index+len(data)), nil
		}
		if len(window) < len(buffer) || start+int64(len(window)) >= size {
			return partialWriteLength(window, data, size), size, nil
		}
		start += int64(len(window) - len(data))
	}
}

// partialWriteLength is how much of data is at the end of a file. A fatal signal stops a write only
// between two pages, so the host can have left a part only if the file ends with a page.
func partialWriteLength(tail, data []byte, size int64) int {
	if size%blockSize == 0 && bytes.HasPrefix(data, tail) {
		return len(tail)
	}
	return 0
}

func (s *openedShare) change(f *file, r *request, reply *encoder) error {
	if r.flags&changeSize != 0 {
		if err := s.edit(f, r, unix.O_WRONLY, func(fd int, _ int64) error { return unix.Ftruncate(fd, r.offset) }); err != nil {
			return err
		}
	}
	if r.flags&(changeMode|changeUser|changeGroup) != 0 {
		if kind := f.kind(); kind == unix.S_IFLNK && r.flags&changeMode != 0 || kind == unix.S_IFCHR || kind == unix.S_IFBLK {
			return unix.EPERM
		}
		if err := s.changeOwnership(f, func(now *file) ownership { return changedOwnership(now, r) }); err != nil {
			return err
		}
	}
	if r.flags&changeTimes != 0 {
		if err := setTimes(f.fd, r.accessed, r.modified); err != nil {
			return err
		}
	}
	return s.report(f.fd, "", reply)
}

func setTimes(fd int, accessed, modified unix.Timespec) error {
	return unix.UtimesNanoAt(fd, "", []unix.Timespec{accessed, modified}, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW)
}

func (s *openedShare) sync(f *file) error {
	if !s.Writable {
		return nil
	}
	fd, err := s.open(f, unix.O_RDONLY)
	if err != nil {
		return err
	}
	return unix.Fsync(fd)
}

func readlink(f *file, reply *encoder) error {
	target := make([]byte, unix.PathMax)
	length, err := unix.Readlinkat(f.fd, "", target)
	if errors.Is(err, unix.ENOENT) {
		return unix.EINVAL
	}
	if err != nil {
		return err
	}
	reply.bytes = append(reply.bytes, target[:length]...)
	return nil
}
