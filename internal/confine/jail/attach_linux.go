package jail

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// attach prepares each mount detached, where host paths can be reached, and then moves them into
// the guest's namespace. None is ever in the jailer's own, which every new guest has to copy.
func (s *server) attach(pid int, mounts []Mount) error {
	var trees []int
	defer func() { closeAll(trees) }()
	for _, wanted := range mounts {
		tree, err := s.prepare(wanted)
		if err != nil {
			return err
		}
		trees = append(trees, tree)
	}
	return inMountNamespace(pid, func() error { return s.attachInside(mounts, trees) })
}

// inMountNamespace runs work on a thread that has a guest's mounts, and its root.
func inMountNamespace(pid int, work func() error) error {
	namespace, err := unix.Open(fmt.Sprintf("/proc/%d/ns/mnt", pid), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("the guest is gone: %w", err)
	}
	defer unix.Close(namespace)
	done := make(chan error)
	go func() {
		// The thread stays locked, and so ends with this goroutine.
		runtime.LockOSThread()
		if err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(namespace, unix.CLONE_NEWNS)); err != nil {
			done <- fmt.Errorf("entering the sandbox: %w", err)
			return
		}
		done <- work()
	}()
	return <-done
}

func (s *server) prepare(wanted Mount) (tree int, err error) {
	const private = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	switch {
	case wanted.Link != "", wanted.Account:
		return -1, nil
	case wanted.SharedWith != 0:
		err = inMountNamespace(wanted.SharedWith, func() (err error) {
			tree, err = unix.OpenTree(unix.AT_FDCWD, wanted.Target, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_SYMLINK_NOFOLLOW)
			return os.NewSyscallError("open_tree", err)
		})
		return tree, err
	case wanted.Overlay != nil:
		if tree, err = s.mountOverlay(wanted.Overlay, private); err != nil {
			return -1, fmt.Errorf("%s: %w", overlayFault, err)
		}
		return tree, nil
	case wanted.Device:
		if tree, err = cloneTree(wanted.Source, unix.MOUNT_ATTR_NOSUID); err != nil {
			return -1, err
		}
		// Without root this fails, and is needless: the source is then in /dev.
		_ = unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_NODEV})
		return tree, nil
	case wanted.Writable:
		return cloneTree(wanted.Source, private)
	}
	if tree, err = cloneTree(wanted.Source, private|readOnly); err != nil {
		return -1, err
	}
	if wanted.AsOwner && s.HostID != 0 {
		s.idmapOwner(tree)
	}
	return tree, nil
}

func (s *server) attachInside(mounts []Mount, trees []int) error {
	// The root's tmpfs takes new files only from an id that the sandbox has.
	if err := errors.Join(unix.Setfsgid(s.HostID), unix.Setfsuid(s.HostID)); err != nil {
		return err
	}
	image := len(mounts) > 0 && mounts[0].Target == "/"
	if image {
		if err := enterImage(trees[0]); err != nil {
			return fmt.Errorf("making the image the sandbox's root: %w", err)
		}
		mounts, trees = mounts[1:], trees[1:]
	}
	for index, wanted := range mounts {
		var err error
		if wanted.Account {
			err = addAccountAlias(wanted.Target, image)
		} else {
			err = placeMount(wanted, trees[index])
		}
		if err != nil {
			return fmt.Errorf("showing %s in the sandbox: %w", wanted.Target, err)
		}
	}
	if image {
		return nil
	}
	return makeReadOnly(unix.AT_FDCWD, "/")
}

// makeReadOnly waits out a mount's passing writers: a guest that is being forked has copies of the
// files that the jailer had open, until it executes, and a reader writes when it sets an access time.
func makeReadOnly(dir int, path string) error {
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(time.Millisecond) {
		err := unix.MountSetattr(dir, path, unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: readOnly})
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return os.NewSyscallError("mount_setattr", err)
		}
	}
}

// ownerNamespaces are user namespaces that each map one owner of host files to the sandboxes' id.
type ownerNamespaces struct {
	mutex sync.Mutex
	open  map[[2]uint32]int
}

// idmapOwner makes the files of the tree's owner the sandbox user's. Where the file system cannot do
// that, the sandbox reads what every user can.
func (s *server) idmapOwner(tree int) {
	var stat unix.Stat_t
	if unix.Fstat(tree, &stat) != nil {
		return
	}
	if namespace, err := s.owners.get(stat.Uid, stat.Gid, s.HostID); err == nil {
		_ = unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(namespace)})
	}
}

func (o *ownerNamespaces) get(uid, gid uint32, hostID int) (int, error) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	if namespace, known := o.open[[2]uint32{uid, gid}]; known {
		return namespace, nil
	}
	// A namespace is born with a process. This guest waits for a Boot, and exits when the pipe closes.
	stdin, writeEnd, err := os.Pipe()
	if err != nil {
		return -1, err
	}
	defer stdin.Close()
	defer writeEnd.Close()
	pid, err := syscall.ForkExec(stagedGuest, []string{"godel-guest", "serve"}, &syscall.ProcAttr{
		Files: []uintptr{stdin.Fd()},
		Sys:   &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER, UidMappings: singleIDMap(int(uid), hostID), GidMappings: singleIDMap(int(gid), hostID)},
	})
	if err != nil {
		return -1, err
	}
	namespace, err := unix.Open(fmt.Sprintf("/proc/%d/ns/user", pid), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	if o.open == nil {
		o.open = map[[2]uint32]int{}
	}
	o.open[[2]uint32{uid, gid}] = namespace
	return namespace, nil
}
