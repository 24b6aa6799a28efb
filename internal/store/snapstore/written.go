package snapstore

import (
	"context"
	"path"
	"time"
)

// maxWrittenPath is the length of a folder's path above which what is in it is not named.
const maxWrittenPath = 256

// Written is a file that was written or deleted, or a folder in which anything may have been.
type Written struct {
	Path string
	// Modified is that of a folder's newest file, and zero if there is none.
	Modified time.Time
}

// Written returns at most limit paths, which cover all in which a snapshot's tree differs from its base
// layers. It reads none of those. It reports false if there is no base, or there are too many paths.
func (s *Store) Written(ctx context.Context, team, id, treePath string, limit int) (written []Written, known bool, err error) {
	from, err := s.teamStore(team)
	if err != nil {
		return nil, false, err
	}
	manifest, err := from.manifest(ctx, id)
	if err != nil {
		return nil, false, err
	}
	tree, _ := manifest.Tree(treePath)
	root, err := from.stack(ctx, tree.Layers[tree.Base:])
	switch {
	case err != nil:
		return nil, false, err
	case tree.Base == 0:
		return nil, len(root.children) == 0, nil
	case len(root.children) > limit:
		return nil, false, nil
	}
	return cover(root, limit), true, nil
}

// cover opens folders, shallowest first, for as long as the paths are few enough.
func cover(root *entry, limit int) (written []Written) {
	type place struct {
		path string
		*entry
	}
	for queue := []place{{"", root}}; len(queue) > 0; {
		at := queue[0]
		queue = queue[1:]
		// Git does not look for a path inside another repository. An empty folder may have replaced a file.
		isWhole := at.opaque || at.child(".git") != nil || (len(at.children) == 0 && at.path != ".git") || len(at.path) > maxWrittenPath
		if at.path != "" && (!at.isFolder() || isWhole || len(written)+len(queue)+len(at.children) > limit) {
			written = append(written, Written{at.path, at.newest()})
			continue
		}
		for _, child := range at.children {
			queue = append(queue, place{path.Join(at.path, child.name), child})
		}
	}
	return written
}

func (e *entry) newest() (newest time.Time) {
	e.walk(func(e *entry) {
		if modified := e.modified.time(); tracked(e) != nil && modified.After(newest) {
			newest = modified
		}
	})
	return newest
}

func (t timestamp) time() time.Time { return time.Unix(t.seconds, t.nanoseconds) }
