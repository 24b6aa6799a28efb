package worktree

import (
	"context"

	"godel.dev/godel/pkg/api"
)

// Measure is needed because a guest here sees the host's whole disk, and counts shared pages twice.
func (w *worktree) Measure(_ context.Context, name string, sample *api.Sample) error {
	found, err := w.find(name)
	if err != nil {
		return err
	}
	if held, cache, known := found.Cgroup.MemoryUse(); known {
		sample.MemoryBytes, sample.CacheBytes = held, cache
	}
	if work, known := found.Cgroup.Work(); known {
		sample.CPUSeconds, sample.DiskReadBytes, sample.DiskWrittenBytes = work.CPUSeconds, work.BytesRead, work.BytesWritten
	}
	places := found.places()
	if !found.confined() {
		places.Dirs = []string{found.path(workspaceDir)}
	}
	sample.DiskBytes = int64(w.files.Measure(places).Charged)
	return nil
}
