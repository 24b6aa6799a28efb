package gitcache

import (
	"context"
	"io"
	"slices"

	"godel.dev/godel/internal/workspace/git"
)

// derive finds a commit's content from that of another commit of the same origin, at a cost that
// depends only on what changed. It gives up if the change concerns submodules or LFS.
func (g *contentBuilder) derive(ctx context.Context, from origin, commit string, other *resolved) (found content, ok bool, err error) {
	if other == nil || other.Content.Commit == "" || len(other.Awaited) >= maxAwaited {
		return content{}, false, nil
	}
	found = other.Content
	if found.Shallow, err = g.repo.fetchCommit(ctx, from, commit); err != nil {
		return content{}, false, err
	}
	changes, err := diffTrees(ctx, g.git, found.Commit, commit)
	if err != nil || len(changes) > maxSmallChange(found.Files) {
		return content{}, false, err
	}
	var blobs []string
	for _, change := range changes {
		if change.reachesFar() || slices.ContainsFunc(found.LFS, func(file lfsFile) bool { return file.Path == change.path }) {
			return content{}, false, nil
		}
		found.Files += countOf(change.newMode) - countOf(change.oldMode)
		if g.repo.cache.hasLFS && isFileMode(change.newMode) {
			blobs = append(blobs, change.newID)
		}
	}
	hasPointer := false
	err = g.git.ReadObjects(ctx, blobs, func(_ int, blob io.Reader) error {
		hasPointer = hasPointer || git.LFSPointer(blob) != ""
		return nil
	})
	if hasPointer || err != nil {
		return content{}, false, err
	}
	found.Commit, g.awaited, g.remotes, g.unfilled, g.stamps = commit, other.Awaited, other.Remotes, other.Unfilled, other.Stamps
	return found, true, nil
}

// countOf is what an entry adds to content.Files.
func countOf(mode string) int {
	if mode == absentMode || mode == treeMode {
		return 0
	}
	return 1
}
