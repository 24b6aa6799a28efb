package worktree

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/backend/statefile"
	"godel.dev/godel/internal/base/proc"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

func (w *worktree) Create(ctx context.Context, name string, key []byte, shape driver.Shape) error {
	created := instance{Version: stateVersion, Shape: shape, Key: key, name: name, dir: w.instanceDir(name)}
	if err := hostenv.CheckShape(shape); err != nil {
		return err
	}
	if err := os.Mkdir(created.dir, 0o700); err != nil {
		return err
	}
	if !created.confined() {
		return w.launch(ctx, created, false)
	}
	for _, dir := range []string{workspaceDir, homeDir, tmpDir, overlayDir} {
		if err := w.makeOwnedDir(created.path(dir)); err != nil {
			return err
		}
	}
	if shape.Image {
		if err := w.makeOwnedDir(created.path(rootDir)); err != nil {
			return err
		}
	}
	if err := os.Chmod(created.path(tmpDir), os.ModeSticky|0o777); err != nil {
		return err
	}
	return w.launch(ctx, created, false)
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
	for _, dir := range []string{workspaceDir, homeDir, tmpDir} {
		openUp(found.path(dir))
	}
	if err := errors.Join(os.RemoveAll(found.path(socketFile)), w.launch(ctx, revived, true)); err != nil || !found.confined() {
		return err
	}
	mounts := slices.DeleteFunc(slices.Clone(found.Mounts), func(mount jail.Mount) bool { return mount.Target == "/" })
	for _, mount := range mounts {
		// The old work folder may have been lost in a power cut, or be marked as volatile, which a mount refuses.
		if overlay := mount.Overlay; overlay != nil {
			if err := errors.Join(removeTree(overlay.Work), w.makeOwnedDir(overlay.Work)); err != nil {
				return err
			}
		}
	}
	if found, err = w.find(name); err != nil {
		return err
	}
	return w.jailer.Attach(found.Process.Pid, append(mounts, w.PrivateMounts(w.Shared, w.emptyDir())...))
}

// launch starts the instance's guest and waits until it is ready. Whatever it makes is in the
// instance's state before it can be left behind.
func (w *worktree) launch(ctx context.Context, launched instance, reviving bool) error {
	boot := jail.Boot{Key: launched.Key, Account: hostenv.Account(launched.Shape), Image: launched.Shape.Image && !reviving}
	limits := launched.Shape.Resources
	if reviving {
		limits.CPU, limits.Pids = max(limits.CPU, api.DefaultResources.CPU), max(limits.Pids, api.DefaultResources.Pids)
		limits.Memory = max(limits.Memory, api.DefaultResources.Memory)
		// A tree's layers can hold closed files too, and must stay as they are.
		boot.Account.IgnoresModes = launched.Inherited
	}
	start := w.startUnconfined
	if launched.confined() {
		if w.jailer == nil {
			return api.FieldErrorf(api.CodeUnsupported, "isolation", "%s", w.description.Capabilities.Missing[api.IsolationProcess])
		}
		launched.Cgroup = w.cgroups.Child(launched.name)
		if err := w.store(launched); err != nil {
			return err
		}
		if err := launched.Cgroup.Create(limits); err != nil {
			return err
		}
		processLimit, err := launched.Cgroup.OpenProcessLimit()
		if err != nil {
			return err
		}
		defer processLimit.Close()
		boot.LimitProcesses, boot.EmulateRenames = processLimit != nil, w.hostID == 0
		start = func(files jail.Files) (int, error) {
			files.ProcessLimit = processLimit
			return w.jailer.Launch(launched.Cgroup, boot.Account, files)
		}
	} else {
		boot.Workspace = launched.path(workspaceDir)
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
