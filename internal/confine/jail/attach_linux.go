package jail

import (
	"errors"
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// attach prepares each mount detached, where host paths can be reached, and then moves them into
// the guest's namespace. None is ever in the jailer's own, which every new guest has to copy.
func (s *server) attach(pid int, mounts []Mount) error {
	ids, err := s.idsOf(pid)
	if err != nil {
		return err
	}
	var trees []int
	defer func() { closeAll(trees) }()
	for _, wanted := range mounts {
		tree, err := s.prepare(wanted, ids)
		if err != nil {
			return err
		}
		trees = append(trees, tree)
	}
	return inMountNamespace(pid, func() error { return attachInside(mounts, trees, ids) })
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

func (s *server) prepare(wanted Mount, ids jailIDs) (tree int, err error) {
	switch {
	case wanted.Link != "", wanted.Account, wanted.SameAs != "":
		return -1, nil
	case wanted.SharedWith != 0:
		err = inMountNamespace(wanted.SharedWith, func() (err error) {
			tree, err = cloneFolder(wanted.Target, 0)
			return err
		})
		return tree, err
	case wanted.Overlay != nil:
		if tree, err = s.mountOverlay(wanted.Overlay, ids); err != nil {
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
	case wanted.Writable || wanted.Owned:
		if tree, err = s.cloneOwned(wanted.Source, ids); err == nil && !wanted.Writable {
			if err = unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
				_ = unix.Close(tree)
			}
		}
		return tree, err
	}
	if tree, err = cloneTree(wanted.Source, unix.MOUNT_ATTR_NODEV|readOnly); err != nil {
		return -1, err
	}
	if wanted.AsOwner && s.HostID != 0 {
		idmapOwner(tree, ids.first)
	}
	return tree, nil
}

func attachInside(mounts []Mount, trees []int, ids jailIDs) error {
	// The jail's files can be made only by an id that it has.
	if err := errors.Join(setFileIDs(ids.own()), regainCapabilities()); err != nil {
		return err
	}
	image := false
	for index, wanted := range mounts {
		var err error
		switch {
		case wanted.Target == "/":
			if err, image = enterRoot(trees[index]), wanted.ReplacesTarget; err == nil && image {
				err = resetEtc(ids)
			}
		case wanted.Account:
			err = addAccountAlias(wanted.Target, image)
		case wanted.SameAs != "":
			err = bindMount(wanted.SameAs, wanted.Target)
		default:
			err = placeMount(wanted, trees[index])
		}
		if err != nil {
			return fmt.Errorf("showing %s in the sandbox: %w", wanted.Target, err)
		}
	}
	return nil
}
