//go:build linux && amd64

package microvm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"godel.dev/godel/internal/base/sparse"
	"godel.dev/godel/internal/wire/vmwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	"godel.dev/godel/services/microvm-driver/internal/monitor"
)

const noteVersion = 1

// note says what a saved VM needs. It is stored with a snapshot.
type note struct {
	Version int    `json:"version"`
	Monitor string `json:"monitor"`
	// RAM is kept since a later version may add another amount to a sandbox's memory.
	RAM api.Size `json:"ram"`
	layout
}

func (d *microvm) DescribeMemory(_ context.Context, name string) (needs driver.MemoryNeeds, err error) {
	in, err := d.find(name)
	if err != nil {
		return needs, err
	}
	now := in.copyState()
	if now.Bind == nil || !now.Process.Alive() || exists(in.path(workFile)) {
		return needs, api.Errorf(api.CodeNotRunning, "the VM is gone, and its memory with it")
	}
	for _, id := range []string{now.Disks[vmwire.ImageDisk], now.Disks[vmwire.FilesDisk]} {
		if id != "" {
			needs.Folders = append(needs.Folders, d.path(disksDir, id))
		}
	}
	encoded, err := json.Marshal(note{noteVersion, d.monitor.Signature(), ramOf(now.Size), now.layout})
	needs.Note = string(encoded)
	// The host's system folders are in no snapshot.
	return needs, errors.Join(err, os.WriteFile(d.path(disksDir, now.Disks[vmwire.SystemDisk]+neededSuffix), nil, 0o600))
}

func (d *microvm) CheckMemory(text string, shape driver.Shape, workspace driver.Workspace) error {
	_, err := d.readNote(text, shape, workspace)
	return err
}

func (d *microvm) readNote(text string, shape driver.Shape, workspace driver.Workspace) (n note, err error) {
	if json.Unmarshal([]byte(text), &n) != nil || n.Version != noteVersion || n.Bind == nil {
		return n, errors.New("it was saved by a later version of Godel")
	}
	shares, _, err := d.sharesOf(workspace, shape.Image)
	had, wanted := n.Shape.Resources, shape.Resources
	sameShare := func(a, b share) bool {
		// The first release did not note this, which follows from the source.
		a.Volume = b.Volume
		return a.Share == b.Share && filepath.Base(a.Source) == filepath.Base(b.Source)
	}
	switch {
	case err != nil:
		return n, err
	case d.monitor == nil || n.Monitor != d.monitor.Signature():
		return n, fmt.Errorf("it needs %s, and this node has %s", n.Monitor, d.description.Capabilities.Monitor)
	case cpusOf(had) != cpusOf(wanted) || had.Memory != wanted.Memory || n.RAM != ramOf(wanted) || had.Disk != wanted.Disk || had.Pids != wanted.Pids:
		return n, fmt.Errorf("a VM keeps its size, which was cpu %s, memory %s, disk %s and pids %d", had.CPU, had.Memory, had.Disk, had.Pids)
	case !slices.EqualFunc(n.Shares, shares, sameShare):
		return n, errors.New("a VM keeps its volumes, mounts and tools, so ask for the same ones")
	case !d.useDisk(n.Disks[vmwire.SystemDisk]):
		return n, errors.New("this node does not have the system folders that it ran on")
	}
	n.Shape, n.Shares = shape, shares
	return n, nil
}

func (d *microvm) SaveMemory(ctx context.Context, name, id string) (driver.SavedMemory, error) {
	in, err := d.find(name)
	if err != nil {
		return nil, err
	}
	held, _, _ := in.copyState().Cgroup.MemoryUse()
	if err := d.checkRoomToCopy(in.diskPath(vmwire.OwnDisk), held); err != nil {
		return nil, err
	}
	copied, err := d.newUnpacked()
	if err != nil {
		return nil, err
	}
	if err := d.whileStopped(ctx, in, func(machine monitor.Machine) error {
		return errors.Join(d.save(ctx, in, machine, copied.saved), sparse.Copy(copied.ownDisk(), in.diskPath(vmwire.OwnDisk)))
	}); err != nil {
		return nil, errors.Join(err, copied.Close())
	}
	copied.register(id)
	return copied, nil
}

func (d *microvm) save(ctx context.Context, in *instance, machine monitor.Machine, to saved) error {
	if d.kind == Firecracker {
		// The guest drops its vsock connections, and does not say so.
		defer in.hangUp()
	}
	return d.monitor.Save(ctx, machine, to.image())
}

func (d *microvm) CreateFromMemory(ctx context.Context, name string, key []byte, shape driver.Shape, workspace driver.Workspace, memory driver.Memory) (driver.Binding, error) {
	n, err := d.readNote(memory.Note, shape, workspace)
	if err != nil {
		return n.Binding, err
	}
	lower, store, err := lowerOf(ctx, workspace)
	if err := errors.Join(err, d.fetchDisks(ctx, n.Disks, memory), d.makeVolumes(n.Shares)); err != nil {
		return n.Binding, err
	}
	from, err := d.unpack(ctx, memory)
	if err != nil {
		return n.Binding, err
	}
	defer from.Close()
	if err := d.checkRoomToCopy(from.ownDisk(), 0); err != nil {
		return n.Binding, err
	}
	in, err := d.newInstance(name, key, shape)
	if err != nil {
		return n.Binding, err
	}
	in.update(func(s *state) { s.layout, s.Lower, s.Store, s.Inherited = n.layout, lower, store, true })
	if err := sparse.Copy(in.diskPath(vmwire.OwnDisk), from.ownDisk()); err != nil {
		return n.Binding, err
	}
	return n.Binding, d.load(ctx, in, from.saved, n.Disks)
}

func (d *microvm) fetchDisks(ctx context.Context, shared disks, memory driver.Memory) error {
	for _, id := range []string{shared[vmwire.ImageDisk], shared[vmwire.FilesDisk]} {
		if id == "" {
			continue
		}
		if err := d.addDisk(id, func(path string) error {
			dir, err := memory.Folder(ctx, id)
			if err != nil {
				return err
			}
			return sparse.Copy(path, filepath.Join(dir, diskFile))
		}); err != nil {
			return err
		}
	}
	return nil
}

func (d *microvm) Sleep(ctx context.Context, name string, keep func(io.WriterTo) error) error {
	in, err := d.find(name)
	if err != nil {
		return err
	}
	copied, err := d.newUnpacked()
	if err != nil {
		return err
	}
	defer copied.Close()
	if _, err := d.call(ctx, in, vmwire.Request{Operation: vmwire.OpSync}); err != nil {
		return err
	}
	kept := false
	err = d.whileStopped(ctx, in, func(machine monitor.Machine) error {
		if err := d.save(ctx, in, machine, copied.saved); err != nil {
			return err
		}
		if err := keep(copied); err != nil {
			return err
		}
		kept = true
		bounded, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		return in.kill(bounded)
	})
	if err != nil && kept && !in.copyState().Process.Alive() {
		// An error would have the host drop what is now the only copy of the memory.
		slog.Warn("tidying up after a VM that fell asleep failed", "instance", name, "error", err)
		return nil
	}
	return err
}

func (d *microvm) Wake(ctx context.Context, name string, memory io.Reader, spent func() error) error {
	in, err := d.find(name)
	if err != nil {
		return err
	}
	if d.monitor == nil {
		return errNotRunning
	}
	from, err := d.newUnpacked()
	if err != nil {
		return err
	}
	defer from.Close()
	if _, err := from.ReadFrom(memory); err != nil {
		return err
	}
	if err := spent(); err != nil {
		return err
	}
	if err := d.load(ctx, in, from.saved, in.copyState().Disks); err != nil {
		return errors.Join(err, in.kill(context.WithoutCancel(ctx)))
	}
	return nil
}
