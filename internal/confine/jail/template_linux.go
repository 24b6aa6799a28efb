package jail

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// The stage is a tmpfs and the working directory of the jailer and of each new guest, which so
// needs no right to the path that leads there.
const (
	guestFile = "godel-guest"
	// stagedGuest is on a read-only mount, since a command can reach it through /proc.
	stagedGuest = stagedTemplate + "/" + guestFile
	// stagedDescriptors is a short name for /proc/self/fd.
	stagedDescriptors = "d"
	// stagedTemplate holds what every root has at its top, read-only.
	stagedTemplate = "template"
	// stagedSource is the template's files as the jailer may write them.
	stagedSource = "source"
	stagedRoot   = "root"
	// stagedViews has the mounts that an overlay is being made of.
	stagedViews = "views"
	// hiddenDir has mounts that must be in a jail, but that nothing may reach.
	hiddenDir = "/.hidden"
)

const readOnly = unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID

// nestedDev is the template's /dev for a jail in which commands may make namespaces.
const nestedDev = "nested-dev"

var usualDevices = []string{"null", "zero", "full", "random", "urandom", "tty"}

// devices are by the template's folder. A container engine needs two more, for its storage and its network.
var devices = map[string][]string{"dev": usualDevices, nestedDev: append([]string{"fuse", "net/tun"}, usualDevices...)}

var deviceLinks = map[string]string{
	"fd": "/proc/self/fd", "stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2", "ptmx": "pts/ptmx",
}

func buildTemplate(config Config) (*template, error) {
	var guest []byte
	var err error
	if !config.OwnKernel {
		if guest, err = os.ReadFile(config.Guest); err != nil {
			return nil, err
		}
	}
	// As a slave the jailer sees the host's later mounts, and the host none of the jailer's.
	if err := mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return nil, err
	}
	// The system folders are cloned first, so that a stage inside one is not cloned with it.
	shown, err := cloneShown(config)
	if err != nil {
		return nil, err
	}
	if err := mount("tmpfs", config.Stage, "tmpfs", unix.MS_NOSUID, "mode=755"); err != nil {
		return nil, err
	}
	if err := os.Chdir(config.Stage); err != nil {
		return nil, err
	}
	t := &template{links: config.Links}
	if err := errors.Join(
		os.Mkdir(stagedRoot, 0o755), os.Mkdir(stagedViews, 0o755), os.Mkdir(stagedTemplate, 0o755), os.Mkdir(stagedSource, 0o755),
		// A copy stays as it is when the program is rebuilt, and is executable whatever the umask was.
		os.WriteFile(stagedSource+"/"+guestFile, guest, 0o555),
		os.Symlink("/proc/self/fd", stagedDescriptors),
		layOut(config), t.refresh(), makeMountPoints(shown),
		mount(stagedSource, stagedTemplate, "", unix.MS_BIND, ""),
	); err != nil {
		return nil, fmt.Errorf("building the template: %w", err)
	}
	for _, source := range shown {
		if !copyClosedDevice(source) {
			err = moveMount(source.tree, stagedTemplate+source.path)
		}
		if err := errors.Join(err, unix.Close(source.tree)); err != nil {
			return nil, err
		}
	}
	for _, dir := range t.copiedDirs() {
		if err := mount(stagedSource+dir, stagedTemplate+dir, "", unix.MS_BIND, ""); err != nil {
			return nil, err
		}
	}
	if config.OwnKernel {
		// The VM's init then shares its pages with the guest, and an emulator translates them once.
		if err := mount(config.Guest, stagedGuest, "", unix.MS_BIND, ""); err != nil {
			return nil, err
		}
	}
	if err := hide(config); err != nil {
		return nil, err
	}
	attributes := &unix.MountAttr{Attr_set: readOnly, Propagation: unix.MS_PRIVATE}
	return t, os.NewSyscallError("mount_setattr", unix.MountSetattr(unix.AT_FDCWD, stagedTemplate, unix.AT_RECURSIVE, attributes))
}

// shownPath is a host path that the template has, by its place there.
type shownPath struct {
	path  string
	tree  int
	isDir bool
}

func cloneShown(config Config) ([]shownPath, error) {
	var paths [][2]string
	for _, path := range slices.Concat(config.shownDirs(), sharedEtcDirs) {
		paths = append(paths, [2]string{path, path})
	}
	for dev, names := range devices {
		for _, name := range names {
			paths = append(paths, [2]string{"/dev/" + name, "/" + dev + "/" + name})
		}
	}
	var shown []shownPath
	for _, pair := range paths {
		path := pair[0]
		info, err := os.Lstat(path)
		if err != nil || info.Mode()&fs.ModeSymlink != 0 {
			continue
		}
		tree, err := cloneTree(path, 0)
		if err != nil {
			return nil, err
		}
		shown = append(shown, shownPath{pair[1], tree, info.IsDir()})
	}
	return shown, nil
}

func layOut(config Config) error {
	var errs []error
	for dev := range devices {
		errs = append(errs, os.MkdirAll(stagedSource+"/"+dev+"/pts", 0o755), os.MkdirAll(stagedSource+"/"+dev+"/shm", 0o755))
		for name, target := range deviceLinks {
			errs = append(errs, os.Symlink(target, stagedSource+"/"+dev+"/"+name))
		}
	}
	for _, device := range config.Devices {
		errs = append(errs, makeMountPoint(stagedSource+device, false))
	}
	errs = append(errs, makeMountPoint(stagedSource+"/"+nestedDev+hiddenDir, true))
	for _, path := range slices.Concat(config.shownDirs(), sharedEtcDirs) {
		if target, err := os.Readlink(path); err == nil {
			errs = append(errs, makeLink(target, stagedSource+path))
		}
	}
	return errors.Join(errs...)
}

// copyClosedDevice makes a nested jail its own node for a device that udev would open to everyone, on a host
// without udev. That takes root.
func copyClosedDevice(source shownPath) bool {
	const scratch = "device"
	var stat unix.Stat_t
	return strings.HasPrefix(source.path, "/"+nestedDev+"/") && unix.Fstat(source.tree, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFCHR && stat.Mode&0o006 != 0o006 &&
		unix.Mknod(scratch, unix.S_IFCHR, int(stat.Rdev)) == nil && os.Chmod(scratch, 0o666) == nil && os.Rename(scratch, stagedSource+source.path) == nil
}

func makeMountPoints(shown []shownPath) error {
	var errs []error
	for _, source := range shown {
		errs = append(errs, makeMountPoint(stagedSource+source.path, source.isDir))
	}
	return errors.Join(errs...)
}

func hide(config Config) error {
	for _, dir := range config.Hidden {
		inside := slices.ContainsFunc(config.shownDirs(), func(system string) bool { return strings.HasPrefix(dir, system+"/") })
		if info, err := os.Stat(stagedTemplate + dir); !inside || err != nil || !info.IsDir() {
			continue
		}
		if err := mount("tmpfs", stagedTemplate+dir, "tmpfs", 0, "mode=755,size=4k"); err != nil {
			return err
		}
	}
	return nil
}

func mount(source, target, filesystem string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, filesystem, flags, options); err != nil {
		return fmt.Errorf("mounting %s on %s: %w", source, target, err)
	}
	return nil
}

// cloneTree returns a detached copy of the mounts at and under path.
func cloneTree(path string, attributes uint64) (int, error) {
	tree, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return -1, &fs.PathError{Op: "opening", Path: path, Err: err}
	}
	change := &unix.MountAttr{Attr_set: attributes, Propagation: unix.MS_PRIVATE}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, change); err != nil {
		_ = unix.Close(tree)
		return -1, &fs.PathError{Op: "restricting", Path: path, Err: err}
	}
	return tree, nil
}

func moveMount(tree int, target string) error {
	if err := unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS); err != nil {
		return &fs.PathError{Op: "mounting on", Path: target, Err: err}
	}
	return nil
}

func makeMountPoint(path string, isDir bool) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	if isDir {
		return os.MkdirAll(path, 0o755)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, nil, 0o644)
}

func makeLink(content, path string) error {
	if _, err := os.Lstat(path); err == nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.Symlink(content, path)
}
