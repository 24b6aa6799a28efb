package hostenv

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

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
	// Incomplete says that this process may not look at everything.
	Incomplete bool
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

func (u *Usage) note(err error) { u.Incomplete = u.Incomplete || errors.Is(err, fs.ErrPermission) }

// Places are where a sandbox's files are.
type Places struct {
	Dirs []string
	// Guest, unless 0, is the pid of a jail's first process. OnHost says that it has the host's system folders.
	Guest  int
	OnHost bool
}

// Measure counts the folders, and the files that have no name any more but are still open.
func (p Places) Measure() (usage Usage) {
	for _, dir := range p.Dirs {
		usage.AddFolder(dir)
	}
	processes, _ := filepath.Glob(fmt.Sprintf("/proc/%d/root/proc/[0-9]*", p.Guest))
	for _, process := range processes {
		descriptors, err := os.ReadDir(process + "/fd")
		if filepath.Base(process) != "1" {
			usage.note(err)
		}
		for _, descriptor := range descriptors {
			p.addIfDeleted(&usage, process+"/fd/"+descriptor.Name())
		}
	}
	return usage
}

func (p Places) addIfDeleted(usage *Usage, link string) {
	name, _ := os.Readlink(link)
	var stat unix.Stat_t
	var filesystem unix.Statfs_t
	if !strings.HasSuffix(name, " (deleted)") || strings.HasPrefix(name, "/memfd:") || strings.HasPrefix(name, "/dev/") || unix.Stat(link, &stat) != nil || stat.Nlink != 0 {
		return
	}
	// The host replaces its programs while sandboxes run them. One that a sandbox has made lies on an overlay.
	const overlay = 0x794c7630
	if !p.OnHost || !IsSystemPath(name) || (unix.Statfs(link, &filesystem) == nil && filesystem.Type == overlay) {
		usage.Add(&stat)
	}
}

// addFolder goes by descriptors and follows no link, since a sandbox changes the tree meanwhile.
func (u *Usage) addFolder(parent int, name string) {
	descriptor, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if u.note(err); err != nil {
		return
	}
	folder := os.NewFile(uintptr(descriptor), name)
	defer folder.Close()
	for names := []string{""}; len(names) > 0; {
		names, _ = folder.Readdirnames(1024)
		for _, name := range names {
			var stat unix.Stat_t
			if err := unix.Fstatat(descriptor, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
				u.note(err)
				continue
			}
			if u.Add(&stat); stat.Mode&unix.S_IFMT == unix.S_IFDIR {
				u.addFolder(descriptor, name)
			}
		}
	}
}
