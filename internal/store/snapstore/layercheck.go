package snapstore

import (
	"slices"

	"golang.org/x/sys/unix"

	"godel.dev/godel/pkg/driver"
)

var fileTypes = map[kind]uint32{
	kindFolder: unix.S_IFDIR, kindFile: unix.S_IFREG, kindSymlink: unix.S_IFLNK, kindFIFO: unix.S_IFIFO, kindWhiteout: unix.S_IFCHR,
}

// isExtracted reports whether what has that name in dir has the names, kinds, owners and sizes of a
// listing. It reads no file, and no folder that only another user may.
func (n *Node) isExtracted(dir int, name string, e *entry, scratch []byte) bool {
	var stat unix.Stat_t
	if unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || uint32(stat.Mode&unix.S_IFMT) != fileTypes[e.kind] { //nolint:unconvert // 16 bits on macOS
		return false
	}
	if n.keeper != nil && n.ids.OwnerOf(stat.Uid, stat.Gid) != e.owner {
		return false
	}
	switch e.kind {
	case kindFile:
		return stat.Size == e.size
	case kindFolder:
		if n.keeper != nil && e.owner.User != driver.Own && unix.Faccessat(dir, name, unix.R_OK|unix.X_OK, 0) != nil {
			return true
		}
		whole := false
		err := (&scanner{scratch: scratch}).open(dir, e.named(name), func(folder int) error {
			names, err := readNames(folder, scratch)
			whole = len(names) == len(e.children) &&
				!slices.ContainsFunc(e.children, func(child *entry) bool { return !n.isExtracted(folder, child.name, child, scratch) })
			return err
		})
		return whole && err == nil
	}
	return true
}
