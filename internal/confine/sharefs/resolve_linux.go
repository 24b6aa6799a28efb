package sharefs

import (
	"errors"
	"math/bits"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	setIDBits = unix.S_ISUID | unix.S_ISGID
	// allowedBits are the bits of a mode that a guest may set on the host's file.
	allowedBits = 0o777 | unix.S_ISVTX
	// settleTime is more than the step of any file system's clock.
	settleTime = 2 * time.Second
)

// modes is held while a mode changes, so that no request sees or keeps a borrowed permission.
var modes sync.RWMutex

// openedShare is a share for the time of one request. It owns every descriptor opened for it.
type openedShare struct {
	Share
	root   int
	device uint64
	owned  []int
	// sidecars is the sidecars' folder once it is open, and negative before.
	sidecars int
}

// file is pinned by an O_PATH descriptor, which opens no device and waits for no FIFO.
type file struct {
	fd int
	attributes
	// hostMode is the real one, which the guest may see otherwise.
	hostMode uint32
	// hasOwner says that the file has an ownerAttribute, and unknownOwner that it makes no sense.
	hasOwner, unknownOwner bool
}

func openShare(share Share) (*openedShare, error) {
	root, err := unix.Open(share.Path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, staleIfGone(err)
	}
	var stat unix.Stat_t
	if err := unix.Fstat(root, &stat); err != nil {
		_ = unix.Close(root)
		return nil, err
	}
	if kind := stat.Mode & unix.S_IFMT; kind != unix.S_IFDIR && (kind != unix.S_IFREG || share.Writable) {
		_ = unix.Close(root)
		return nil, unix.ENOTDIR
	}
	return &openedShare{Share: share, root: root, device: stat.Dev, owned: []int{root}, sidecars: -1}, nil
}

func (s *openedShare) close() {
	for _, fd := range s.owned {
		_ = unix.Close(fd)
	}
}

func (s *openedShare) openBeneath(folder int, name string, flags int) (int, error) {
	how := unix.OpenHow{
		Flags:   uint64(flags | unix.O_NOFOLLOW | unix.O_CLOEXEC),
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	}
	if flags&unix.O_WRONLY != 0 {
		how.Mode = 0o600
	}
	fd, err := unix.Openat2(folder, name, &how)
	if err != nil {
		return -1, err
	}
	s.owned = append(s.owned, fd)
	return fd, nil
}

// staleIfGone makes the guest's kernel look the whole path up again.
func staleIfGone(err error) error {
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return unix.ESTALE
	}
	return err
}

func (s *openedShare) checkPath(name string) error {
	if len(name) > maxPath {
		return unix.ENAMETOOLONG
	}
	if s.isReserved(name) {
		return unix.EPERM
	}
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part == "." || part == ".." {
			return unix.EINVAL
		}
	}
	return nil
}

// find pins the file that the guest believes to be at name, which is empty for the share itself.
func (s *openedShare) find(name string, identity uint64) (*file, error) {
	fd := s.root
	if name != "" {
		err := s.checkPath(name)
		if err != nil {
			return nil, err
		}
		if fd, err = s.openBeneath(s.root, name, unix.O_PATH); err != nil {
			return nil, staleIfGone(err)
		}
	}
	f, err := s.describe(fd, "")
	if err != nil {
		return nil, err
	}
	if identity != 0 && identity != f.identity {
		return nil, unix.ESTALE
	}
	return f, nil
}

// findParent pins the folder that holds name, and returns the last part of name.
func (s *openedShare) findParent(name string) (*file, string, error) {
	if err := s.checkPath(name); err != nil {
		return nil, "", err
	}
	folder, base := path.Split(name)
	parent, err := s.find(strings.TrimSuffix(folder, "/"), 0)
	if err != nil {
		return nil, "", err
	}
	if parent.kind() != unix.S_IFDIR {
		return nil, "", unix.ESTALE
	}
	return parent, base, nil
}

// describe describes fd itself if base is empty, or else that entry of it, which is not pinned.
func (s *openedShare) describe(fd int, base string) (*file, error) {
	var stat unix.Statx_t
	modes.RLock()
	defer modes.RUnlock()
	err := unix.Statx(fd, base, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat)
	if err != nil {
		return nil, err
	}
	inode := stat.Ino
	// The share's own device is left out, because its number may differ after a reboot.
	if device := unix.Mkdev(stat.Dev_major, stat.Dev_minor); device != s.device {
		inode ^= bits.Reverse64(device)
	}
	birth := uint64(stat.Btime.Sec)*1e9 + uint64(stat.Btime.Nsec) + uint64(stat.Mode&unix.S_IFMT)
	const spread = 0x9e3779b97f4a7c15
	f := &file{fd: fd, hostMode: uint32(stat.Mode), attributes: attributes{
		identity: inode ^ birth*spread,
		inode:    inode, size: stat.Size, blocks: stat.Blocks,
		mode: uint32(stat.Mode &^ setIDBits), links: stat.Nlink,
		accessed: timespec(stat.Atime), modified: timespec(stat.Mtime), changed: timespec(stat.Ctime),
		settled: time.Since(time.Unix(stat.Ctime.Sec, int64(stat.Ctime.Nsec))) > settleTime,
	}}
	if base != "" {
		f.fd = -1
	}
	if s.hasOwners() {
		err = s.loadOwnership(f, fd, base)
	}
	return f, err
}

func timespec(t unix.StatxTimestamp) unix.Timespec {
	return unix.Timespec{Sec: t.Sec, Nsec: int64(t.Nsec)}
}

func (s *openedShare) report(fd int, base string, reply *encoder) error {
	f, err := s.describe(fd, base)
	if err != nil {
		return err
	}
	reply.attributes(f.attributes)
	return nil
}

// pathOf names the very file behind a descriptor, whatever has happened to its name.
func pathOf(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func setMode(fd int, mode uint32) error {
	modes.Lock()
	defer modes.Unlock()
	return unix.Chmod(pathOf(fd), mode&allowedBits)
}

// open opens a regular file or a folder, and nothing else.
func (s *openedShare) open(f *file, access int) (int, error) {
	if f.kind() != unix.S_IFREG && f.kind() != unix.S_IFDIR {
		return -1, unix.EINVAL
	}
	flags := access | unix.O_NONBLOCK | unix.O_CLOEXEC
	fd, err := unix.Open(pathOf(f.fd), flags, 0)
	if errors.Is(err, unix.EACCES) && s.Writable {
		fd, err = openAsOwner(f.fd, flags)
	}
	if err != nil {
		return -1, err
	}
	s.owned = append(s.owned, fd)
	return fd, nil
}

// openAsOwner borrows the permission for a moment. The guest's kernel checked it when the program
// opened the file, and an open file stays usable whatever its mode.
func openAsOwner(pinned, flags int) (int, error) {
	modes.Lock()
	defer modes.Unlock()
	var stat unix.Stat_t
	if unix.Fstat(pinned, &stat) != nil || unix.Chmod(pathOf(pinned), stat.Mode&allowedBits|0o600) != nil {
		return -1, unix.EACCES
	}
	defer func() { _ = unix.Chmod(pathOf(pinned), stat.Mode&allowedBits) }()
	return unix.Open(pathOf(pinned), flags, 0)
}
