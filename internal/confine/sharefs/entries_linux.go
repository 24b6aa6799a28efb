package sharefs

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// listBatch bytes of getdents make a reply of well under maxData.
const listBatch = 32 << 10

func (s *openedShare) lookup(r *request, reply *encoder) error {
	parent, base, err := s.findParent(r.path)
	if err != nil {
		return err
	}
	return s.report(parent.fd, base, reply)
}

func (s *openedShare) list(folder *file, r *request, reply *encoder) error {
	if folder.kind() != unix.S_IFDIR {
		return unix.ESTALE
	}
	fd, err := s.open(folder, unix.O_RDONLY)
	if err != nil {
		return err
	}
	if _, err := unix.Seek(fd, r.offset, unix.SEEK_SET); err != nil {
		return err
	}
	buffer := make([]byte, listBatch)
	length, err := unix.Getdents(fd, buffer)
	if err != nil {
		return staleIfGone(err)
	}
	_, _, names := unix.ParseDirent(buffer[:length], -1, nil)
	next, err := unix.Seek(fd, 0, unix.SEEK_CUR)
	if err != nil {
		return err
	}
	// Looking ahead spares the guest a round trip for an empty batch.
	if more, err := unix.Getdents(fd, buffer); more == 0 && err == nil {
		next = 0
	}
	reply.numbers(uint64(next))
	for _, name := range names {
		if r.path == "" && s.isReserved(name) {
			continue
		}
		entry, err := s.describe(fd, name)
		if errors.Is(err, unix.ENOENT) {
			continue
		}
		if err != nil {
			return err
		}
		reply.text(name)
		reply.attributes(entry.attributes)
	}
	return nil
}

func (s *openedShare) create(r *request, reply *encoder) error {
	parent, base, err := s.findParent(r.path)
	if err != nil {
		return err
	}
	wanted := newOwnership(parent, r)
	existing, err := s.describe(parent.fd, base)
	isNew := err != nil
	switch {
	case isNew:
		err = s.addEntry(parent, base, r, wanted)
	case !r.repeat || !createdBy(r, existing) || existing.hasOwner && existing.ownership() != wanted:
		err = unix.EEXIST
	}
	if err != nil {
		return err
	}
	made, err := s.find(r.path, 0)
	if err != nil {
		return err
	}
	// This also undoes the host's umask, and a set-gid bit from a folder of the host.
	if made.kind() == r.mode&unix.S_IFMT && (made.ownership() != wanted || made.hostMode&setIDBits != 0) {
		err = s.changeOwnership(made, func(*file) ownership { return wanted })
	}
	if err == nil {
		return s.report(made.fd, "", reply)
	}
	// An entry that cannot be its maker's must not stay as someone else's.
	if isNew && made.kind() == unix.S_IFDIR {
		_ = s.unlink(parent, base, unix.AT_REMOVEDIR)
	} else if isNew {
		_ = s.unlink(parent, base, 0)
	}
	return err
}

// createdBy recognizes the work of a first attempt. Regular files serve as locks between guests, so
// theirs has to carry the request's token.
func createdBy(r *request, f *file) bool {
	switch kind := r.mode & unix.S_IFMT; {
	case kind != f.kind():
		return false
	case kind == unix.S_IFREG:
		return f.accessed.Nsec == tokenTime(r.token).Nsec
	case kind == unix.S_IFLNK:
		return f.size == uint64(len(r.other))
	default:
		return kind != unix.S_IFCHR && kind != unix.S_IFBLK
	}
}

// tokenTime is an access time of about now with the token for its nanoseconds, as in NFS.
func tokenTime(token uint32) unix.Timespec {
	return unix.Timespec{Sec: time.Now().Unix() - 1, Nsec: int64(token % 1e9)}
}

func (s *openedShare) addEntry(parent *file, base string, r *request, o ownership) error {
	if err := s.Quota.reserve(blockSize); err != nil {
		return err
	}
	defer s.Quota.release(blockSize)
	var err error
	switch kind := r.mode & unix.S_IFMT; kind {
	case unix.S_IFREG:
		err = s.addFile(parent, base, r.token, o)
	case unix.S_IFDIR:
		err = unix.Mkdirat(parent.fd, base, r.mode&allowedBits)
	case unix.S_IFLNK:
		err = unix.Symlinkat(r.other, parent.fd, base)
	case unix.S_IFIFO, unix.S_IFSOCK:
		err = unix.Mknodat(parent.fd, base, kind|r.mode&allowedBits, 0)
	default:
		err = unix.EPERM
	}
	if err != nil {
		return err
	}
	s.Quota.charge(blockSize)
	s.chargeGrowth(parent)
	return nil
}

// addFile names the file only when it has its owner, mode and token, where the file system can do that.
func (s *openedShare) addFile(parent *file, base string, token uint32, o ownership) error {
	fd, err := s.openBeneath(parent.fd, ".", unix.O_WRONLY|unix.O_TMPFILE)
	named := errors.Is(err, unix.EOPNOTSUPP)
	if named {
		fd, err = s.openBeneath(parent.fd, base, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
	}
	if err != nil {
		return err
	}
	if err := setTimes(fd, tokenTime(token), unix.Timespec{Nsec: unix.UTIME_OMIT}); err != nil || named {
		return err
	}
	if err := s.setOwnership(&file{fd: fd, attributes: attributes{mode: unix.S_IFREG}}, o); err != nil {
		return err
	}
	return linkPinned(fd, parent, base)
}

// linkPinned follows only the link in /proc. If fd is a symlink, that is what gets another name.
func linkPinned(fd int, parent *file, base string) error {
	return unix.Linkat(unix.AT_FDCWD, pathOf(fd), parent.fd, base, unix.AT_SYMLINK_FOLLOW)
}

func (s *openedShare) link(f *file, r *request, reply *encoder) error {
	parent, base, err := s.findParent(r.other)
	if err != nil {
		return err
	}
	if existing, err := s.describe(parent.fd, base); err == nil && r.repeat && existing.identity == f.identity {
		return s.report(f.fd, "", reply)
	}
	// A name costs nothing by itself, but enough of them make a folder grow.
	if err := s.Quota.reserve(0); err != nil {
		return err
	}
	if err := linkPinned(f.fd, parent, base); err != nil {
		return err
	}
	s.chargeGrowth(parent)
	return s.report(f.fd, "", reply)
}

// alreadyGone says that a repeated rename or removal has no file left to take away. Whatever has
// that name now is someone else's.
func (s *openedShare) alreadyGone(r *request) bool {
	if !r.repeat {
		return false
	}
	_, err := s.find(r.path, r.identity)
	return errors.Is(err, unix.ESTALE)
}

func (s *openedShare) rename(r *request) error {
	// The one other flag, RENAME_WHITEOUT, makes a device.
	if r.flags&^(unix.RENAME_NOREPLACE|unix.RENAME_EXCHANGE) != 0 {
		return unix.EINVAL
	}
	if s.alreadyGone(r) {
		return nil
	}
	from, fromBase, err := s.findParent(r.path)
	if err != nil {
		return err
	}
	to, toBase, err := s.findParent(r.other)
	if err != nil {
		return err
	}
	defer s.chargeGrowth(to)
	return s.displace(to, toBase, func() error { return unix.Renameat2(from.fd, fromBase, to.fd, toBase, uint(r.flags)) })
}

func (s *openedShare) remove(r *request) error {
	if s.alreadyGone(r) {
		return nil
	}
	parent, base, err := s.findParent(r.path)
	if err != nil {
		return err
	}
	return s.unlink(parent, base, int(r.flags&unix.AT_REMOVEDIR))
}

func (s *openedShare) unlink(parent *file, base string, flags int) error {
	return s.displace(parent, base, func() error { return unix.Unlinkat(parent.fd, base, flags) })
}

// displace runs an action that may take a file's last name, and then frees its bytes and its sidecar.
func (s *openedShare) displace(parent *file, base string, action func() error) error {
	fd, err := s.openBeneath(parent.fd, base, unix.O_PATH)
	if err != nil {
		return action()
	}
	f, err := s.describe(fd, "")
	if err != nil {
		return err
	}
	// Two requests must not both count the same file as freed.
	defer lockContent(f)()
	if f, err = s.describe(fd, ""); err != nil {
		return err
	}
	if err := action(); err != nil {
		return err
	}
	var after unix.Stat_t
	if unix.Fstat(fd, &after) == nil && f.links > 0 && after.Nlink == 0 {
		s.Quota.charge(-cost(f.blocks))
		if f.needsSidecar() && f.hasOwner {
			_ = s.removeSidecar(f) // The name is gone, whatever becomes of this.
		}
	}
	return nil
}
