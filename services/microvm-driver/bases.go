//go:build linux && amd64

package microvm

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/base/sparse"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/internal/wire/vmwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	"godel.dev/godel/services/microvm-driver/internal/monitor"
)

// saved is a folder with a VM as it was at one moment: a base, or a sandbox's memory.
type saved string

func (s saved) image() monitor.Image {
	return monitor.Image{Devices: filepath.Join(string(s), "devices"), RAM: filepath.Join(string(s), "ram")}
}

func (s saved) ownDisk() string { return filepath.Join(string(s), "disk") }

const (
	// kernelRAM comes on top of a sandbox's memory, for its kernel and init.
	kernelRAM = 80 * api.MiB
	// monitorRAM is what the monitor may take beside the VM's.
	monitorRAM = 384 * api.MiB

	maxCPUs     = 32
	bootTimeout = 4 * time.Minute
)

func ramOf(limits api.Resources) api.Size {
	// The kernel's tables of pages take a 64th.
	return (limits.Memory + limits.Memory/48 + kernelRAM) / (2 * api.MiB) * (2 * api.MiB)
}

func cpusOf(limits api.Resources) int { return int(min((limits.CPU+api.Core-1)/api.Core, maxCPUs)) }

func guestOf(shape driver.Shape) *vmwire.Guest {
	account := hostenv.Account(shape)
	return &vmwire.Guest{User: account.User, Group: account.Group, Image: shape.Image, Memory: shape.Resources.Memory, Pids: shape.Resources.Pids}
}

func requestWithEntropy(operation vmwire.Operation) vmwire.Request {
	entropy := make([]byte, 64)
	_, _ = rand.Read(entropy)
	return vmwire.Request{Operation: operation, Entropy: entropy}
}

// base returns the VM that those of a shape are clones of, booting it if need be.
func (d *microvm) base(ctx context.Context, shape driver.Shape, system string) (saved, error) {
	dir := d.path(basesDir, eventwire.DeriveID(d.monitor.Signature(), d.software, system, guestOf(shape), cpusOf(shape.Resources), shape.Resources.Disk)[:24])
	if now := time.Now(); os.Chtimes(dir, now, now) == nil {
		return saved(dir), nil
	}
	_, err := d.once(ctx, dir, func(ctx context.Context) (string, error) {
		if exists(dir) {
			return "", nil
		}
		return "", d.publish(dir, func(dir string) error { return d.bootBase(ctx, shape, system, saved(dir)) })
	})
	return saved(dir), err
}

func (d *microvm) bootBase(ctx context.Context, shape driver.Shape, system string, to saved) error {
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	name := "base" + strings.ToLower(rand.Text()[:8])
	defer func() { _ = d.Destroy(context.WithoutCancel(ctx), name) }()
	// A small share of a CPU would make the boot take minutes.
	shape.Resources.CPU = api.CPU(cpusOf(shape.Resources)) * api.Core
	in, err := d.newInstance(name, []byte(rand.Text()), shape)
	if err != nil {
		return err
	}
	if err := errors.Join(d.formatDisk(ctx, in.diskPath(vmwire.OwnDisk), shape.Resources.Disk), d.linkDisks(in, disks{vmwire.SystemDisk: system})); err != nil {
		return err
	}
	if err := d.bootAndWarmUp(ctx, in, shape); err != nil {
		return in.explain(fmt.Errorf("the VM did not boot: %w", err))
	}
	return d.whileStopped(ctx, in, func(machine monitor.Machine) error {
		return errors.Join(d.monitor.Save(ctx, machine, to.image()), sparse.Copy(to.ownDisk(), in.diskPath(vmwire.OwnDisk)))
	})
}

func (d *microvm) bootAndWarmUp(ctx context.Context, in *instance, shape driver.Shape) error {
	start := requestWithEntropy(vmwire.OpStart)
	start.Guest = guestOf(shape)
	if err := d.start(in, func(machine monitor.Machine) error { return d.monitor.Boot(ctx, machine, d.kernel) }); err != nil {
		return err
	}
	if _, err := d.call(ctx, in, start); err != nil {
		return err
	}
	// What these read stays in the page cache, which the clones share.
	return d.warmUp(ctx, in, []string{"sh", "-c", "true; cat /dev/null; git version"}, []string{"true"})
}

// formatDisk makes a disk with that much room, of which next to nothing is written yet.
func (d *microvm) formatDisk(ctx context.Context, path string, room api.Size) error {
	const inodeSize, roomPerInode = 256, 8 * api.KiB
	journal, inodes := min(max(room/64/api.MiB, 4), 64), max(room/roomPerInode, 1024)
	size := (room + journal*api.MiB + inodes*inodeSize + min(room/48, 16*api.MiB) + api.MiB) / (4 * api.KiB) * (4 * api.KiB)
	if size > placeholderSize {
		return api.Invalidf("disk", "a VM can have at most 980Gi")
	}
	if err := makeHole(path, size); err != nil {
		return err
	}
	complaint, err := exec.CommandContext(ctx, d.mkfs, "-qF", "-b", "4096", "-m", "0", "-I", fmt.Sprint(inodeSize), "-N", fmt.Sprint(int64(inodes)),
		"-J", fmt.Sprint("size=", int64(journal)), "-O", "none,has_journal,extent,huge_file,flex_bg,uninit_bg,dir_index,dir_nlink,extra_isize,ext_attr,filetype,large_file,sparse_super,sparse_super2",
		"-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard,num_backup_sb=0,packed_meta_blocks=1", path).CombinedOutput()
	if err != nil {
		return fmt.Errorf("mkfs.ext4: %w: %.300s", err, complaint)
	}
	return nil
}

func makeHole(path string, size api.Size) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(file.Truncate(int64(size)), file.Close())
}

func (d *microvm) Create(ctx context.Context, name string, key []byte, shape driver.Shape) error {
	if err := hostenv.CheckShape(shape); err != nil {
		return err
	}
	in, err := d.newInstance(name, key, shape)
	if err != nil {
		return err
	}
	return d.clone(ctx, in, shape)
}

// clone starts a copy of a base.
func (d *microvm) clone(ctx context.Context, in *instance, shape driver.Shape) error {
	if d.monitor == nil {
		return api.Errorf(api.CodeUnsupported, "%s", d.description.Capabilities.Missing[api.IsolationVM])
	}
	system, err := d.systemDisk(ctx)
	if err != nil {
		return err
	}
	base, err := d.base(ctx, shape, system)
	if err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(in.diskPath(vmwire.OwnDisk)), sparse.Copy(in.diskPath(vmwire.OwnDisk), base.ownDisk())); err != nil {
		return err
	}
	in.update(func(s *state) { s.Size, s.Disks[vmwire.SystemDisk] = shape.Resources, system })
	return d.load(ctx, in, base, disks{vmwire.SystemDisk: system})
}

// load starts a saved VM on the instance's own disk, and returns when its time and randomness are its own.
func (d *microvm) load(ctx context.Context, in *instance, from saved, shared disks) error {
	err := d.linkDisks(in, shared)
	if err != nil {
		return err
	}
	if err := d.start(in, func(machine monitor.Machine) error { return d.monitor.Load(ctx, machine, from.image()) }); err != nil {
		return err
	}
	// On vsock the first connection can fall victim to the guest's reset of the old ones.
	for range 2 {
		if _, err = d.call(ctx, in, requestWithEntropy(vmwire.OpGreet)); err == nil {
			return nil
		}
	}
	return in.explain(fmt.Errorf("the VM did not start: %w", err))
}
