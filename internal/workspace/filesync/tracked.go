package filesync

import (
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

// A file that either side's repository tracks is synced even if it is ignored. Each side lists its own
// tracked files, and is asked for those of the other that it would leave out.
//
// A sandbox can claim to track anything. So an ignored file that only it tracks travels only to the user.

// tracked are sorted paths below the synced folder. A submodule's ends in a slash.
type tracked []string

// indexPaths lists what a repository tracks. An index that cannot be read tracks nothing, which leaves
// ignored files where they are.
func indexPaths(layout git.Layout) (paths []string) {
	for _, entry := range git.ReadIndex(filepath.Join(layout.GitDir, "index"), layout.Format).Entries {
		if entry.IsGitlink {
			paths = append(paths, entry.Path+"/")
		} else if !strings.HasSuffix(entry.Path, "/") {
			paths = append(paths, entry.Path)
		}
	}
	return paths
}

// trackedAround has the paths below root of the nearest repository above it, unless root is one itself.
func trackedAround(root string) tracked {
	layout, names := repositoryAround(root)
	if len(names) == 0 {
		return nil
	}
	var inside tracked
	way := strings.Join(names, "/") + "/"
	for _, path := range indexPaths(layout) {
		if rest, found := strings.CutPrefix(path, way); found && rest != "" {
			inside = append(inside, rest)
		}
	}
	slices.Sort(inside)
	return inside
}

// with adds the paths of the repository at dir.
func (t tracked) with(layout git.Layout, dir string) tracked {
	for _, path := range indexPaths(layout) {
		t = append(t, childOf(dir, path))
	}
	slices.Sort(t)
	return t
}

func (t tracked) has(path string) bool {
	_, found := slices.BinarySearch(t, path)
	return found
}

func (t tracked) below(dir string) tracked {
	// '0' follows '/'.
	from, _ := slices.BinarySearch(t, dir+"/")
	to, _ := slices.BinarySearch(t, dir+"0")
	return t[from:to]
}

// covers reports whether a file is tracked or is a conflict's copy of one that is, or a directory holds one.
func (t tracked) covers(path string, of kind) bool {
	if of == directory {
		return len(t.below(path)) > 0
	}
	return t.has(path) || t.has(originalOf(path))
}

// leftOutOf returns what a side must be asked to list of t: what it was asked before and t still has,
// and what it has left out as ignored.
func (t tracked) leftOutOf(found listing, asked tracked) (wanted tracked) {
	for _, path := range asked {
		if t.has(path) {
			wanted = append(wanted, path)
		}
	}
	for _, each := range found.entries {
		if each.kind != ignored {
			continue
		}
		wanted = append(wanted, t.below(each.path)...)
		for _, path := range []string{each.path, originalOf(each.path)} {
			if t.has(path) {
				wanted = append(wanted, path)
			}
		}
	}
	slices.Sort(wanted)
	return slices.Compact(wanted)
}

func (e encoder) tracked(paths tracked) { encodeList(e, paths, e.text) }

// tracked need not check the paths, which are only ever compared.
func (d *decoder) tracked() tracked {
	paths := decodeList(d, d.text)
	slices.Sort(paths)
	return paths
}
