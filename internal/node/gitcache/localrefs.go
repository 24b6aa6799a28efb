package gitcache

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/workspace/git"
)

// refRules lists where git looks for a short name, in its order.
func refRules(name string) []string {
	return []string{name, "refs/" + name, "refs/tags/" + name, "refs/heads/" + name, "refs/remotes/" + name, "refs/remotes/" + name + "/HEAD"}
}

// errUnusual means that only git can tell what a name stands for.
var errUnusual = errors.New("unusual ref")

// readRef returns the object that name stands for by reading the source's files, or "" for an
// unborn HEAD.
func (r *repository) readRef(source *git.Layout, name string) (string, error) {
	if git.IsID(name) {
		return name, nil
	}
	if !git.ValidRef(name) || git.Exists(source.CommonDir, "reftable") {
		return "", errUnusual
	}
	if name == "HEAD" {
		return r.followRef(source, name)
	}
	for _, ref := range refRules(name) {
		if id, err := r.followRef(source, ref); id != "" || err != nil {
			return id, err
		}
	}
	return "", errUnusual
}

// followRef returns "" if the ref does not exist.
func (r *repository) followRef(source *git.Layout, ref string) (string, error) {
	const maxSymrefDepth = 5
	for range maxSymrefDepth {
		dir := source.CommonDir
		if !strings.HasPrefix(ref, "refs/") || strings.HasPrefix(ref, "refs/bisect/") ||
			strings.HasPrefix(ref, "refs/worktree/") || strings.HasPrefix(ref, "refs/rewritten/") {
			dir = source.GitDir
		}
		content, err := os.ReadFile(filepath.Join(dir, ref))
		if errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.EISDIR) || errors.Is(err, syscall.ENOTDIR) {
			return r.packed.lookup(filepath.Join(source.CommonDir, "packed-refs"), ref)
		}
		value := strings.TrimSpace(string(content))
		if git.IsID(value) {
			return value, nil
		}
		var symbolic bool
		if ref, symbolic = strings.CutPrefix(value, "ref: "); !symbolic || !git.ValidRef(ref) {
			break
		}
	}
	return "", errUnusual
}

// packedRefs is a packed-refs file, parsed again only when it changes.
type packedRefs struct {
	mu    sync.Mutex
	stamp stamp
	ids   map[string]string
}

func (p *packedRefs) lookup(path, ref string) (string, error) {
	current := stampOf(path)
	p.mu.Lock()
	defer p.mu.Unlock()
	if current != p.stamp {
		content, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return "", err
		}
		p.stamp, p.ids = current, map[string]string{}
		for line := range strings.SplitSeq(string(content), "\n") {
			if id, name, _ := strings.Cut(line, " "); git.IsID(id) {
				p.ids[name] = id
			}
		}
	}
	return p.ids[ref], nil
}

// stamp changes when a file or a folder's list of names does.
type stamp struct {
	Path          string
	Inode         uint64
	Size, Changed int64
}

func stampOf(path string) stamp {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return stamp{Path: path}
	}
	return stamp{Path: path, Inode: stat.Ino, Size: stat.Size, Changed: stat.Ctim.Nano()}
}

// areCurrent reports whether none of the stamped paths has changed.
func areCurrent(stamps []stamp) bool {
	return !slices.ContainsFunc(stamps, func(s stamp) bool { return stampOf(s.Path) != s })
}

// stampRefs covers all that a view shows, but for the configuration. Git renames each ref into place, so folders suffice.
func stampRefs(source *git.Layout) []stamp {
	stamps := []stamp{stampOf(filepath.Join(source.GitDir, "HEAD")), stampOf(filepath.Join(source.GitDir, "reftable"))}
	for _, name := range []string{"packed-refs", "reftable", "info/exclude", "info/attributes"} {
		stamps = append(stamps, stampOf(filepath.Join(source.CommonDir, name)))
	}
	for _, name := range []string{branchRefs, tagRefs, trackingRefs} {
		_ = filepath.WalkDir(filepath.Join(source.CommonDir, name), func(path string, entry os.DirEntry, _ error) error {
			if entry == nil || entry.IsDir() {
				stamps = append(stamps, stampOf(path))
			}
			return nil
		})
	}
	return stamps
}
