// Package worktree is the backend that runs sandboxes on the driver's own host: confined by package
// jail at isolation process, or as ordinary processes in a plain checkout at isolation none.
//
// Each instance has a folder with its files, its guest's socket and a record of its process.
// Each volume has a folder too.
package worktree

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/backend/hostsystem"
	"godel.dev/godel/internal/backend/ownedfiles"
	"godel.dev/godel/internal/backend/statefile"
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
	files  ownedfiles.Access
	// showsOwners says that the host's system folders have their owners in a jail, once they can be written.
	showsOwners bool
	scaffolds   scaffolds
	// templateRecipe changes with the lowest layer of the default template's root.
	templateRecipe string
	cgroups        cgroup.Group
	disk           *diskMonitor
	trash          *trash
	unmounter      *unmounter
	syncer         *statefile.Syncer

	mutex     sync.Mutex
	instances map[string]*instance
}

var (
	_ driver.Driver       = (*worktree)(nil)
	_ driver.Snapshotter  = (*worktree)(nil)
	_ driver.VolumeKeeper = (*worktree)(nil)
	_ driver.Companion    = (*worktree)(nil)
	_ driver.Meter        = (*worktree)(nil)
	_ driver.OwnerKeeper  = (*worktree)(nil)
	_ driver.SystemOpener = (*worktree)(nil)
	_ driver.Reserver     = (*worktree)(nil)
)

// Open is the backend's driver.Factory. It finds out by a trial whether the host allows confinement.
func Open(ctx context.Context, settings driver.Settings) (driver.Driver, error) {
	w := &worktree{Host: hostenv.Host{Settings: settings}, syncer: statefile.NewSyncer(), instances: map[string]*instance{}}
	w.files.HostID, w.scaffolds = jail.HostID(), scaffolds{making: map[string]*sync.Mutex{}, latest: map[string]string{}}
	guest, err := os.Stat(w.Guest)
	if err != nil {
		return nil, fmt.Errorf("godel-guest must be installed beside godeld: %w", err)
	}
	w.templateRecipe = fmt.Sprint(hostsystem.Root(w.Guest), guest.Size(), guest.ModTime())
	for _, dir := range []string{w.instanceDir(""), w.stageDir(), w.emptyDir(), w.scaffoldsDir(), volumeDir(w.Dir, "")} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(os.MkdirAll(w.trashDir(), 0o700), w.installFSMonitor()); err != nil {
		return nil, err
	}
	w.unmounter = startUnmounter()
	w.trash = newTrash(w.trashDir(), w.unmounter, &w.files)
	w.disk = newDiskMonitor(w.Dir, &w.files)
	w.describe(ctx)
	// By now it is settled how files are reached.
	go w.trash.run()
	go w.disk.run()
	return w, nil
}

func (w *worktree) instanceDir(name string) string { return filepath.Join(w.Dir, "instances", name) }
func (w *worktree) stageDir() string               { return filepath.Join(w.Dir, "stage") }
func (w *worktree) trashDir() string               { return filepath.Join(w.Dir, "trash") }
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
	if usersFault, err := w.confine(ctx); err != nil {
		capabilities.Missing[api.IsolationProcess] = jail.Explain(err) + "; or ask for isolation none, which confines nothing"
		slog.Warn("sandboxes cannot be confined here", "why", capabilities.Missing[api.IsolationProcess])
	} else {
		capabilities.Images, capabilities.Volumes, capabilities.Nesting = true, true, api.NestingOnRequest
		if capabilities.Users = usersFault == nil; usersFault != nil {
			capabilities.UsersAdvice = "a sandbox has only one user, so sudo, su and chown fail: " + usersFault.Error() + ", then `godel down`"
		}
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
	if w.files.HostID == 0 {
		return -1
	}
	return w.files.HostID
}

func (w *worktree) OtherIDs() driver.HostIDs { return w.files.Others }

func (w *worktree) hasUsers() bool { return w.files.Others != driver.HostIDs{} }

func (w *worktree) SetOwners(ctx context.Context, dir string, files map[string]driver.Ownership) error {
	return w.files.SetOwners(ctx, dir, files)
}

func (w *worktree) RemoveAll(dir string) error { return w.files.RemoveAll(dir) }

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
	w.syncer.Wait()
	if w.trash.close(); w.jailer != nil {
		w.dropScaffolds()
		w.jailer.Close()
	}
	w.unmounter.close()
	w.cgroups.RemoveIfEmpty()
	return nil
}
