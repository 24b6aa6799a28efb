package filesync

import (
	"errors"

	"golang.org/x/sys/unix"
)

func exchange(dir int, a, b string) error {
	return unix.Renameat2(dir, a, dir, b, unix.RENAME_EXCHANGE)
}

func renameExclusive(dir int, from, to string) error {
	return unix.Renameat2(dir, from, dir, to, unix.RENAME_NOREPLACE)
}

// isOpenForWriting asks for a read lease, which Linux refuses for that reason. It is false where
// there are no leases. NFS and SMB refuse whenever the server has granted none.
func (p place) isOpenForWriting() bool {
	descriptor, err := openAt(p.dir, p.name, unix.O_NOFOLLOW, 0)
	if err != nil {
		return false
	}
	defer unix.Close(descriptor)
	if _, err = unix.FcntlInt(uintptr(descriptor), unix.F_SETLEASE, unix.F_RDLCK); err == nil {
		_, _ = unix.FcntlInt(uintptr(descriptor), unix.F_SETLEASE, unix.F_UNLCK)
	}
	var system unix.Statfs_t
	if !errors.Is(err, unix.EAGAIN) || unix.Fstatfs(descriptor, &system) != nil {
		return false
	}
	return system.Type != unix.NFS_SUPER_MAGIC && system.Type != unix.CIFS_SUPER_MAGIC && system.Type != unix.SMB2_SUPER_MAGIC
}

func (f *folder) flushAll() error { return unix.Syncfs(f.root) }
