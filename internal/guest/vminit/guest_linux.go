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
	disk string
	// apart says that the disk is from the first release.
	apart bool
	// shares and systemOpen are for the calls that take turns.
	shares     []jail.Mount
	systemOpen bool
	replaced   atomic.Bool
	exited     chan struct{}
}

// The folders of an overlay, on a disk or in a systemDir.
const upperName, workName = "/upper", "/work"

const opaqueMark = "trusted.overlay.opaque"

// ownTrees lie in the root's overlay beside "/".
var ownTrees = []string{api.Workspace, vmwire.Home, vmwire.Temp}

// writtenDir has all that was written to a tree that is mounted by itself.
func (g *guest) writtenDir(tree string) string {
	switch {
	case g.apart:
		return g.disk + apartNames[tree]
	case tree == vmwire.Root:
		return g.disk + upperName
	case exists(systemDir(g.disk, tree) + upperName):
		return systemDir(g.disk, tree) + upperName
	}
	// A crash came before the folder was on the disk.
	return scaffoldDir + "/proc"
}

// isUntouched is false for a workspace that root has replaced with an empty folder.
func (g *guest) isUntouched() bool {
	workspace := g.writtenDir(vmwire.Root) + api.Workspace
	if g.apart {
		workspace = g.writtenDir(api.Workspace)
	}
	info, err := os.Lstat(workspace)
	_, notOpaque := unix.Lgetxattr(workspace, opaqueMark, nil)
	return err == nil && info.IsDir() && notOpaque != nil && isEmpty(workspace)
}

func makeDir(path string, user, group int, mode fs.FileMode) error {
	return errors.Join(os.MkdirAll(path, 0o755), os.Chown(path, user, group), os.Chmod(path, mode))
}

// makeDirs does ahead what would otherwise be written to the disk at each spawn.
func (g *guest) makeDirs() error {
	errs := []error{os.MkdirAll(ownDir+workName, 0o700)}
	for _, path := range []string{"/proc", "/dev", "/sys", vmwire.Store} {
		errs = append(errs, os.MkdirAll(scaffoldDir+path, 0o755))
	}
	for _, top := range []string{topsDir, ownDir + upperName} {
		errs = append(errs, makeDir(top+api.Workspace, g.User, g.Group, 0o755), makeDir(top+vmwire.Home, g.User, g.Group, 0o755),
			makeDir(top+vmwire.Temp, 0, 0, fs.ModeSticky|0o777))
	}
	// This hides what an image has in those folders.
	for _, tree := range ownTrees {
		errs = append(errs, unix.Setxattr(topsDir+tree, opaqueMark, []byte("y"), 0))
	}
	return errors.Join(errs...)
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
		Key: []byte("the host offers one"), LimitProcesses: true, Image: g.Image, Link: m.link, Users: true,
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
