package hostenv

import (
	"os"

	"golang.org/x/sys/unix"

	"godel.dev/godel/pkg/api"
)

// LeastFileSize is what even an empty file counts as. It takes an inode, of which the host has only so many.
const LeastFileSize = 4 * api.KiB

// Usage adds up the room that files take on the host's disk.
type Usage struct {
	// Bytes is what they take, and Charged what counts towards a limit.
	Bytes, Charged api.Size
	Inodes         int64
	// seen has the inodes that may come up twice.
	seen map[uint64]bool
}

// Add counts one file.
func (u *Usage) Add(stat *unix.Stat_t) {
	if stat.Nlink != 1 && stat.Mode&unix.S_IFMT == unix.S_IFREG {
		if u.seen[stat.Ino] {
			return
		}
		if u.seen == nil {
			u.seen = map[uint64]bool{}
		}
		u.seen[stat.Ino] = true
	}
	const blockSize = 512
	size := api.Size(stat.Blocks) * blockSize
	u.Bytes, u.Charged, u.Inodes = u.Bytes+size, u.Charged+max(size, LeastFileSize), u.Inodes+1
}

// AddFolder counts all that is in a folder.
func (u *Usage) AddFolder(dir string) { u.addFolder(unix.AT_FDCWD, dir) }

// addFolder goes by descriptors and follows no link, since a sandbox changes the tree meanwhile.
func (u *Usage) addFolder(parent int, name string) {
	descriptor, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	folder := os.NewFile(uintptr(descriptor), name)
	defer folder.Close()
	for names := []string{""}; len(names) > 0; {
		names, _ = folder.Readdirnames(1024)
		for _, name := range names {
			var stat unix.Stat_t
			if unix.Fstatat(descriptor, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
				continue
			}
			if u.Add(&stat); stat.Mode&unix.S_IFMT == unix.S_IFDIR {
				u.addFolder(descriptor, name)
			}
		}
	}
}
