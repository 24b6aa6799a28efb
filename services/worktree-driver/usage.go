package worktree

import (
	"fmt"
	"path/filepath"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/internal/confine/hosttool"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

var _ driver.DiskMeter = (*worktree)(nil)

// places are where an instance writes, but for volumes.
func (i *instance) places() hostenv.Places {
	if !i.confined() {
		return hostenv.Places{Dirs: []string{i.dir}}
	}
	places := hostenv.Places{Guest: i.Process.Pid, OnHost: !i.Shape.Image}
	for _, dir := range writtenDirs {
		places.Dirs = append(places.Dirs, i.path(dir))
	}
	return places
}

func (w *worktree) CheckRoom(name, path string, bytes int64) error {
	found := w.remembered(name)
	if found == nil {
		return fmt.Errorf("there is no instance %s", name)
	}
	var in driver.VolumeMount
	for _, volume := range found.Volumes {
		if hosttool.Within(path, filepath.Clean(volume.Path)) && len(volume.Path) > len(in.Path) {
			in = volume
		}
	}
	if !w.disk.hasRoom(name, in.ID, api.Size(bytes)) {
		return fmt.Errorf("%s more would pass the disk limit", api.Size(bytes))
	}
	if space, err := diskspace.Of(w.Dir); err == nil && space.Free.Bytes-bytes < space.Floor().Bytes {
		return fmt.Errorf("%s more would take the node's disk below its floor", api.Size(bytes))
	}
	return nil
}

// remembered does not read the instance's folder, since it may be being destroyed.
func (w *worktree) remembered(name string) *instance {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.instances[name]
}

func (w *worktree) DiskUse(name string) (bytes, inodes int64, err error) {
	found := w.remembered(name)
	if found == nil {
		return 0, 0, fmt.Errorf("there is no instance %s", name)
	}
	places := found.places()
	for _, volume := range found.Volumes {
		if !volume.ReadOnly {
			places.Dirs = append(places.Dirs, volumeDir(w.Dir, volume.ID))
		}
	}
	tally := w.files.Measure(places)
	return int64(tally.Bytes), tally.Inodes, nil
}

func (w *worktree) BytesWritten(name string) int64 {
	found := w.remembered(name)
	if found == nil {
		return 0
	}
	work, _ := found.Cgroup.Work()
	return work.BytesWritten
}
