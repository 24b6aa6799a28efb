package snapstore

import (
	"slices"

	"golang.org/x/sys/unix"
)

var fileTypes = map[kind]uint32{
	kindFolder: unix.S_IFDIR, kindFile: unix.S_IFREG, kindSymlink: unix.S_IFLNK, kindFIFO: unix.S_IFIFO, kindWhiteout: unix.S_IFCHR,
}

// isExtracted reports whether what has that name in dir has the names, kinds and sizes of a
// listing. It reads no file.
func isExtracted(dir int, name string, e *entry, scratch []byte) bool {
	var stat unix.Stat_t
	if unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || uint32(stat.Mode&unix.S_IFMT) != fileTypes[e.kind] { //nolint:unconvert // 16 bits on macOS
		return false
	}
	switch e.kind {
	case kindFile:
		return stat.Size == e.size
	case kindFolder:
		whole := false
		err := (&scanner{scratch: scratch}).open(dir, e.named(name), func(folder int) error {
			names, err := readNames(folder, scratch)
			whole = len(names) == len(e.children) &&
				!slices.ContainsFunc(e.children, func(child *entry) bool { return !isExtracted(folder, child.name, child, scratch) })
			return err
		})
		return whole && err == nil
	}
	return true
}
