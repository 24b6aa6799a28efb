package snapstore

import (
	"encoding/json"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// lowerRecord remembers the layer that a folder was stored as. It is only a hint: losing one costs
// a second reading.
type lowerRecord struct {
	Version int
	Dir     string
	Folder  folderIdentity
	Layer   LayerID
}

// folderIdentity tells a folder from a later one at the same path.
type folderIdentity struct {
	Inode                uint64
	Seconds, Nanoseconds int64
}

func identityOf(dir string) (folderIdentity, error) {
	var stat unix.Stat_t
	err := unix.Lstat(dir, &stat)
	seconds, nanoseconds := stat.Ctim.Unix()
	return folderIdentity{stat.Ino, seconds, nanoseconds}, err
}

// readRecord returns false unless the record is about a folder that is still there.
func readRecord(path string) (record lowerRecord, current bool) {
	content, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(content, &record) != nil || record.Version != Version {
		return record, false
	}
	identity, err := identityOf(record.Dir)
	return record, err == nil && identity == record.Folder
}

func writeRecord(path, dir string, id LayerID) {
	if identity, err := identityOf(dir); err == nil {
		if record, err := json.Marshal(lowerRecord{Version, dir, identity, id}); err == nil {
			_ = os.WriteFile(path, record, 0o600)
		}
	}
}

// storeLower returns the layer for a folder that never changes. original is the layer that it was
// made from, if any. If the store has lost part of a layer, the folder is read again.
func (n *Node) storeLower(u *upload, dir string, original LayerID, below []layer) (layer, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return layer{}, err
	}
	if original != "" {
		if reused, whole, err := u.reuse(original); whole || err != nil {
			return reused, err
		}
	}
	path := n.path(recordsDir, cacheName(u.team, dir))
	unlock, err := n.locks.lock(u.ctx, path)
	if err != nil {
		return layer{}, err
	}
	defer unlock()
	if record, current := readRecord(path); current {
		if reused, whole, err := u.reuse(record.Layer); whole || err != nil {
			return reused, err
		}
	}
	s := &scanner{marks: n.marks, ids: n.ids}
	if original != "" && n.keeper == nil {
		// The folder lacks its owners. If their listing is what was lost, the files are still worth saving.
		s.owners, _ = u.readLayer(u.ctx, original)
	}
	stored, err := u.storeFolder(s, dir, below)
	if err != nil {
		return layer{}, err
	}
	writeRecord(path, dir, stored.id)
	return stored, nil
}

// storeFolder returns when all of a folder is stored, so that other captures can use its layer.
func (u *upload) storeFolder(s *scanner, dir string, below []layer) (layer, error) {
	defer func(keep bool) { u.keep = keep }(u.keep)
	u.keep, s.packer = false, &packer{upload: u}
	root, err := s.scan(dir)
	if err != nil {
		return layer{}, err
	}
	if err := s.packer.flush(); err != nil {
		return layer{}, err
	}
	root.takeOwners(s.owners)
	if s.needsLower {
		if root, err = u.resolve(root, below, false); err != nil {
			return layer{}, err
		}
	}
	stored, err := u.addLayer(root)
	if err != nil {
		return layer{}, err
	}
	return stored, u.wait()
}
