package sharefs

import (
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"
)

// Mount mounts a share and serves it in goroutines until it is unmounted everywhere. It does not
// wait for the host.
//
// The calling process may use the mount like any other, but must not start a child whose program
// or working directory is in it: Go holds a processor from the fork until the exec, and serving
// the child may need that processor.
func (c *Client) Mount(m Mount) error {
	if err := c.mount(m); err != nil {
		return fmt.Errorf("mounting share %d on %s: %w", m.Share, m.Target, err)
	}
	return nil
}

func (c *Client) mount(m Mount) error {
	device, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("opening /dev/fuse: %w", err)
	}
	detached, err := newDetachedMount(m, device)
	if err != nil {
		_ = unix.Close(device)
		return err
	}
	// If the mount is not attached by then, this ends it and its goroutine.
	defer unix.Close(detached)

	fs := newFileSystem(c, m, device)
	go fs.serve()
	if err := disablePollAndFlush(detached, m.IsFile); err != nil {
		return fmt.Errorf("trying the new mount: %w", err)
	}
	fs.live.Store(true)
	return unix.MoveMount(detached, "", unix.AT_FDCWD, m.Target, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
}

func (m Mount) rootKind() uint32 {
	if m.IsFile {
		return unix.S_IFREG
	}
	return unix.S_IFDIR
}

func newDetachedMount(m Mount, device int) (int, error) {
	config, err := unix.Fsopen("fuse", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, fmt.Errorf("asking for a FUSE file system: %w", err)
	}
	defer unix.Close(config)
	for _, option := range [][2]string{
		{"source", "godel"},
		{"subtype", "sharefs"},
		{"fd", strconv.Itoa(device)},
		{"rootmode", "0" + strconv.FormatUint(uint64(m.rootKind()), 8)},
		{"user_id", strconv.Itoa(unix.Geteuid())},
		{"group_id", strconv.Itoa(unix.Getegid())},
		{"max_read", strconv.Itoa(maxData)},
	} {
		if err := unix.FsconfigSetString(config, option[0], option[1]); err != nil {
			return -1, fmt.Errorf("setting %s: %w", option[0], err)
		}
	}
	flags, attributes := []string{"allow_other", "default_permissions"}, unix.MOUNT_ATTR_NODEV
	if m.ReadOnly {
		flags, attributes = append(flags, "ro"), attributes|unix.MOUNT_ATTR_RDONLY
	}
	if m.ReadOnly && !m.Volume {
		attributes |= unix.MOUNT_ATTR_NOSUID
	}
	for _, flag := range flags {
		if err := unix.FsconfigSetFlag(config, flag); err != nil {
			return -1, fmt.Errorf("setting %s: %w", flag, err)
		}
	}
	if err := unix.FsconfigCreate(config); err != nil {
		return -1, fmt.Errorf("creating the file system: %w", err)
	}
	return unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, attributes)
}

// disablePollAndFlush polls and closes a made-up file, which teaches the kernel never to ask about either
// again. Go polls each file it opens, and closes files in a forked child, while it holds a
// processor that the answer may need.
func disablePollAndFlush(detached int, isFile bool) error {
	name := "probe"
	if isFile {
		name = pathOf(detached)
	}
	fd, err := unix.Openat(detached, name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	// The kernel asks before it looks for signals, so the result does not matter.
	_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
	return unix.Close(fd)
}

// answerProbe stands in for the host, with answers that the kernel may not keep.
func (fs *fileSystem) answerProbe(header inHeader) ([]byte, error) {
	const probeID = ^uint64(0)
	made := kernelAttributes{inode: rootID, mode: unix.S_IFREG | 0o555, links: 1}
	switch header.opcode {
	case fuseLookup:
		return bytesOf(&entryOut{node: probeID, attributes: made}), nil
	case fuseGetattr:
		if header.node == rootID {
			made.mode = fs.rootKind() | 0o555
		}
		return bytesOf(&attributesOut{attributes: made}), nil
	case fuseOpen:
		return bytesOf(&openOut{}), nil
	default:
		return nil, unix.ENOSYS
	}
}
