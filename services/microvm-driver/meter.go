//go:build linux && amd64

package microvm

import (
	"context"
	"strconv"

	"godel.dev/godel/internal/confine/cgroup"
	"godel.dev/godel/pkg/api"
)

// Measure goes by the monitor's process, and so includes the VM's kernel and what emulating it costs.
func (d *microvm) Measure(_ context.Context, name string, sample *api.Sample) error {
	in, err := d.find(name)
	if err != nil {
		return err
	}
	now := in.copyState()
	var work cgroup.Work
	work.Add(strconv.Itoa(now.Process.Pid))
	sample.CPUSeconds, sample.DiskReadBytes, sample.DiskWrittenBytes = work.CPUSeconds, work.BytesRead, work.BytesWritten
	if held, _, known := now.Cgroup.MemoryUse(); known {
		sample.MemoryBytes = held
	}
	return nil
}
