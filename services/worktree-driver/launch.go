package worktree

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/backend/statefile"
	"godel.dev/godel/internal/base/proc"
	"godel.dev/godel/internal/confine/cgroup"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/internal/workspace/overlaystream"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

func (w *worktree) Create(ctx context.Context, name string, key []byte, shape driver.Shape) error {
	created := instance{Version: stateVersion, Shape: shape, Key: key, name: name, dir: w.instanceDir(name), turn: new(sync.Mutex)}
	if err := hostenv.CheckShape(shape); err != nil {
		return err
	}
	if err := os.Mkdir(created.dir, 0o700); err != nil {
		return err
	}
	if !created.confined() {
		return w.launch(ctx, created, nil)
	}
	for _, dir := range append([]string{overlayDir}, upperFolders...) {
		if err := w.makeOwnedDir(created.path(dir)); err != nil {
			return err
		}
	}
	return w.launch(ctx, created, nil)
}

func (w *worktree) makeOwnedDir(path string) error {
	if err := os.Mkdir(path, 0o755); err != nil {
		return err
	}
	return errors.Join(os.Chmod(path, 0o755), os.Chown(path, w.owner(), w.owner()))
}

// Revive uses the default template whatever the instance had, since an image may lack git.
func (w *worktree) Revive(ctx context.Context, name string, key []byte) error {
	found, err := w.find(name)
	if err != nil {
		return err
	}
	if found.Version == 0 || found.lost {
		return fmt.Errorf("%s is missing or damaged", found.path(statefile.Journal))
	}
	// Two overlays must not share an upper folder.
	unmount(w.unmounter.take(name))
	revived := *found
	revived.Key = key
	if !found.confined() {
		overlaystream.Part{Dir: found.path(workspaceDir)}.OpenUp()
		return w.relaunch(ctx, revived, nil)
	}
	mounts := slices.Clone(found.Mounts)
	if found.isApart() {
		mounts = slices.DeleteFunc(mounts, func(mount jail.Mount) bool { return mount.Target == "/" })
	} else {
		// A renamed folder is noted by its path in the whole overlay, which so has to be mounted as it was.
		const old = "/run/godel/joined"
		root, err := w.rootMount(found, found.Layers)
		if err != nil {
			return err
		}
		mounts[0] = jail.Mount{Target: old, Overlay: root.Overlay}
		for _, path := range ownPaths {
			mounts = append(mounts, jail.Mount{Target: path, SameAs: old + found.placeOf(path)})
		}
	}
	for _, mount := range mounts {
		// The old work folder may have been lost in a power cut, or be marked as volatile, which a mount refuses.
		if overlay := mount.Overlay; overlay != nil {
			err = errors.Join(err, w.files.RemoveAll(overlay.Work), w.makeOwnedDir(overlay.Work))
		}
	}
	if err := errors.Join(err, w.relaunch(ctx, revived, &rescue{})); err != nil {
		return err
	}
	return w.jailer.Attach(w.remembered(name).Process.Pid, append(mounts, w.PrivateMounts(w.Shared, w.emptyDir())...))
}

// rescue describes a guest that is to run git on a sandbox's files.
type rescue struct {
	// beside is the pid of the sandbox's own guest, if that still runs.
	beside int
}

func (w *worktree) relaunch(ctx context.Context, launched instance, rescuer *rescue) error {
	if err := os.RemoveAll(launched.path(socketFile)); err != nil {
		return err
	}
	return w.launch(ctx, launched, rescuer)
}

// launch starts the instance's guest and waits until it is ready. Whatever it makes is in the
// instance's state before it can be left behind.
func (w *worktree) launch(ctx context.Context, launched instance, rescuer *rescue) error {
	boot, start := jail.Boot{Key: launched.Key, Workspace: launched.path(workspaceDir)}, w.startUnconfined
	if launched.confined() {
		if w.jailer == nil {
			return api.FieldErrorf(api.CodeUnsupported, "isolation", "%s", w.description.Capabilities.Missing[api.IsolationProcess])
		}
		boot = w.bootOf(&launched, rescuer != nil)
		if err := w.createCgroup(&launched, boot); err != nil {
			return err
		}
		boot.Limits = launched.Cgroup.Enforced(boot.Limits)
		processLimit, err := launched.Cgroup.OpenProcessLimit()
		if err != nil {
			return err
		}
		defer processLimit.Close()
		var more []*os.File
		if boot.LimitProcesses, boot.MemoryStatFD = processLimit != nil, jail.ProcessLimitFD; boot.LimitProcesses {
			boot.MemoryStatFD++
		}
		if boot.Limits.Memory > 0 {
			stat, err := os.Open(launched.Cgroup.MemoryStatPath())
			if err != nil {
				return err
			}
			defer stat.Close()
			more = append(more, stat)
		}
		start = func(files jail.Files) (int, error) {
			files.ProcessLimit, files.More = processLimit, more
			return w.jailer.Launch(launched.Cgroup, boot.Account, files, cmp.Or(rescuer, &rescue{}).beside)
		}
	}

	control, pid, err := launched.startGuest(start)
	if err != nil {
		return err
	}
	defer control.Close()
	defer context.AfterFunc(ctx, func() { _ = control.SetDeadline(time.Now()) })()
	if launched.Process, err = proc.Identify(pid); err != nil {
		return launched.withGuestLog(err)
	}
	if err := w.store(launched); err != nil {
		return launched.withGuestLog(err)
	}
	if err := boot.Send(control); err != nil {
		return launched.withGuestLog(err)
	}
	return nil
}

func (w *worktree) bootOf(launched *instance, rescuing bool) jail.Boot {
	shape := launched.Shape
	boot := jail.Boot{
		Key: launched.Key, Account: hostenv.Account(shape), Image: shape.Image, Nested: shape.Nested, Limits: shape.Resources,
		Users: w.hasUsers(), EmulateRenames: w.files.HostID == 0 || (w.hasUsers() && !w.showsOwners && !shape.Image),
	}
	if rescuing {
		usual := api.DefaultResources
		boot.Limits.CPU, boot.Limits.Pids, boot.Limits.Memory = max(boot.Limits.CPU, usual.CPU), max(boot.Limits.Pids, usual.Pids), max(boot.Limits.Memory, usual.Memory)
		boot.Image, boot.Nested, boot.Account = false, false, jail.Account{User: jail.UserID, Group: jail.UserID, IgnoresModes: true}
	}
	return boot
}

func (w *worktree) createCgroup(launched *instance, boot jail.Boot) error {
	launched.Others, launched.Around, launched.Cgroup = w.files.Others, cgroup.Group{}, w.cgroups.Child(launched.name)
	if boot.Nested && w.files.HostID == 0 {
		launched.Around, launched.Cgroup = launched.Cgroup, launched.Cgroup.Inner()
	}
	if err := w.store(*launched); err != nil {
		return err
	}
	return errors.Join(launched.Around.CreateAround(boot.Limits), launched.Cgroup.Create(boot.Limits))
}

func (i *instance) withGuestLog(err error) error {
	if log, _ := os.ReadFile(i.path(logFile)); len(log) > 0 && !bytes.Contains(log, []byte(err.Error())) {
		return fmt.Errorf("%w; its log says: %.300s", err, log)
	}
	return err
}

func (i *instance) startGuest(start func(jail.Files) (int, error)) (control *os.File, pid int, err error) {
	var files jail.Files
	if err := i.withSocketPath(func(path string) error {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: path})
		if err != nil {
			return err
		}
		defer listener.Close()
		listener.SetUnlinkOnClose(false)
		files.Listener, err = listener.File()
		return err
	}); err != nil {
		return nil, 0, err
	}
	defer files.Listener.Close()
	if files.Log, err = os.OpenFile(i.path(logFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
		return nil, 0, err
	}
	defer files.Log.Close()
	if control, files.Control, err = jail.SocketPair(syscall.SOCK_STREAM); err != nil {
		return nil, 0, err
	}
	defer files.Control.Close()
	if pid, err = start(files); err != nil {
		_ = control.Close()
	}
	return control, pid, err
}

func (w *worktree) startUnconfined(files jail.Files) (int, error) {
	command := exec.Command(w.Guest, "serve")
	command.Dir, command.Env = "/", []string{"GOMAXPROCS=1"}
	command.Stdin, command.Stdout, command.Stderr = files.Control, files.Log, files.Log
	command.ExtraFiles, command.SysProcAttr = []*os.File{files.Listener}, &syscall.SysProcAttr{Setsid: true}
	if err := command.Start(); err != nil {
		return 0, err
	}
	go func() { _ = command.Wait() }()
	return command.Process.Pid, nil
}
