package sharefs

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

const (
	// ownerAttribute holds an ownership as text, which is short enough to fit in an ext4 inode.
	ownerAttribute = "user.godel.owner"
	// ownerFormat is the format's version, the relative ids of user and group, and the mode.
	ownerFormat = "1 %d %d %o"

	modeBits = allowedBits | setIDBits
)

var errUnknownOwner = fmt.Errorf("the attribute %s is damaged or from a later release: %w", ownerAttribute, unix.EUCLEAN)

// ownership is a file's owner, as relative ids, and its mode as the guest sees them. The attribute
// has the whole mode, so that the host's file can stay open to a server without root: reading an
// attribute takes the permission to read the file.
type ownership struct{ user, group, mode uint32 }

func (a *attributes) ownership() ownership { return ownership{a.user, a.group, a.mode & modeBits} }

// plain says that the host's mode tells everything, so that no attribute is needed.
func (o ownership) plain() bool { return o.user == 0 && o.group == 0 && o.mode&setIDBits == 0 }

func (o ownership) text() string { return fmt.Sprintf(ownerFormat, o.user, o.group, o.mode) }

func parseOwnership(text string) (o ownership, ok bool) {
	_, err := fmt.Sscanf(text, ownerFormat, &o.user, &o.group, &o.mode)
	return o, err == nil && o.text() == text && max(o.user, o.group) <= maxRelativeID && o.mode <= modeBits
}

// withoutSetID is what Linux leaves after a write or a chown. Set-gid gives no privilege unless the
// group may execute.
func (o ownership) withoutSetID() ownership {
	o.mode &^= unix.S_ISUID
	if o.mode&unix.S_IXGRP != 0 {
		o.mode &^= unix.S_ISGID
	}
	return o
}

// newOwnership is that of the entry which r creates in parent.
func newOwnership(parent *file, r *request) ownership {
	o, kind := ownership{r.user, r.group, r.mode & modeBits}, r.mode&unix.S_IFMT
	if parent.mode&unix.S_ISGID != 0 {
		o.group = parent.group
		if kind == unix.S_IFDIR {
			o.mode |= unix.S_ISGID
		}
	}
	if kind == unix.S_IFLNK {
		o.mode = 0o777
	}
	return o
}

// changedOwnership is that of f after the chown and chmod that r asks for.
func changedOwnership(f *file, r *request) ownership {
	o := f.ownership()
	if r.flags&(changeUser|changeGroup) != 0 && f.kind() != unix.S_IFDIR {
		o = o.withoutSetID()
	}
	if r.flags&changeUser != 0 {
		o.user = r.user
	}
	if r.flags&changeGroup != 0 {
		o.group = r.group
	}
	if r.flags&changeMode != 0 {
		o.mode = r.mode & modeBits
	}
	return o
}

func (s Share) hasOwners() bool { return s.Writable || s.Volume }

// loadOwnership completes f, which is fd itself if base is empty, or else that entry of fd.
func (s *openedShare) loadOwnership(f *file, fd int, base string) error {
	var value [64]byte
	length, err := s.readOwnerAttribute(f, fd, base, value[:])
	switch errnoOf(err) {
	case 0, unix.ERANGE:
	case unix.ENODATA, unix.EOPNOTSUPP, unix.ENOENT, unix.ENOTDIR, unix.EACCES:
		// A file that the server may not read has no attribute, as setOwnership sees to.
		return nil
	default:
		return err
	}
	o, ok := parseOwnership(string(value[:max(length, 0)]))
	if !ok {
		// An error would fail the whole folder's listing, and keep the file from being removed.
		o = ownership{relativeNobody, relativeNobody, f.mode & modeBits}
	}
	f.user, f.group, f.mode = o.user, o.group, f.kind()|o.mode
	f.hasOwner, f.unknownOwner = true, !ok
	return nil
}

func (s *openedShare) readOwnerAttribute(f *file, fd int, base string, value []byte) (int, error) {
	if f.needsSidecar() {
		var err error
		if fd, err = s.sidecarFolder(); err != nil {
			return 0, err
		}
		base = sidecarName(f)
	}
	if base == "" {
		return unix.Getxattr(pathOf(fd), ownerAttribute, value)
	}
	return unix.Lgetxattr(pathOf(fd)+"/"+base, ownerAttribute, value)
}

// setOwnership gives a pinned file the ownership o. If others can reach the file, the caller holds
// its content lock.
func (s *openedShare) setOwnership(f *file, o ownership) error {
	switch {
	case f.unknownOwner:
		return errUnknownOwner
	case f.needsSidecar():
		if err := s.setSidecar(f, o); err != nil || f.kind() == unix.S_IFLNK {
			return err
		}
		return setMode(f.fd, o.mode)
	case o.plain() && !f.hasOwner:
		return setMode(f.fd, o.mode)
	default:
		return setOwnerAttribute(f, o)
	}
}

// setOwnerAttribute sets or removes the attribute of a regular file or a folder.
func setOwnerAttribute(f *file, o ownership) error {
	modes.Lock()
	defer modes.Unlock()
	path, access := pathOf(f.fd), uint32(0o600)
	if f.kind() == unix.S_IFDIR {
		access = 0o700
	}
	if err := unix.Chmod(path, o.mode&allowedBits|access); err != nil {
		return err
	}
	var err error
	if !o.plain() {
		err = unix.Setxattr(path, ownerAttribute, []byte(o.text()), 0)
	} else if err = unix.Removexattr(path, ownerAttribute); err == nil {
		return unix.Chmod(path, o.mode)
	}
	if err != nil {
		return errors.Join(err, unix.Chmod(path, f.hostMode&allowedBits))
	}
	return nil
}

// changeOwnership gives f the ownership that next derives from the file as it is under its lock.
func (s *openedShare) changeOwnership(f *file, next func(*file) ownership) error {
	defer lockContent(f)()
	f, err := s.describe(f.fd, "")
	if err != nil {
		return err
	}
	// Where an attribute does not fit in the inode, it takes a block.
	defer s.chargeGrowth(f)
	return s.setOwnership(f, next(f))
}
