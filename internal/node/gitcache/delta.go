package gitcache

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/workspace/git"
)

// errNoDelta means that a commit needs a full tree.
var errNoDelta = errors.New("no full tree is close enough")

// delta is the difference from a full tree to a commit.
type delta struct {
	base string
	// written holds files and links; removed holds folders too.
	written, removed map[string]bool
}

// writeDelta writes only what differs from one of the candidate trees, and returns that tree's id.
func (w *treeWriter) writeDelta(ctx context.Context, of content, candidates []string) (base string, err error) {
	top := w.top(of)
	s, err := w.repo.newScratch(top.Format)
	if err != nil {
		return "", err
	}
	defer s.remove()
	d, err := w.repo.findDelta(ctx, s, of, candidates)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(top.GitDir, 0o755); err != nil {
		return "", err
	}
	// Whiteouts come first, while there is no link that could lead one astray.
	for name := range d.removed {
		if d.removed[path.Dir(name)] || d.written[name] {
			continue
		}
		whiteout := filepath.Join(w.root, name)
		if os.MkdirAll(filepath.Dir(whiteout), 0o755) != nil || unix.Mknod(whiteout, unix.S_IFCHR, 0) != nil {
			return "", errNoDelta
		}
	}
	runner := s.runner(top)
	if err := runner.Run(ctx, "read-tree", of.Commit); err != nil {
		return "", err
	}
	var names strings.Builder
	for name := range d.written {
		names.WriteString(name + "\x00")
	}
	if _, err := runner.Feed(ctx, names.String(), "checkout-index", "-z", "--stdin"); err != nil {
		return "", cmp.Or(ctx.Err(), errNoDelta)
	}
	for _, file := range of.LFS {
		if d.written[file.Path] {
			if err := w.repo.replacePointer(w.root, file); err != nil {
				return "", err
			}
		}
	}
	below, err := readIndex(git.Layout{GitDir: filepath.Join(w.repo.treeRoot(d.base), ".git"), Format: top.Format})
	if err != nil {
		return "", err
	}
	maps.DeleteFunc(below.entries, func(name string, _ []byte) bool { return d.written[name] })
	if err := normalise(w.root, w.owner); err != nil {
		return "", err
	}
	return d.base, stampIndex(top, w.seenAs, below.entries)
}

// findDelta tries the first few candidates that are full and sound.
func (r *repository) findDelta(ctx context.Context, s scratch, to content, candidates []string) (delta, error) {
	tries := keptCheckouts
	for _, id := range candidates {
		from := r.treeRecord(id)
		if from == nil || from.Base != "" || from.Variant != r.cache.variant || from.Content.Commit == "" || to.Commit == "" ||
			digest(from.Content.Submodules) != digest(to.Submodules) {
			continue
		}
		if _, sound := r.soundSeal("trees", id); !sound {
			continue
		}
		raw, err := s.isolated().Output(ctx, "diff-tree", "-r", "-t", "-z", "--raw", "--no-renames", "--ignore-submodules=none", from.Content.Commit, to.Commit)
		// The store may have lost the candidate's commit.
		if err != nil && !git.ExitedWith(err, 128) {
			return delta{}, err
		}
		if d, ok := parseDelta(raw); err == nil && ok && d.suffices(from.Content, to) {
			d.base = id
			return d, nil
		}
		if tries--; tries == 0 {
			break
		}
	}
	return delta{}, errNoDelta
}

// parseDelta refuses changes whose effect goes beyond the changed file.
func parseDelta(raw string) (delta, bool) {
	d := delta{written: map[string]bool{}, removed: map[string]bool{}}
	for _, change := range parseRawDiff(raw) {
		name := path.Base(change.path)
		if name == ".gitattributes" || name == ".gitmodules" || change.oldMode == git.Gitlink || change.newMode == git.Gitlink || !git.ValidPath(change.path) {
			return d, false
		}
		switch change.newMode {
		case absentMode:
			d.removed[change.path] = true
		case treeMode:
		default:
			d.written[change.path] = true
		}
	}
	// A folder that takes a file's place hides it without a whiteout.
	for name := range d.written {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			delete(d.removed, dir)
		}
	}
	return d, true
}

// suffices reports whether the delta is small, and the files that it leaves alone are right.
func (d delta) suffices(from, to content) bool {
	untouched := func(files []lfsFile) []lfsFile {
		return slices.DeleteFunc(slices.Clone(files), func(file lfsFile) bool { return d.written[file.Path] || d.removed[file.Path] })
	}
	return len(d.written)+len(d.removed) <= 32+to.Files/8 && slices.Equal(untouched(from.LFS), untouched(to.LFS))
}
