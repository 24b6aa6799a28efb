package worktree

import (
	"cmp"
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
	"sync"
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
	// workspaceDir is the checkout at isolation none.
	workspaceDir = "workspace"
	// upperDir is all that differs from the layers of a jail's root, and overlayDir that overlay's work folder.
	upperDir   = "upper"
	overlayDir = "overlay"
	// systemDir has those two for each of the default template's system folders, once they can be written.
	systemDir = "system"
	branchDir = "branch"
	// gitConfigFile is the global git configuration at isolation none.
	gitConfigFile = "gitconfig"
	homeGitConfig = upperDir + driver.HomePath + "/.gitconfig"
	socketFile    = "guest.sock"
	logFile       = "guest.log"
)

// writtenDirs hold all that a confined instance writes, but for volumes.
var writtenDirs = slices.AppendSeq([]string{upperDir, systemDir}, maps.Values(apartDirs))

const stateVersion = 1

// instance is never changed once it is shared: a change stores a copy.
type instance struct {
	Version int          `json:"version"`
	Shape   driver.Shape `json:"shape"`
	Key     []byte       `json:"key"`
	Cgroup  cgroup.Group `json:"cgroup"`
	Process proc.ID      `json:"process"`
	// Around is the group that holds Cgroup, if it needs one.
	Around cgroup.Group `json:"around,omitzero"`
	// Others are the ids that its jailer had.
	Others driver.HostIDs `json:"others,omitzero"`
	// Mounts are the root and the store, and Layers what each tree began with. They are set once it is bound.
	Mounts []jail.Mount        `json:"mounts,omitempty"`
	Layers map[string][]string `json:"layers,omitempty"`
	// Home is where the home lies, if not at driver.HomePath.
	Home string `json:"home,omitempty"`
	// Added are the mounts that were asked for, and Shown the host's private folders that it sees.
	Added []jail.Mount `json:"added,omitempty"`
	Shown []string     `json:"shown,omitempty"`
	// System has the overlays on the system folders, once those can be written.
	System  []jail.Mount         `json:"system,omitempty"`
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
	// turn is common to its copies. It keeps OpenSystem, which comes at any time, apart from Kill.
	turn *sync.Mutex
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
	paths := []string{of.path(branchDir) + "/", of.path(gitConfigFile), of.path(homeGitConfig), of.path(workspaceDir)}
	for _, dir := range upperFolders {
		paths = append(paths, of.path(dir))
	}
	for _, mount := range of.System {
		paths = append(paths, mount.Overlay.Upper, filepath.Dir(mount.Overlay.Upper), of.path(systemDir))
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
	stored := *w.read(name)
	if stored.Version == 0 && !stored.damaged {
		return &stored, nil
	}
	if stored.Version == 0 {
		stored.Cgroup = w.cgroups.Child(name)
	}
	// A power cut can also take whole lines, and leave the state that the instance had in the pool.
	stored.lost = stored.confined() && stored.Mounts == nil && stored.hasWritten()
	if w.remember(&stored); stored.Mounts != nil {
		w.disk.watch(&stored, true)
	}
	if stored.hasWorkspace() {
		w.syncer.Adopt(stored.dir, w.pathsToSync(&stored)...)
	}
	return &stored, nil
}

func (w *worktree) read(name string) *instance {
	stored, damaged := statefile.ReadLast[instance](w.instanceDir(name), stateVersion)
	stored.name, stored.dir, stored.damaged, stored.turn = name, w.instanceDir(name), damaged, new(sync.Mutex)
	return &stored
}

// upperFolders are those that Create makes, each inside the one before.
var upperFolders = []string{upperDir, upperDir + "/home", upperDir + driver.HomePath}

// hasWritten reports whether a confined instance has more than Create made.
func (i *instance) hasWritten() bool {
	for index, dir := range upperFolders {
		if entries, _ := os.ReadDir(i.path(dir)); len(entries) > min(1, len(upperFolders)-1-index) {
			return true
		}
	}
	return slices.ContainsFunc(writtenDirs[1:], func(dir string) bool { return !isEmpty(i.path(dir)) })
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
	files := found.workspacePath()
	return driver.Status{
		Alive: found.Process.Alive(),
		Bound: found.lost || found.hasWorkspace(),
		// An overlay's first write of any kind makes the folder.
		Untouched: found.confined() && !found.lost && !found.Inherited && found.Beside == "" && !exists(files),
		Hits: map[api.Reason]int{
			api.ReasonOutOfMemory: outOfMemory, api.ReasonProcessLimit: refusedForks, api.ReasonDiskLimit: w.disk.hits(name),
		},
		Files: files,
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
		return w.files.Freeze(ctx, found.Cgroup, found.Process.Pid)
	}
	return found.Cgroup.Thaw()
}

func (w *worktree) Kill(ctx context.Context, name string) error {
	found, err := w.find(name)
	if err != nil {
		return err
	}
	found.turn.Lock()
	defer found.turn.Unlock()
	found = cmp.Or(w.remembered(name), found)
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
	return errors.Join(found.Around.RemoveAround(ctx), found.Cgroup.Remove(ctx))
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
