package guest

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/pkg/api"
)

var errClosedToViewers = api.Errorf(api.CodeForbidden, "a viewer reads only the sandbox's own files, and not its secrets, its processes or the host's files")

// view is a guestwire.View in real paths. A nil view shows everything.
type view struct {
	root   string
	closed []string
}

func (g *guest) newView(wanted *guestwire.View) *view {
	v := &view{root: resolveLinks(g.workspace.resolve(wanted.Root))}
	for _, dir := range wanted.Closed {
		if dir, err := filepath.EvalSymlinks(dir); err == nil {
			v.closed = append(v.closed, dir)
		}
	}
	return v
}

// resolveLinks stops at the deepest folder that exists, so that a refusal does not tell what is missing.
func resolveLinks(path string) string {
	for {
		resolved, err := filepath.EvalSymlinks(path)
		if err == nil || path == "/" {
			return resolved
		}
		path = path[:max(strings.LastIndexByte(path, '/'), 1)]
	}
}

func (v *view) showsResolved(path string) bool {
	within := func(dir string) bool { return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/") }
	return within(v.root) && !slices.ContainsFunc(v.closed, within)
}

// showsTarget judges what an absolute path leads to. A link may change afterwards, so content needs showsFile too.
func (v *view) showsTarget(path string) bool { return v == nil || v.showsResolved(resolveLinks(path)) }

// showsEntry is showsTarget for a link itself, if the path ends in one.
func (v *view) showsEntry(path string) bool {
	if v == nil {
		return true
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSymlink {
		path, _ = filepath.Split(path)
	}
	return v.showsTarget(path)
}

// showsFile asks the kernel where an open file is, which no link or race can disguise. A hard link
// cannot leave its file system, and a file without a name was reached through /proc.
func (v *view) showsFile(file *os.File) bool {
	if v == nil {
		return true
	}
	path, err := pathOf(file)
	if err != nil || !v.showsResolved(path) {
		return false
	}
	opened, err := file.Stat()
	named, namedErr := os.Lstat(path)
	return err == nil && namedErr == nil && os.SameFile(opened, named)
}
