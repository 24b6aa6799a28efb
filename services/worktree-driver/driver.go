// Package worktree is the backend that runs sandboxes on the driver's own host: confined by package
// jail at isolation process, or as ordinary processes in a plain checkout at isolation none.
//
// Each instance has a folder with its files, its guest's socket and a record of its process.
// Each volume has a folder too.
package worktree

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/backend/statefile"
	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/internal/confine/cgroup"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// Backend is this backend's name.
const Backend = "worktree"

type worktree struct {
	hostenv.Host
	description driver.Description
	// jailer is nil where the host forbids confinement.
	jailer *jail.Jailer
	// hostID owns the confined sandboxes' files if it is not 0.
	hostID    int
	cgroups   cgroup.Group
	disk      *diskMonitor
	trash     *trash
	unmounter *unmounter
	syncer    *statefile.Syncer

	mutex     sync.Mutex
	instances map[string]*instance
}

var (
	_ driver.Driver       = (*worktree)(nil)
	_ driver.Snapshotter  = (*worktree)(nil)
	_ driver.VolumeKeeper = (*worktree)(nil)
	_ driver.Companion    = (*worktree)(nil)
	_ driver.Meter        = (*worktree)(nil)
)

// Open is the backend's driver.Factory. It finds out by a trial whether the host allows confinement.
func Open(ctx context.Context, settings driver.Settings) (driver.Driver, error) {
	w := &worktree{Host: hostenv.Host{Settings: settings}, hostID: jail.HostID(), syncer: statefile.NewSyncer(), instances: map[string]*instance{}}
	if _, err := os.Stat(w.Guest); err != nil {
		return nil, fmt.Errorf("godel-guest must be installed beside godeld: %w", err)
	}
	for _, dir := range []string{w.instanceDir(""), w.stageDir(), w.emptyDir(), volumeDir(w.Dir, "")} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(w.makeScaffold(), w.installFSMonitor()); err != nil {
		return nil, err
	}
	var err error
	w.unmounter = startUnmounter()
	if w.trash, err = openTrash(filepath.Join(w.Dir, "trash"), w.unmounter); err != nil {
		w.unmounter.close()
		return nil, err
	}
	w.disk = startDiskMonitor(w.Dir)
	w.describe(ctx)
	return w, nil
}

func (w *worktree) instanceDir(name string) string { return filepath.Join(w.Dir, "instances", name) }
func (w *worktree) stageDir() string               { return filepath.Join(w.Dir, "stage") }
func (w *worktree) emptyDir() string               { return filepath.Join(w.Dir, "empty") }

func (w *worktree) describe(ctx context.Context) {
	const unenforced = api.Unenforced
	capabilities := api.Capabilities{
		Isolations: map[api.Isolation]api.Limits{api.IsolationNone: {CPU: unenforced, Memory: unenforced, Disk: unenforced, Pids: unenforced}},
		Missing:    map[api.Isolation]string{api.IsolationVM: "that is the microvm backend's; run `godeld microvm-kernel`, and start the stack again"},
		Mounts:     true,
		Snapshots:  true,
		Pause:      runtime.GOOS == "linux",
	}
	var limitsFault error
	w.cgroups, limitsFault = cgroup.Parent(hostenv.CgroupName(w.Dir))
	if limitsFault != nil {
		capabilities.LimitsAdvice = limitsFault.Error() + "; run as root, or with cgroup v2 and a systemd user session, from which `godel up` takes a delegated scope"
	}
	if err := w.tryConfinement(ctx); err != nil {
		capabilities.Missing[api.IsolationProcess] = jail.Explain(err) + "; or ask for isolation none, which confines nothing"
		slog.Warn("sandboxes cannot be confined here", "why", capabilities.Missing[api.IsolationProcess])
	} else {
		capabilities.Images, capabilities.Volumes = true, true
		capabilities.Isolations[api.IsolationProcess] = api.Limits{
			CPU: w.cgroups.Enforcement(cgroup.CPU), Memory: w.cgroups.Enforcement(cgroup.Memory),
			Pids: w.cgroups.Enforcement(cgroup.Pids), Disk: api.Monitored,
		}
	}
	w.FitSandboxes(&capabilities)
	total, _ := hostenv.Memory()
	w.description = driver.Description{
		Backend: Backend, Capabilities: capabilities, CPU: api.CPU(runtime.NumCPU()) * api.Core, Memory: total,
		LayerOwner: w.owner(), UserID: jail.UserID,
	}
}

// owner is the argument of a chown that gives a file to the confined sandboxes.
func (w *worktree) owner() int {
	if w.hostID == 0 {
		return -1
	}
	return w.hostID
}

func (w *worktree) tryConfinement(ctx context.Context) (err error) {
	w.jailer, err = jail.Start(jail.Config{Guest: w.Guest, Stage: w.stageDir(), Hidden: w.Covered(), HostID: w.hostID})
	if err != nil {
		w.jailer = nil
		return err
	}
	const name = "trial"
	// A full disk says nothing of the host, and the answer would outlast it.
	if err := errors.Join(w.startTrial(ctx, name), w.Destroy(ctx, name)); err != nil && !diskspace.IsFull(err) {
		w.jailer.Close()
		w.jailer = nil
		return err
	}
	return nil
}

// startTrial jails a guest and mounts an overlay for it, in place of any that an earlier run left.
func (w *worktree) startTrial(ctx context.Context, name string) error {
	shape := driver.Shape{Isolation: api.IsolationProcess, Resources: api.DefaultResources}
	if err := errors.Join(w.Destroy(ctx, name), w.Create(ctx, name, []byte(rand.Text()), shape)); err != nil {
		return err
	}
	trial, err := w.find(name)
	if err != nil {
		return err
	}
	mounted := *trial
	mounted.Mounts = []jail.Mount{trial.mount(api.Workspace, []string{trial.path(homeDir)})}
	w.remember(&mounted)
	return w.jailer.Attach(trial.Process.Pid, mounted.Mounts)
}

func (w *worktree) Describe() driver.Description { return w.description }

func (w *worktree) Breaches() <-chan driver.Breach { return w.disk.breaches }

func (w *worktree) List(context.Context) ([]string, error) {
	entries, err := os.ReadDir(w.instanceDir(""))
	names := make([]string, len(entries))
	for index, entry := range entries {
		names[index] = entry.Name()
	}
	return names, err
}

func (w *worktree) Close() error {
	w.disk.stop()
	if w.jailer != nil {
		w.jailer.Close()
	}
	w.syncer.Wait()
	w.trash.close()
	w.unmounter.close()
	w.cgroups.RemoveIfEmpty()
	return nil
}
