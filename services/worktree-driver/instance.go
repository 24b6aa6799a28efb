package worktree

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"godel.dev/godel/internal/backend/statefile"
	"godel.dev/godel/internal/base/proc"
	"godel.dev/godel/internal/confine/cgroup"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/internal/guest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// What an instance's folder holds, beside statefile.Journal.
const (
	// workspaceDir is the checkout at isolation none, and otherwise all that differs from the layers.
	workspaceDir = "workspace"
	homeDir      = "home"
	tmpDir       = "tmp"
	// rootDir is all that differs from an image.
	rootDir = "root"
	// overlayDir is the work folder of the workspace's overlay, and begins the names of the others'.
	overlayDir = "overlay"
	branchDir  = "branch"
	// gitConfigFile is the global git configuration at isolation none.
	gitConfigFile = "gitconfig"
	homeGitConfig = homeDir + "/.gitconfig"
	socketFile    = "guest.sock"
	logFile       = "guest.log"
)

// writtenDirs hold all that a confined instance writes, but for volumes.
var writtenDirs = []string{workspaceDir, homeDir, tmpDir, rootDir}

const stateVersion = 1

// instance is never changed once it is shared: a change stores a copy.
type instance struct {
	Version int          `json:"version"`
	Shape   driver.Shape `json:"shape"`
	Key     []byte       `json:"key"`
	Cgroup  cgroup.Group `json:"cgroup"`
	Process proc.ID      `json:"process"`
	// Mounts are those that make up an image's root, the workspace, its store, the home and /tmp.
	// They are set once it is bound.
	Mounts  []jail.Mount         `json:"mounts,omitempty"`
	Volumes []driver.VolumeMount `json:"volumes,omitempty"`
	// Store is the folder with the repository's objects at isolation none.
	Store string `json:"store,omitempty"`
	// Inherited says that the workspace began with a tree's files, which may be somebody's work.
	Inherited bool `json:"inherited,omitempty"`
	// Beside names the instance whose workspace this one shares.
	Beside string `json:"beside,omitempty"`

	name, dir string
	// damaged says that this may not be the last state that was stored, and lost that the folder has
	// files of which the state knows nothing.
	damaged, lost bool
	// copied are the paths of the tiny trees, which Bind wrote in place of mounting them.
	copied []string
}

func (i *instance) path(name string) string { return filepath.Join(i.dir, name) }

func (i *instance) confined() bool { return i.Shape.Isolation != api.IsolationNone }

// hasWorkspace is false for a companion.
func (i *instance) hasWorkspace() bool {
	if i.confined() {
		return i.Mounts != nil && i.Beside == ""
	}
	return exists(i.path(workspaceDir))
}

func (w *worktree) store(changed instance) error {
	w.remember(&changed)
	err := statefile.Append(changed.dir, changed)
	if err == nil && changed.hasWorkspace() {
		w.syncer.Soon(changed.dir, w.pathsToSync(&changed)...)
	}
	return err
}

// pathsToSync are those that the driver has made for a bound instance, beside its state.
func (w *worktree) pathsToSync(of *instance) []string {
	paths := append([]string{of.path(branchDir) + "/", of.path(gitConfigFile), of.path(homeGitConfig)}, of.copied...)
	for _, dir := range writtenDirs {
		paths = append(paths, of.path(dir))
	}
	for _, volume := range of.Volumes {
		paths = append(paths, volumeDir(w.Dir, volume.ID), volumeDir(w.Dir, ""))
	}
	return paths
}

func (w *worktree) remember(known *instance) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.instances[known.name] = known
}

// known lists the instances in memory that match.
func (w *worktree) known(matches func(*instance) bool) (found []*instance) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for _, candidate := range w.instances {
		if matches(candidate) {
			found = append(found, candidate)
		}
	}
	return found
}

// find returns an instance with no process if its folder has no state that can be read.
func (w *worktree) find(name string) (*instance, error) {
	w.mutex.Lock()
	known := w.instances[name]
	w.mutex.Unlock()
	if known != nil {
		return known, nil
	}
	if !api.IsName(name) {
		return nil, fmt.Errorf("%q is not an instance's name", name)
	}
	stored, damaged := statefile.ReadLast[instance](w.instanceDir(name), stateVersion)
	stored.name, stored.dir, stored.damaged = name, w.instanceDir(name), damaged
	if stored.Version == 0 && !damaged {
		return &stored, nil
	}
	if stored.Version == 0 {
		stored.Cgroup = w.cgroups.Child(name)
	}
	// A power cut can also take whole lines, and leave the state that the instance had in the pool.
	stored.lost = stored.confined() && stored.Mounts == nil && slices.ContainsFunc(writtenDirs, func(dir string) bool { return !isEmpty(stored.path(dir)) })
	if w.remember(&stored); stored.Mounts != nil {
		w.disk.watch(&stored, true)
	}
	if stored.hasWorkspace() {
		w.syncer.Adopt(stored.dir, w.pathsToSync(&stored)...)
	}
	return &stored, nil
}

func (w *worktree) Dial(ctx context.Context, name string) (conn net.Conn, err error) {
	found, err := w.find(name)
	if err != nil {
		return nil, err
	}
	err = found.withSocketPath(func(path string) error {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	return conn, err
}

func (w *worktree) Inspect(_ context.Context, name string) (driver.Status, error) {
	found, err := w.find(name)
	if err != nil {
		return driver.Status{}, err
	}
	outOfMemory, refusedForks := found.Cgroup.Hits()
	return driver.Status{
		Alive: found.Process.Alive(),
		Bound: found.lost || found.hasWorkspace(),
		// An overlay's first write of any kind puts something in its upper folder.
		Untouched: found.confined() && !found.lost && !found.Inherited && found.Beside == "" && isEmpty(found.path(workspaceDir)),
		Hits: map[api.Reason]int{
			api.ReasonOutOfMemory: outOfMemory, api.ReasonProcessLimit: refusedForks, api.ReasonDiskLimit: w.disk.hits(name),
		},
		Files: found.path(workspaceDir),
	}, nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func isEmpty(dir string) bool {
	folder, err := os.Open(dir)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	defer folder.Close()
	_, err = folder.Readdirnames(1)
	return errors.Is(err, io.EOF)
}

// Pause uses the freezer where there is one. Signals do the job elsewhere, but a shell notices them,
// and a command can arrange to be woken.
func (w *worktree) Pause(ctx context.Context, name string, paused bool) error {
	found, err := w.find(name)
	switch {
	case err != nil:
		return err
	case !found.Cgroup.CanFreeze():
		if !isChildless(found.Process.Pid) {
			guest.HoldTagged(found.Key, found.Process.Pid, paused)
		}
		return nil
	case paused:
		return found.Cgroup.Freeze(ctx, found.Process.Pid)
	}
	return found.Cgroup.Thaw()
}

func (w *worktree) Kill(ctx context.Context, name string) error {
	found, err := w.find(name)
	if err != nil {
		return err
	}
	w.unmounter.hold(found)
	for _, companion := range w.known(func(other *instance) bool { return other.Beside == name }) {
		// It would keep the overlay mounted, and the host may be destroying it as well.
		if err := companion.Process.End(ctx, syscall.SIGKILL); err != nil {
			return fmt.Errorf("ending the guest beside it: %w", err)
		}
	}
	// A confined guest takes its PID namespace with it, once nothing in it is frozen.
	if err := found.Cgroup.Thaw(); err != nil {
		return err
	}
	if err := found.Process.End(ctx, syscall.SIGKILL); err != nil {
		return fmt.Errorf("ending the guest: %w", err)
	}
	if found.damaged {
		if err := found.Cgroup.Kill(ctx); err != nil {
			return fmt.Errorf("ending the guest: %w", err)
		}
	}
	if !found.confined() {
		guest.KillTagged(found.Key)
	}
	w.disk.forget(name)
	return found.Cgroup.Remove(ctx)
}

func (w *worktree) Destroy(ctx context.Context, name string) error {
	if err := w.Kill(ctx, name); err != nil {
		return err
	}
	w.mutex.Lock()
	delete(w.instances, name)
	w.mutex.Unlock()
	w.syncer.Forget(w.instanceDir(name))
	return w.trash.put(w.instanceDir(name), w.unmounter.take(name)...)
}
