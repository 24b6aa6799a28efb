package jail

import (
	"errors"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"godel.dev/godel/pkg/api"
)

// This file runs inside a jail with the jailer's rights, among files that an image or a snapshot
// chose. The thread's root confines ordinary links. Those of /proc could lead out, so every path is
// opened by openPath, and every change goes through a descriptor.

func openPath(name string, resolve uint64) (int, error) {
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: resolve | unix.RESOLVE_NO_MAGICLINKS}
	return unix.Openat2(unix.AT_FDCWD, name, how)
}

// cloneFolder returns a detached copy of what a folder shows. It follows no link.
func cloneFolder(name string, flags uint) (int, error) {
	folder, err := openPath(name, unix.RESOLVE_NO_SYMLINKS)
	if err != nil {
		return -1, &fs.PathError{Op: "opening", Path: name, Err: err}
	}
	defer unix.Close(folder)
	tree, err := unix.OpenTree(folder, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH|flags)
	return tree, os.NewSyscallError("open_tree", err)
}

// inParent calls change with the folder of an absolute, clean name, which it makes if need be.
func inParent(name string, change func(dir int, base string) error) error {
	dir, err := openOrCreate(path.Dir(name), makeFolder)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return change(dir, path.Base(name))
}

func openOrCreate(name string, create func(dir int, base string) error) (int, error) {
	found, err := openPath(name, 0)
	if errors.Is(err, unix.ENOENT) && name != "/" {
		if err := inParent(name, create); err != nil && !errors.Is(err, unix.EEXIST) {
			return -1, err
		}
		found, err = openPath(name, 0)
	}
	if err != nil {
		return -1, &fs.PathError{Op: "following", Path: name, Err: err}
	}
	return found, nil
}

func makeFolder(dir int, base string) error { return unix.Mkdirat(dir, base, 0o755) }

func makeFile(dir int, base string) error { return unix.Mknodat(dir, base, unix.S_IFREG|0o644, 0) }

func placeMount(wanted Mount, tree int) error {
	if wanted.Link != "" {
		return inParent(wanted.Target, func(dir int, base string) error {
			if unix.Fstatat(dir, base, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW) == nil {
				return nil
			}
			return unix.Symlinkat(wanted.Link, dir, base)
		})
	}
	var stat unix.Stat_t
	if err := unix.Fstat(tree, &stat); err != nil {
		return err
	}
	create, isFolder := makeFile, stat.Mode&unix.S_IFMT == unix.S_IFDIR
	if isFolder {
		create = makeFolder
	}
	if wanted.ReplacesTarget {
		// This fails for a folder, and where there is nothing.
		_ = inParent(wanted.Target, func(dir int, base string) error { return unix.Unlinkat(dir, base, 0) })
	}
	point, err := openOrCreate(wanted.Target, create)
	if err != nil {
		return err
	}
	defer unix.Close(point)
	if unix.Fstat(point, &stat) == nil && isFolder != (stat.Mode&unix.S_IFMT == unix.S_IFDIR) {
		return errors.New("a folder and a file cannot take each other's place")
	}
	if isRedirectedByLink(wanted.Target, point) {
		return errors.New("a link there leads to one of the sandbox's own mounts")
	}
	return unix.MoveMount(tree, "", point, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// isRedirectedByLink reports whether a link has led name to where a mount would cover another, the workspace or /proc.
func isRedirectedByLink(name string, point int) bool {
	if direct, err := openPath(name, unix.RESOLVE_NO_SYMLINKS); err == nil {
		_ = unix.Close(direct)
		return false
	}
	var led, own unix.Stat_t
	if unix.Fstat(point, &led) != nil || (unix.Stat(api.Workspace, &own) == nil && own.Dev == led.Dev && own.Ino == led.Ino) {
		return true
	}
	var stat unix.Statx_t
	var filesystem unix.Statfs_t
	return unix.Statx(point, "", unix.AT_EMPTY_PATH, 0, &stat) != nil || stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 ||
		unix.Fstatfs(point, &filesystem) != nil || filesystem.Type == unix.PROC_SUPER_MAGIC
}
