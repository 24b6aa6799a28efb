package snapstore

import (
	"path/filepath"

	"golang.org/x/sys/unix"
)

type sharedKey struct{ team, dir string }

// sharedFolder is the last reading of a folder that only grows.
type sharedFolder struct {
	cache *statCache
	layer LayerID
	// folders is nil unless their stamps would show any change.
	folders map[string]stamp
}

func (f *sharedFolder) unchanged() bool {
	for path, before := range f.folders {
		var stat unix.Stat_t
		if unix.Lstat(path, &stat) != nil || stampOf(&stat) != before {
			return false
		}
	}
	return f.folders != nil
}

func (n *Node) storeShared(u *upload, dir string) (layer, error) {
	record := n.path(recordsDir, "shared-"+cacheName(u.team, dir))
	unlock, err := n.locks.lock(u.ctx, record)
	if err != nil {
		return layer{}, err
	}
	defer unlock()
	key := sharedKey{u.team, dir}
	n.mutex.Lock()
	last := n.shared[key]
	n.mutex.Unlock()
	if last == nil {
		last = recallShared(u, record)
	}
	if last.unchanged() {
		if reused, whole, err := u.reuse(last.layer); whole || err != nil {
			return reused, err
		}
	}
	s := &scanner{shared: true, after: map[stamp]*entry{}}
	if s.before, err = last.cache.usable(u); err != nil {
		return layer{}, err
	}
	stored, err := u.storeFolder(s, dir, nil)
	if err != nil {
		return layer{}, err
	}
	if s.unsettled {
		s.folders = nil
	}
	if stored.id != last.layer {
		writeRecord(record, dir, stored.id)
	}
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.shared[key] = &sharedFolder{&statCache{u.known, s.after}, stored.id, s.folders}
	return stored, nil
}

// recallShared finds the files that an earlier process stored. Git names each file after its
// content, so one with the same name, size and time need not be read again.
func recallShared(u *upload, path string) *sharedFolder {
	record, current := readRecord(path)
	if !current {
		return &sharedFolder{}
	}
	root, err := u.readLayer(u.ctx, record.Layer)
	if err != nil {
		return &sharedFolder{}
	}
	files := map[stamp]*entry{}
	var visit func(path string, e *entry)
	visit = func(path string, e *entry) {
		var stat unix.Stat_t
		if e.kind == kindFile && unix.Lstat(path, &stat) == nil && stat.Size == e.size && timestampOf(stat.Mtim) == e.modified {
			files[stampOf(&stat)] = e
		}
		for _, child := range e.children {
			visit(filepath.Join(path, child.name), child)
		}
	}
	visit(record.Dir, root)
	return &sharedFolder{cache: &statCache{files: files}, layer: record.Layer}
}
