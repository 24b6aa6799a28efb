package snapstore

import "golang.org/x/sys/unix"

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
	unlock, err := n.locks.lock(u.ctx, "shared "+cacheName(u.team, dir))
	if err != nil {
		return layer{}, err
	}
	defer unlock()
	key := sharedKey{u.team, dir}
	n.mutex.Lock()
	last := n.shared[key]
	n.mutex.Unlock()
	s := &scanner{shared: true, after: map[stamp]*entry{}}
	if last != nil {
		if last.unchanged() {
			if reused, whole, err := u.reuse(last.layer); whole || err != nil {
				return reused, err
			}
		}
		if s.before, err = last.cache.usable(u); err != nil {
			return layer{}, err
		}
	}
	stored, err := u.storeFolder(s, dir, nil)
	if err != nil {
		return layer{}, err
	}
	if s.unsettled {
		s.folders = nil
	}
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.shared[key] = &sharedFolder{&statCache{u.known, s.after}, stored.id, s.folders}
	return stored, nil
}
