package gitwork

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"godel.dev/godel/internal/workspace/git"
)

// A workspace that begins with the user's uncommitted changes has a record of them here, where every
// snapshot has it too. The list's first line is its version. Then each record is a file's stamp, or
// nothing for a path that was deleted, a tab, the path and a NUL.
const (
	UncommittedDir    = ".git/godel-uncommitted"
	UncommittedList   = UncommittedDir + "/list"
	UncommittedCopies = UncommittedDir + "/files"

	uncommittedVersion = "1\n"
	// maxCopy is the size up to which a file is copied, so that the agent's changes to it can be told apart.
	maxCopy = 1 << 20
)

// Renewed are changed files that get another modification time in the workspace.
type Renewed struct {
	Names []string
	At    time.Time
}

// DescribeUncommitted returns the content of UncommittedList for the changes in the work tree at root,
// and the files that go into UncommittedCopies.
func DescribeUncommitted(root string, changed, deleted []string, renewed Renewed) (list string, copies []string) {
	var text strings.Builder
	text.WriteString(uncommittedVersion)
	for _, name := range deleted {
		fmt.Fprintf(&text, "\t%s\x00", name)
	}
	times := map[string]time.Time{}
	for _, name := range renewed.Names {
		times[name] = renewed.At
	}
	for _, name := range changed {
		if info, err := os.Lstat(filepath.Join(root, name)); err == nil {
			if fmt.Fprintf(&text, "%s\t%s\x00", stampAt(info, cmp.Or(times[name], info.ModTime())), name); info.Size() <= maxCopy {
				copies = append(copies, name)
			}
		}
	}
	return text.String(), copies
}

// StampOf is what a file keeps when it is copied, and loses when it is written.
func StampOf(info fs.FileInfo) string { return stampAt(info, info.ModTime()) }

func stampAt(info fs.FileInfo, modified time.Time) string {
	return fmt.Sprintf("%s %d %d", modeOf(info), info.Size(), modified.UnixNano())
}

const linkMode = "120000"

func modeOf(info fs.FileInfo) string {
	switch {
	case info.Mode().Type() == fs.ModeSymlink:
		return linkMode
	case info.Mode()&0o100 != 0:
		return "100755"
	}
	return "100644"
}

// usersChanges are the uncommitted changes that a work tree began with. Nil has none.
type usersChanges struct {
	dir, copies string
	// stamps has "" for a path that the user had deleted.
	stamps map[string]string
}

// readUsersChanges returns nil if the list is gone.
func readUsersChanges(dir string) *usersChanges {
	content, _ := os.ReadFile(filepath.Join(dir, UncommittedList))
	list, found := strings.CutPrefix(string(content), uncommittedVersion)
	if !found {
		return nil
	}
	u := &usersChanges{dir: dir, copies: filepath.Join(dir, UncommittedCopies), stamps: map[string]string{}}
	for _, record := range git.Records(list) {
		stamp, name, _ := strings.Cut(record, "\t")
		u.stamps[name] = stamp
	}
	return u
}

// inside returns those in a submodule.
func (u *usersChanges) inside(dir string) *usersChanges {
	if u == nil {
		return nil
	}
	inner := &usersChanges{dir: filepath.Join(u.dir, dir), copies: filepath.Join(u.copies, dir), stamps: map[string]string{}}
	for name, stamp := range u.stamps {
		if rest, found := strings.CutPrefix(name, dir+"/"); found {
			inner.stamps[rest] = stamp
		}
	}
	return inner
}

func (u *usersChanges) has(name string) (found bool) {
	if u != nil {
		_, found = u.stamps[name]
	}
	return found
}

// isUntouched reports whether a file is the user's, and as the user had it.
func (u *usersChanges) isUntouched(name string) bool {
	if !u.has(name) {
		return false
	}
	info, err := os.Lstat(filepath.Join(u.dir, name))
	return err == nil && StampOf(info) == u.stamps[name]
}
