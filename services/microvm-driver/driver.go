//go:build linux && amd64

package microvm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"golang.org/x/sync/singleflight"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/backend/statefile"
	"godel.dev/godel/internal/confine/cgroup"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/internal/confine/sharefs"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	"godel.dev/godel/services/microvm-driver/internal/kernel"
	"godel.dev/godel/services/microvm-driver/internal/monitor"
)

// What the driver's folder holds.
const (
	instancesDir = "instances"
	disksDir     = "disks"
	basesDir     = "bases"
	volumesDir   = "volumes"
	stageDir     = "stage"
	// scratchDir is emptied at each start and end.
	scratchDir = "scratch"
)

// defaults are smaller than a jail's, because a VM fills its memory with caches.
var defaults = api.Resources{Memory: 512 * api.MiB}

type microvm struct {
	hostenv.Host
	config      Config
	description driver.Description
	// monitor is nil where no VM can run, and kind is then "". jailer is set only for QEMU.
	monitor monitor.Monitor
	kind    string
	jailer  *jail.Jailer
	kernel  monitor.Kernel
	// software tells kernels and guests apart, and mkfs is the path of mkfs.ext4.
	software, mkfs string
	cgroups        cgroup.Group
	syncer         *statefile.Syncer

	// life ends with Close, which waits for the workers.
	life    context.Context
	end     func()
	workers sync.WaitGroup
	making  singleflight.Group

	mutex     sync.Mutex
	instances map[string]*instance
	// disks has the id of what was made from each recipe.
	disks    map[string]string
	unpacked map[string]*unpacked
	quotas   map[string]*sharefs.Quota
}

var (
	_ driver.Driver       = (*microvm)(nil)
	_ driver.Snapshotter  = (*microvm)(nil)
	_ driver.MemoryKeeper = (*microvm)(nil)
	_ driver.VolumeKeeper = (*microvm)(nil)
	_ driver.Warmer       = (*microvm)(nil)
	_ driver.Companion    = (*microvm)(nil)
	_ driver.DiskMeter    = (*microvm)(nil)
	_ driver.Meter        = (*microvm)(nil)
)

// PrepareKernel fills dir from a .deb file or a kernel image, or with "" from the distribution's packages.
func PrepareKernel(ctx context.Context, dir, source string, progress io.Writer) error {
	return kernel.Prepare(ctx, dir, source, progress)
}

// Open finds out by a trial which monitor works. If none does, the driver offers no isolation and says why.
func (c Config) Open(ctx context.Context, settings driver.Settings) (driver.Driver, error) {
	c.Monitor, c.Probe = cmp.Or(c.Monitor, Auto), cmp.Or(c.Probe, DefaultProbe)
	d := &microvm{
		Host: hostenv.Host{Settings: settings}, config: c, syncer: statefile.NewSyncer(),
		instances: map[string]*instance{}, disks: map[string]string{}, unpacked: map[string]*unpacked{}, quotas: map[string]*sharefs.Quota{},
	}
	errs := []error{os.RemoveAll(d.path(scratchDir))}
	for _, dir := range []string{instancesDir, disksDir, basesDir, volumesDir, stageDir, scratchDir} {
		errs = append(errs, os.MkdirAll(d.path(dir), 0o700))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	d.life, d.end = context.WithCancel(context.WithoutCancel(ctx))
	d.describe(ctx)
	d.workers.Go(d.watch)
	return d, nil
}

func (d *microvm) path(parts ...string) string { return filepath.Join(d.Dir, filepath.Join(parts...)) }

func (d *microvm) describe(ctx context.Context) {
	capabilities := api.Capabilities{
		Isolations: map[api.Isolation]api.Limits{}, Missing: map[api.Isolation]string{}, Monitor: "none", Defaults: defaults,
		Pause: true, Mounts: true, Snapshots: true, Images: true, Volumes: true, Memory: true, Users: true, Nesting: api.NestingAlways,
	}
	// Without cgroups a VM has the whole of each of its CPUs.
	d.cgroups, _ = cgroup.Parent(hostenv.CgroupName(d.Dir))
	delete(d.cgroups.Dirs, cgroup.Pids)
	limits := api.Limits{CPU: api.Enforced, Memory: api.Enforced, Disk: api.Enforced, Pids: api.Enforced}
	switch whyNoKVM, err := d.prepare(ctx); {
	case err != nil:
		capabilities.Missing[api.IsolationProcess], capabilities.Missing[api.IsolationVM] = err.Error(), err.Error()
		slog.Warn("no microVM can run here", "why", err)
	case d.kind == Emulated && !d.config.TrustEmulation:
		capabilities.Isolations[api.IsolationProcess], capabilities.Monitor = limits, d.monitor.Signature()
		capabilities.Missing[api.IsolationVM] = fmt.Sprintf("%s, and QEMU does not count emulation as a security boundary; godeld's --vm-trust-emulation does", whyNoKVM)
	default:
		capabilities.Isolations[api.IsolationVM], capabilities.Monitor = limits, d.monitor.Signature()
	}
	d.FitSandboxes(&capabilities)
	// A VM's processes are not the host's.
	capabilities.Largest.Pids, capabilities.Defaults.Pids = 0, 0
	total, _ := hostenv.Memory()
	d.description = driver.Description{
		Backend: Backend, Capabilities: capabilities, CPU: api.CPU(runtime.NumCPU()) * api.Core, Memory: total, LayerOwner: -1, UserID: jail.UserID,
	}
}

func (d *microvm) Describe() driver.Description { return d.description }

func (d *microvm) Breaches() <-chan driver.Breach { return nil }

func (d *microvm) List(context.Context) ([]string, error) {
	entries, err := os.ReadDir(d.path(instancesDir))
	names := make([]string, len(entries))
	for index, entry := range entries {
		names[index] = entry.Name()
	}
	return names, err
}

// once runs work for all who ask for the same thing meanwhile. It goes on when they give up.
func (d *microvm) once(ctx context.Context, key string, work func(context.Context) (string, error)) (string, error) {
	d.workers.Add(1)
	outcome, passed := d.making.DoChan(key, func() (any, error) { return work(d.life) }), make(chan singleflight.Result, 1)
	go func() {
		defer d.workers.Done()
		passed <- <-outcome
	}()
	select {
	case result := <-passed:
		return result.Val.(string), result.Err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

func (d *microvm) Close() error {
	d.end()
	d.workers.Wait()
	d.syncer.Wait()
	for _, in := range d.all() {
		in.hangUp()
	}
	if d.jailer != nil {
		d.jailer.Close()
	}
	cgroups, _ := cgroup.Parent(hostenv.CgroupName(d.Dir))
	cgroups.RemoveIfEmpty()
	return os.RemoveAll(d.path(scratchDir))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
