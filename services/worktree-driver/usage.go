package worktree

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/pkg/api"
)

// measure is the disk space of what a confined instance has written.
func measure(measured *instance) api.Size {
	tally := usage{seen: map[uint64]bool{}}
	for _, dir := range writtenDirs {
		tally.addFolder(unix.AT_FDCWD, measured.path(dir))
	}
	tally.addDeletedFiles(measured)
	return tally.total
}

func measureFolder(dir string) api.Size {
	tally := usage{seen: map[uint64]bool{}}
	tally.addFolder(unix.AT_FDCWD, dir)
	return tally.total
}

type usage struct {
	total api.Size
	// seen has the inodes that may come up twice.
	seen map[uint64]bool
}

func (u *usage) add(stat *unix.Stat_t) {
	if stat.Nlink != 1 && stat.Mode&unix.S_IFMT == unix.S_IFREG {
		if u.seen[stat.Ino] {
			return
		}
		u.seen[stat.Ino] = true
	}
	// An empty file takes an inode, of which the host has only so many.
	const blockSize, leastFileSize = 512, 256
	u.total += max(api.Size(stat.Blocks)*blockSize, leastFileSize)
}

// addFolder goes by descriptors and follows no link, since the sandbox changes the tree meanwhile.
func (u *usage) addFolder(parent int, name string) {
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
			if u.add(&stat); stat.Mode&unix.S_IFMT == unix.S_IFDIR {
				u.addFolder(descriptor, name)
			}
		}
	}
}

// addDeletedFiles counts what has no name any more but is still open.
func (u *usage) addDeletedFiles(of *instance) {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/root/proc/[0-9]*/fd/*", of.Process.Pid))
	for _, path := range descriptors {
		name, _ := os.Readlink(path)
		inMemory := strings.HasPrefix(name, "/memfd:") || strings.HasPrefix(name, "/dev/")
		hosts := !of.Shape.Image && hostenv.IsSystemPath(name)
		var stat unix.Stat_t
		if strings.HasSuffix(name, " (deleted)") && !inMemory && !hosts && unix.Stat(path, &stat) == nil && stat.Nlink == 0 {
			u.add(&stat)
		}
	}
}
