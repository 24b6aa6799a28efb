package sftpd

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var errBadMessage = errors.New("the request is cut short")

// request is the fields of a packet that have not been read yet.
type request struct {
	rest []byte
	// short says that a field was missing, and was read as zero.
	short bool
}

func (r *request) take(count uint32) []byte {
	if uint64(count) > uint64(len(r.rest)) {
		r.short, r.rest = true, nil
		return make([]byte, 8)
	}
	taken := r.rest[:count]
	r.rest = r.rest[count:]
	return taken
}

func (r *request) uint32() uint32 { return binary.BigEndian.Uint32(r.take(4)) }
func (r *request) uint64() uint64 { return binary.BigEndian.Uint64(r.take(8)) }
func (r *request) bytes() []byte  { return r.take(r.uint32()) }
func (r *request) string() string { return string(r.bytes()) }

// reply is a packet without its length, kind and id.
type reply []byte

func (r reply) uint32(value uint32) reply { return binary.BigEndian.AppendUint32(r, value) }
func (r reply) uint64(value uint64) reply { return binary.BigEndian.AppendUint64(r, value) }
func (r reply) string(text string) reply  { return append(r.uint32(uint32(len(text))), text...) }

// The flags that say which attributes follow.
const (
	hasSize = 1 << iota
	hasOwner
	hasMode
	hasTimes
)

func (r reply) attributes(stat *unix.Stat_t) reply {
	return r.uint32(hasSize | hasOwner | hasMode | hasTimes).uint64(uint64(stat.Size)).uint32(stat.Uid).uint32(stat.Gid).
		uint32(modeOf(stat)).uint32(uint32(stat.Atim.Sec)).uint32(uint32(stat.Mtim.Sec))
}

func modeOf(stat *unix.Stat_t) uint32 {
	return uint32(stat.Mode) //nolint:unconvert // It has 16 bits on macOS.
}

// attributes are what a client wants a file to have.
type attributes struct {
	flags, uid, gid, mode uint32
	size                  uint64
	accessed, modified    time.Time
}

func (r *request) attributes() (a attributes) {
	if a.flags = r.uint32(); a.flags&hasSize != 0 {
		a.size = r.uint64()
	}
	if a.flags&hasOwner != 0 {
		a.uid, a.gid = r.uint32(), r.uint32()
	}
	if a.flags&hasMode != 0 {
		a.mode = r.uint32() & 0o7777
	}
	if a.flags&hasTimes != 0 {
		a.accessed, a.modified = time.Unix(int64(r.uint32()), 0), time.Unix(int64(r.uint32()), 0)
	}
	return a
}

func (a attributes) modeOr(fallback uint32) uint32 {
	if a.flags&hasMode != 0 {
		return a.mode
	}
	return fallback
}

// apply changes the open file if there is one, which may have lost its name or the right to write it.
func (a attributes) apply(path string, file *os.File) error {
	truncate := func(size int64) error { return os.Truncate(path, size) }
	chown := func(uid, gid int) error { return os.Chown(path, uid, gid) }
	chmod := func(mode uint32) error { return syscall.Chmod(path, mode) }
	chtimes := func(times []unix.Timeval) error { return unix.Utimes(path, times) }
	if file != nil {
		truncate, chown = file.Truncate, file.Chown
		chmod = func(mode uint32) error { return syscall.Fchmod(int(file.Fd()), mode) }
		chtimes = func(times []unix.Timeval) error { return unix.Futimes(int(file.Fd()), times) }
	}
	var err error
	if a.flags&hasSize != 0 {
		err = truncate(int64(a.size))
	}
	// A change of owner clears the set-id bits, so it comes before the mode.
	if a.flags&hasOwner != 0 {
		err = errors.Join(err, chown(int(a.uid), int(a.gid)))
	}
	if a.flags&hasMode != 0 {
		err = errors.Join(err, chmod(a.mode))
	}
	if a.flags&hasTimes != 0 {
		err = errors.Join(err, chtimes([]unix.Timeval{{Sec: a.accessed.Unix()}, {Sec: a.modified.Unix()}}))
	}
	return err
}

// modeText is a mode as `ls -l` shows it.
func modeText(stat *unix.Stat_t) string {
	const kinds = "?pc?d?b?-?l?s???"
	mode := modeOf(stat)
	return string(kinds[mode>>12&0xf]) + fs.FileMode(mode).Perm().String()[1:]
}
