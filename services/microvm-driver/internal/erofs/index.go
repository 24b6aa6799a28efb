//go:build linux && amd64

package erofs

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/node/gitcache"
	"godel.dev/godel/internal/wire/vmwire"
	"godel.dev/godel/pkg/api"
)

// moveIndex gives the workspace's index the stat data that its files have on the disk, so that git need
// not read them all to know that they are unchanged.
func (t *Tree) moveIndex() error {
	top := vmwire.PlaceOf(api.Workspace)[1:] + "/"
	index := t.root.find(top + ".git/index")
	if index == nil || index.mode&unix.S_IFMT != unix.S_IFREG || index.size > 256<<20 {
		return nil
	}
	if err := index.whileReachable(func() (err error) {
		index.content, err = os.ReadFile(index.source)
		return err
	}); err != nil {
		return err
	}
	gitcache.MoveIndex(index.content, func(name string) (before, after unix.Stat_t, found bool) {
		file := t.root.find(top + name)
		if file == nil || file.children != nil {
			return before, after, false
		}
		before = unix.Stat_t{Ctim: unix.Timespec(file.changed), Mtim: unix.Timespec(file.modified), Ino: file.inode}
		// EROFS has one time for all, and an inode's number is its id.
		size := max(file.size, int64(len(file.content)))
		return before, unix.Stat_t{Ctim: before.Mtim, Mtim: before.Mtim, Ino: file.id, Uid: file.user, Gid: file.group, Size: size}, true
	})
	return nil
}

func (n *node) find(path string) *node {
	for name := range strings.SplitSeq(path, "/") {
		if n = n.children[name]; n == nil {
			break
		}
	}
	return n
}
