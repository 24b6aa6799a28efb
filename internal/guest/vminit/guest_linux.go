package vminit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/confine/cgroup"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/internal/wire/vmwire"
	"godel.dev/godel/pkg/api"
)

// guest is the process that runs the commands.
type guest struct {
	vmwire.Guest
	pid    int
	cgroup cgroup.Group
	// disk is where the sandbox's own files are: ownDir or rescueDir.
	disk     string
	replaced atomic.Bool
	exited   chan struct{}
}

func (g *guest) writtenDir(tree string) string { return filepath.Join(g.disk, vmwire.TreeName(tree)) }

func workDir(tree string) string { return filepath.Join(ownDir, vmwire.TreeName(tree)+"-work") }

var writtenTrees = []string{vmwire.Root, api.Workspace, vmwire.Home, vmwire.Temp}

func (g *guest) makeDir(path string, mode fs.FileMode) error {
	return errors.Join(os.MkdirAll(path, 0o755), os.Chown(path, g.User, g.Group), os.Chmod(path, mode))
}

// makeDirs does ahead what would otherwise be written to the disk at each spawn.
func (g *guest) makeDirs() error {
	errs := []error{g.makeDir(scaffoldDir, 0o755)}
	for _, path := range []string{"/proc", "/dev", "/home", "/run", "/run/godel", api.Workspace, vmwire.Home, vmwire.Temp, vmwire.Store} {
		errs = append(errs, g.makeDir(scaffoldDir+path, 0o755))
	}
	for _, tree := range writtenTrees {
		errs = append(errs, g.makeDir(filepath.Join(ownDir, vmwire.TreeName(tree)), 0o755), os.MkdirAll(workDir(tree), 0o700))
	}
	return errors.Join(append(errs, os.Chmod(filepath.Join(ownDir, vmwire.TreeName(vmwire.Temp)), fs.ModeSticky|0o777))...)
}

func (m *machine) start(wanted vmwire.Guest) error {
	return m.launch(&guest{Guest: wanted, disk: ownDir})
}

func (m *machine) launch(g *guest) error {
	g.cgroup, g.exited = m.cgroups.Child(filepath.Base(g.disk)), make(chan struct{})
	if err := errors.Join(g.makeDirs(), g.cgroup.Create(api.Resources{Memory: g.Memory, Pids: g.Pids})); err != nil {
		return err
	}
	files := jail.Files{Log: os.Stderr}
	control, theirs, err := jail.SocketPair(syscall.SOCK_STREAM)
	if err != nil {
		return err
	}
	defer control.Close()
	files.Control = theirs
	if files.ProcessLimit, err = g.cgroup.OpenProcessLimit(); err != nil {
		return err
	}
	for _, descriptor := range m.channels[vmwire.GuestChannel] {
		copied, err := unix.FcntlInt(uintptr(descriptor), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return err
		}
		files.More = append(files.More, os.NewFile(uintptr(copied), "channel"))
	}
	files.Listener, files.More = files.More[0], files.More[1:]
	boot := jail.Boot{
		Key: []byte("the host offers one"), LimitProcesses: true, Image: g.Image, Link: m.link,
		Account: jail.Account{User: g.User, Group: g.Group, IgnoresModes: g.disk == rescueDir},
	}
	g.pid, err = m.jailer.Launch(g.cgroup, boot.Account, files)
	for _, file := range append(files.More, theirs, files.Listener, files.ProcessLimit) {
		_ = file.Close()
	}
	if err != nil {
		return err
	}
	m.guest.Store(g)
	go g.watch()
	return boot.Send(control)
}

func (g *guest) watch() {
	var status unix.WaitStatus
	for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
		_, err = unix.Wait4(g.pid, &status, 0, nil)
	}
	if close(g.exited); !g.replaced.Load() {
		halt(fmt.Sprintf("%s with status %#x", vmwire.GuestGone, status))
	}
}

func (g *guest) end() {
	g.replaced.Store(true)
	_ = unix.Kill(g.pid, unix.SIGKILL)
	<-g.exited
}
