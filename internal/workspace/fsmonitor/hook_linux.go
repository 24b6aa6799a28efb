package fsmonitor

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/pkg/api"
)

// Hook answers git, which looks at every file after an error too.
func Hook(args []string, stdout io.Writer) error {
	if len(args) != 2 || args[0] != "2" {
		return errors.New("usage: fsmonitor 2 TOKEN")
	}
	top, isOverlay := workspaceTop()
	created := top.Btime.Sec*1e9 + int64(top.Btime.Nsec)
	f := finder{device: unix.Mkdev(top.Dev_major, top.Dev_minor)}
	var index git.Index
	if _, err := fmt.Sscanf(args[1], tokenFormat, &f.since); err != nil || f.since > time.Now().UnixNano() {
		f.since = created
	} else if layout, found := git.Locate("."); found && isOverlay {
		index = git.ReadIndex(cmp.Or(os.Getenv("GIT_INDEX_FILE"), filepath.Join(layout.GitDir, "index")), layout.Format)
	}
	// With a cache of untracked files, git would also expect to hear of new ones.
	if len(index.Entries) == 0 || slices.Contains(index.Extensions, "UNTR") || slices.Contains(index.Extensions, "link") {
		f.changed = []byte(everything)
	} else if f.visit("", index.Entries); f.misplaced && created < f.since {
		// The index may be from a host whose clock is ahead.
		f.since, f.changed = created, []byte(everything)
	}
	_, err := fmt.Fprintf(stdout, tokenFormat+"\x00%s", f.since, f.changed)
	return err
}

const everything = "/\x00"

// workspaceTop describes the current folder, if it is the workspace and that is an overlay.
func workspaceTop() (top unix.Statx_t, ok bool) {
	var filesystem unix.Statfs_t
	dir, err := unix.Getwd()
	ok = err == nil && dir == api.Workspace && unix.Statfs(dir, &filesystem) == nil && filesystem.Type == unix.OVERLAYFS_SUPER_MAGIC &&
		unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_BTIME, &top) == nil && top.Mask&unix.STATX_BTIME != 0
	return top, ok
}

type finder struct {
	since  int64
	device uint64
	// changed has a NUL after each path.
	changed []byte
	// misplaced says that an old folder was not the one that the index describes.
	misplaced bool
}

func (f *finder) report(entries []git.IndexEntry) {
	for _, entry := range entries {
		f.changed = append(append(f.changed, entry.Path...), 0)
	}
}

// visit reports the files in a folder that has been copied up, and looks into its folders.
func (f *finder) visit(prefix string, entries []git.IndexEntry) {
	for len(entries) > 0 {
		name, _, isFolder := strings.Cut(entries[0].Path[len(prefix):], "/")
		if !isFolder {
			if !f.isOriginal(entries[0]) {
				f.report(entries[:1])
			}
			entries = entries[1:]
			continue
		}
		dir := prefix + name + "/"
		count := sort.Search(len(entries), func(i int) bool { return !strings.HasPrefix(entries[i].Path, dir) })
		inside := entries[:count]
		entries = entries[count:]
		var stat unix.Stat_t
		switch err := unix.Lstat(prefix+name, &stat); {
		case err != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR || stat.Dev != f.device:
			// On a volume a folder's time says nothing of what is further down.
			f.report(inside)
		case stat.Ctim.Nano() >= f.since || !slices.ContainsFunc(inside, isFile):
			f.visit(dir, inside)
		case !f.isInPlace(inside):
			f.misplaced = true
			f.visit(dir, inside)
		}
	}
}

// isInPlace tells an old folder from another old one, which the renaming of a folder above has put there.
func (f *finder) isInPlace(entries []git.IndexEntry) bool {
	return f.isOriginal(entries[slices.IndexFunc(entries, isFile)])
}

func isFile(entry git.IndexEntry) bool { return !entry.IsGitlink }

// isOriginal reports whether a file is the one that the index describes, and has not been copied up.
// Git itself would read it if only its owner looked different, as under an image's user.
func (f *finder) isOriginal(entry git.IndexEntry) bool {
	var stat unix.Stat_t
	return isFile(entry) && unix.Lstat(entry.Path, &stat) == nil && stat.Ctim.Nano() < f.since &&
		uint32(stat.Ino) == entry.Inode && uint32(stat.Ctim.Sec) == entry.Changed
}
