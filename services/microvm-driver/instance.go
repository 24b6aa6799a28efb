//go:build linux && amd64

package microvm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/yamux"

	"godel.dev/godel/internal/backend/statefile"
	"godel.dev/godel/internal/base/proc"
	"godel.dev/godel/internal/confine/cgroup"
	"godel.dev/godel/internal/wire/vmwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	"godel.dev/godel/services/microvm-driver/internal/monitor"
)

// What an instance's folder holds, beside statefile.Journal and its monitor's files.
const (
	// workFile is the sandbox's own disk, once another VM has taken the place of its first.
	workFile  = "work.disk"
	branchDir = "branch"
)

const stateVersion = 1

// disks has the id of each shared disk, or "" for a placeholder.
type disks [vmwire.Disks]string

// layout is what a bound VM has been given, and what its clones have too.
type layout struct {
	Shape   driver.Shape   `json:"shape"`
	Disks   disks          `json:"disks"`
	Bind    *vmwire.Bind   `json:"bind,omitempty"`
	Shares  []share        `json:"shares,omitempty"`
	Binding driver.Binding `json:"binding,omitzero"`
	// Opened are the system folders that may have been written to.
	Opened []string `json:"opened,omitempty"`
}

type state struct {
	Version int `json:"version"`
	layout
	Key []byte `json:"key"`
	// Size is that of the VM that runs now, which for a rescue is not the Shape's.
	Size    api.Resources `json:"size"`
	Cgroup  cgroup.Group  `json:"cgroup"`
	Process proc.ID       `json:"process"`
	// Lower has the host's folders that lie below each tree, and Store that with git's objects.
	Lower map[string][]string `json:"lower,omitempty"`
	Store string              `json:"store,omitempty"`
	// Inherited says that the workspace began with files that may be somebody's work.
	Inherited bool `json:"inherited,omitempty"`
	Hung      bool `json:"hung,omitempty"`
}

type instance struct {
	name, dir string
	// damaged says that an earlier run may have stored a later state than the one that could be read.
	damaged bool
	// syncSoon makes a bound state outlast a power cut.
	syncSoon func(state)

	mutex sync.Mutex
	state state
	// session is the connection to the init, and guestConn the latest to the guest.
	session   *yamux.Session
	guestConn net.Conn
	// hits are as the VM last said.
	hits vmwire.Reply

	// dialing has room for the one who connects to the init.
	dialing chan struct{}
	// stopping is held while the VM's CPUs are stopped.
	stopping sync.Mutex
	// mayBeStopped is set for one that an earlier run left.
	mayBeStopped atomic.Bool
	misses       atomic.Int32
}

func (in *instance) path(name string) string { return filepath.Join(in.dir, name) }

func (in *instance) diskPath(slot int) string { return monitor.Machine{Dir: in.dir}.DiskPath(slot) }

func (in *instance) copyState() state {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	return in.state
}

// update changes the state in memory, and store on disk too.
func (in *instance) update(change func(*state)) {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	change(&in.state)
}

func (in *instance) store(change func(*state)) error {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	change(&in.state)
	err := statefile.Append(in.dir, in.state)
	if err == nil && in.state.Bind != nil {
		in.syncSoon(in.state)
	}
	return err
}

// pathsToSync are those that a rescue needs, beside the state. A guest's own fsync reaches the content
// of its disk and its volumes, but not their names on the host.
func (d *microvm) pathsToSync(in *instance, bound state) []string {
	paths := []string{in.path(branchDir) + "/", in.diskPath(vmwire.OwnDisk), d.path(disksDir), d.path(volumesDir)}
	for _, id := range bound.Disks {
		if id != "" {
			paths = append(paths, d.path(disksDir, id))
		}
	}
	return paths
}

// isBound errs towards true, since only a VM can tell whether a disk has a sandbox's files.
func (in *instance) isBound() bool {
	return in.copyState().Bind != nil || exists(in.path(branchDir)) || (in.damaged && exists(in.workPath()))
}

func (d *microvm) newInstance(name string, key []byte, shape driver.Shape) (*instance, error) {
	in, err := d.find(name)
	if err != nil {
		return nil, err
	}
	in.update(func(s *state) {
		*s = state{Version: stateVersion, layout: layout{Shape: shape}, Key: key, Size: shape.Resources, Cgroup: d.cgroups.Child(name)}
	})
	in.mayBeStopped.Store(false)
	d.mutex.Lock()
	d.instances[name] = in
	d.mutex.Unlock()
	return in, os.Mkdir(in.dir, 0o700)
}

func (d *microvm) all() []*instance {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return slices.Collect(maps.Values(d.instances))
}

// find returns an instance with no process if its folder has no state that can be read.
func (d *microvm) find(name string) (*instance, error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if in := d.instances[name]; in != nil {
		return in, nil
	}
	if !api.IsName(name) {
		return nil, fmt.Errorf("%q is not an instance's name", name)
	}
	in := &instance{name: name, dir: d.path(instancesDir, name), dialing: make(chan struct{}, 1)}
	in.syncSoon = func(bound state) { d.syncer.Soon(in.dir, d.pathsToSync(in, bound)...) }
	in.state, in.damaged = statefile.ReadLast[state](in.dir, stateVersion)
	switch {
	case in.state.Version == 0 && !in.damaged:
		return in, nil
	case in.state.Version == 0:
		in.state.Cgroup = d.cgroups.Child(name)
	case in.state.Bind != nil:
		d.syncer.Adopt(in.dir, d.pathsToSync(in, in.state)...)
	}
	var err error
	if exists(in.path(workFile)) {
		// This VM was to rescue the work, and may not have been given it yet.
		err = in.state.Process.End(d.life, syscall.SIGKILL)
	}
	in.mayBeStopped.Store(true)
	d.instances[name] = in
	return in, err
}

func (in *instance) machine() monitor.Machine {
	now, writable := in.copyState(), make([]bool, vmwire.Disks)
	writable[vmwire.OwnDisk], writable[vmwire.RescueDisk] = true, true
	return monitor.Machine{
		Name: in.name, Dir: in.dir, CPUs: cpusOf(now.Size), RAM: ramOf(now.Size), Writable: writable, Cgroup: now.Cgroup,
		Started: func(process proc.ID) error { return in.store(func(s *state) { s.Process, s.Hung = process, false }) },
	}
}

// placeholderAt is small for the one slot to which a guest could write.
func placeholderAt(slot int) api.Size {
	if slot == vmwire.RescueDisk {
		return vmwire.RescuePlaceholder
	}
	return placeholderSize
}

// linkDisks fills every slot but the instance's own.
func (d *microvm) linkDisks(in *instance, shared disks) (err error) {
	for slot := vmwire.SystemDisk; slot < vmwire.Disks && err == nil; slot++ {
		if shared[slot] != "" {
			err = d.linkDisk(in, slot, shared[slot])
		} else {
			err = errors.Join(os.RemoveAll(in.diskPath(slot)), makeHole(in.diskPath(slot), placeholderAt(slot)))
		}
	}
	return err
}

// linkDisk leaves a second link, which keeps the disk for as long as the instance.
func (d *microvm) linkDisk(in *instance, slot int, id string) error {
	if err := os.Link(d.diskPath(id), in.path(id)); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return relink(in.path(id), in.diskPath(slot))
}

func relink(from, to string) error { return errors.Join(os.RemoveAll(to), os.Link(from, to)) }

// start runs a monitor. Its cgroup is in the instance's state before it can be left behind.
func (d *microvm) start(in *instance, run func(monitor.Machine) error) error {
	now := in.copyState()
	// The monitor's own threads need some of a CPU too.
	limits := api.Resources{CPU: now.Size.CPU + now.Size.CPU/2, Memory: ramOf(now.Size) + monitorRAM}
	if err := in.store(func(*state) {}); err != nil {
		return err
	}
	if err := now.Cgroup.Create(limits); err != nil {
		return err
	}
	in.mayBeStopped.Store(false)
	in.misses.Store(0)
	return run(in.machine())
}

// whileStopped holds the VM's CPUs for work, and then lets them go on, unless work has ended the VM.
func (d *microvm) whileStopped(ctx context.Context, in *instance, work func(monitor.Machine) error) (err error) {
	in.stopping.Lock()
	defer in.stopping.Unlock()
	machine := in.machine()
	defer func() {
		if in.misses.Store(0); in.copyState().Process.Alive() {
			bounded, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
			defer cancel()
			err = errors.Join(err, d.monitor.Pause(bounded, machine, false))
		}
	}()
	if err := d.monitor.Pause(ctx, machine, true); err != nil {
		return err
	}
	return work(machine)
}

// console returns the end of what the VM and its monitor have printed.
func (in *instance) console() string {
	file, err := os.Open(monitor.Machine{Dir: in.dir}.ConsolePath())
	if err != nil {
		return ""
	}
	defer file.Close()
	tail := make([]byte, 16<<10)
	end, _ := file.Seek(0, io.SeekEnd)
	count, _ := file.ReadAt(tail, max(end-int64(len(tail)), 0))
	return strings.ToValidUTF8(strings.TrimSpace(string(tail[:count])), "")
}

func (in *instance) explain(err error) error {
	if console := in.console(); console != "" {
		return fmt.Errorf("%w; its console says: %q", err, console[max(len(console)-600, 0):])
	}
	return err
}

func (d *microvm) Kill(ctx context.Context, name string) error {
	in, err := d.find(name)
	if err != nil {
		return err
	}
	if in.isLinked() {
		bounded, cancel := context.WithTimeout(ctx, d.config.Probe)
		defer cancel()
		// A VM that does not answer has the disk as it is.
		_, _ = d.call(bounded, in, vmwire.Request{Operation: vmwire.OpSync})
	}
	return in.kill(ctx)
}

func (in *instance) kill(ctx context.Context) error {
	now := in.copyState()
	if err := now.Process.End(ctx, syscall.SIGKILL); err != nil {
		return fmt.Errorf("ending the VM: %w", err)
	}
	if in.damaged {
		if err := now.Cgroup.Kill(ctx); err != nil {
			return fmt.Errorf("ending the VM: %w", err)
		}
	}
	in.hangUp()
	return now.Cgroup.Remove(ctx)
}

func (d *microvm) Destroy(ctx context.Context, name string) error {
	in, err := d.find(name)
	if err != nil {
		return err
	}
	if err := in.kill(ctx); err != nil {
		return err
	}
	d.syncer.Forget(in.dir)
	err = os.RemoveAll(in.dir)
	d.mutex.Lock()
	defer d.mutex.Unlock()
	delete(d.instances, name)
	return err
}
