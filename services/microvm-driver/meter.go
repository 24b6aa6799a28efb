//go:build linux && amd64

package microvm

import (
	"context"
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/base/diskspace"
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

// remembered does not read the instance's folder, since it may be being destroyed.
func (d *microvm) remembered(name string) *instance {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return d.instances[name]
}

// DiskUse counts the blocks that the VM's own disk has been given. It keeps those of files that were deleted.
func (d *microvm) DiskUse(name string) (bytes, inodes int64, err error) {
	in := d.remembered(name)
	if in == nil {
		return 0, 0, fmt.Errorf("there is no instance %s", name)
	}
	var own unix.Stat_t
	if err := unix.Stat(in.workPath(), &own); err != nil {
		return 0, 0, err
	}
	var tally hostenv.Usage
	tally.Add(&own)
	for _, shared := range in.copyState().Shares {
		if shared.Size > 0 && shared.Writable {
			tally.AddFolder(shared.Source)
		}
	}
	return int64(tally.Bytes), tally.Inodes, nil
}

// BytesWritten leaves out volumes, to which this process writes.
func (d *microvm) BytesWritten(name string) int64 {
	var work cgroup.Work
	if in := d.remembered(name); in != nil {
		work.Add(strconv.Itoa(in.copyState().Process.Pid))
	}
	return work.BytesWritten
}

// checkRoomToCopy comes before a copy of a VM's own disk, and of so much of its memory.
func (d *microvm) checkRoomToCopy(disk string, memory int64) error {
	var stat unix.Stat_t
	if err := unix.Stat(disk, &stat); err != nil {
		return err
	}
	if err := diskspace.Check(d.Dir, diskspace.Amount{Bytes: stat.Blocks*512 + memory}); err != nil {
		return api.Errorf(api.CodeExhausted, "the node's disk has no room for a copy of the VM: %v", err)
	}
	return nil
}
