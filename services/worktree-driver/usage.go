package worktree

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/pkg/driver"
)

var _ driver.DiskMeter = (*worktree)(nil)

// measure is what an instance has written, but for volumes.
func measure(measured *instance) (tally hostenv.Usage) {
	if !measured.confined() {
		return measureFolder(measured.dir)
	}
	for _, dir := range writtenDirs {
		tally.AddFolder(measured.path(dir))
	}
	addDeletedFiles(&tally, measured)
	return tally
}

func measureFolder(dir string) (tally hostenv.Usage) {
	tally.AddFolder(dir)
	return tally
}

// addDeletedFiles counts what has no name any more but is still open.
func addDeletedFiles(tally *hostenv.Usage, of *instance) {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/root/proc/[0-9]*/fd/*", of.Process.Pid))
	for _, path := range descriptors {
		name, _ := os.Readlink(path)
		inMemory := strings.HasPrefix(name, "/memfd:") || strings.HasPrefix(name, "/dev/")
		hosts := !of.Shape.Image && hostenv.IsSystemPath(name)
		var stat unix.Stat_t
		if strings.HasSuffix(name, " (deleted)") && !inMemory && !hosts && unix.Stat(path, &stat) == nil && stat.Nlink == 0 {
			tally.Add(&stat)
		}
	}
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
	tally := measure(found)
	for _, volume := range found.Volumes {
		if !volume.ReadOnly {
			tally.AddFolder(volumeDir(w.Dir, volume.ID))
		}
	}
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
