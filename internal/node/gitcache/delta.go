package gitcache

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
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
	base    string
	changes []rawChange
	// written holds files and links. removed holds folders too, and touched all that differs.
	written, removed, touched map[string]bool
}

// writeDelta writes only what differs from one of the candidate trees, and returns that tree's id.
func (w *treeWriter) writeDelta(ctx context.Context, of content, candidates []string) (base string, err error) {
	top := w.top(of)
	s, err := w.repo.reader(top.Format)
	if err != nil {
		return "", err
	}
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
	below, err := readIndex(git.Layout{GitDir: filepath.Join(w.repo.treeRoot(d.base), ".git"), Format: top.Format})
	if err != nil {
		return "", err
	}
	if err := d.checkOut(ctx, s.runner(top), below); err != nil {
		return "", cmp.Or(ctx.Err(), errNoDelta)
	}
	for _, file := range of.LFS {
		if d.written[file.Path] {
			if err := w.repo.replacePointer(w.root, file); err != nil {
				return "", err
			}
		}
	}
	if err := normalise(w.root, w.owner); err != nil {
		return "", err
	}
	added, err := readIndex(top)
	if err != nil {
		return "", err
	}
	added.entries = slices.DeleteFunc(added.entries, func(entry indexEntry) bool { return !d.written[string(entry.name)] })
	for _, entry := range added.entries {
		if err := entry.stamp(w.root, w.seenAs); err != nil {
			return "", err
		}
	}
	return d.base, added.overwrite(below.patched(d.touched, added.entries, isMonitored(of, w.store)))
}

// checkOut writes the delta's files from an index that has only them and the attributes.
func (d delta) checkOut(ctx context.Context, runner git.Runner, below *index) error {
	var entries, names strings.Builder
	for _, entry := range below.entries {
		if bytes.HasSuffix(entry.name, []byte(".gitattributes")) && !d.touched[string(entry.name)] {
			fmt.Fprintf(&entries, "%o %x\t%s\x00", entry.mode(), entry.data[statSize:][:below.hash.Size()], entry.name)
		}
	}
	for _, change := range d.changes {
		if countOf(change.newMode) > 0 {
			fmt.Fprintf(&entries, "%s %s\t%s\x00", change.newMode, change.newID, change.path)
			names.WriteString(change.path + "\x00")
		}
	}
	if _, err := runner.Feed(ctx, entries.String(), "update-index", "--force-write-index", "-z", "--index-info"); err != nil {
		return err
	}
	_, err := runner.Feed(ctx, names.String(), "checkout-index", "-z", "--stdin")
	return err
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
		changes, err := diffTrees(ctx, s.isolated(), from.Content.Commit, to.Commit)
		// The store may have lost the candidate's commit.
		if err != nil && !git.ExitedWith(err, 128) {
			return delta{}, err
		}
		if d, ok := newDelta(changes); err == nil && ok && d.suffices(from.Content, to) {
			d.base = id
			return d, nil
		}
		if tries--; tries == 0 {
			break
		}
	}
	return delta{}, errNoDelta
}

// newDelta refuses changes that need a full tree.
func newDelta(changes []rawChange) (delta, bool) {
	d := delta{changes: changes, written: map[string]bool{}, removed: map[string]bool{}, touched: map[string]bool{}}
	for _, change := range changes {
		if change.reachesFar() || !git.ValidPath(change.path) {
			return d, false
		}
		d.touched[change.path] = true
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
	return len(d.written)+len(d.removed) <= maxSmallChange(to.Files) && slices.Equal(untouched(from.LFS), untouched(to.LFS))
}
