package sharefs

import (
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	blockSize = 4096
	// cooldownFactor keeps a guest that writes to a full volume from making the host measure all the time.
	cooldownFactor = 4
	// maxDepth bounds the descriptors that a measurement holds.
	maxDepth = 512
)

// Quota bounds the bytes on disk of one volume, and is shared by all of its users. It measures when
// first needed, charges for what Serve changes, and measures again when the volume seems full.
type Quota struct {
	dir string

	mu                   sync.Mutex
	size, used, reserved int64
	hits                 int
	// cooldownEnd is when the next measurement may start, and zero before the first.
	cooldownEnd time.Time
}

// NewQuota bounds what is under dir to size bytes.
func NewQuota(dir string, size int64) *Quota { return &Quota{dir: dir, size: size} }

// Resize changes the bound. Whatever is there already stays.
func (r *Quota) Resize(size int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.size = size
}

// Hits counts the requests that were refused for lack of room.
func (r *Quota) Hits() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.hits
}

// reserve holds bytes until release. Like that and charge, it does nothing on a nil Quota.
func (r *Quota) reserve(bytes int64) error {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.left(bytes) < bytes {
		r.hits++
		return unix.ENOSPC
	}
	r.reserved += bytes
	return nil
}

func (r *Quota) release(bytes int64) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reserved -= bytes
}

func (r *Quota) charge(bytes int64) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.used = max(r.used+bytes, 0)
}

func (r *Quota) space() (size, left int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return max(r.size, 0), max(r.left(maxData), 0)
}

// left measures first if there seems to be less than wanted.
func (r *Quota) left(wanted int64) int64 {
	if r.cooldownEnd.IsZero() || r.size-r.used-r.reserved < wanted && time.Now().After(r.cooldownEnd) {
		start := time.Now()
		m := measurement{linked: map[uint64]bool{}}
		m.addFolder(unix.AT_FDCWD, r.dir+"/.", 0)
		// Making a folder unreadable must not be a way to get more room.
		if m.incomplete {
			m.bytes = max(m.bytes, r.used)
		}
		r.used, r.cooldownEnd = m.bytes, time.Now().Add(cooldownFactor*time.Since(start))
	}
	return r.size - r.used - r.reserved
}

// cost is at least a block, so that the bound also limits the number of files.
func cost(sectors uint64) int64 { return max(int64(sectors)*512, blockSize) }

func wholeBlocks(bytes int64) int64 { return (bytes + blockSize - 1) &^ (blockSize - 1) }

// measurement walks by descriptor, so that a folder swapped for a symlink cannot lead it astray.
type measurement struct {
	bytes      int64
	linked     map[uint64]bool
	incomplete bool
}

func (m *measurement) addFolder(parent int, name string, depth int) {
	if depth > maxDepth {
		m.incomplete = true
		return
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if m.failed(err) {
		return
	}
	folder := os.NewFile(uintptr(fd), name)
	defer folder.Close()
	var stat unix.Stat_t
	// An empty volume counts as nothing, but the growth of its top folder does count.
	if depth == 0 && unix.Fstat(fd, &stat) == nil {
		m.bytes += cost(uint64(stat.Blocks)) - blockSize
	}
	names, err := folder.Readdirnames(-1)
	if m.failed(err) {
		return
	}
	for _, name := range names {
		if m.failed(unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW)) || m.linked[stat.Ino] {
			continue
		}
		m.bytes += cost(uint64(stat.Blocks))
		if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
			m.addFolder(fd, name, depth+1)
		} else if stat.Nlink > 1 {
			m.linked[stat.Ino] = true
		}
	}
}

func (m *measurement) failed(err error) bool {
	m.incomplete = m.incomplete || err != nil && !errors.Is(err, unix.ENOENT)
	return err != nil
}
