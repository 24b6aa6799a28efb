package jail

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Without root, an overlay refuses to rename a folder that has a part in a shared layer, which
// breaks `git mv`. So seccomp reports each rename to the guest, which makes such a folder private
// before it lets the kernel go on. It does so with the caller's rights, and nothing here is a security check.

func answerRename(request *notification) {
	arguments, cwd := request.arguments, int64(unix.AT_FDCWD)
	dir, name := arguments[0], arguments[1]
	if request.call != unix.SYS_RENAMEAT && request.call != unix.SYS_RENAMEAT2 && request.call != unix.SYS_LINKAT {
		dir, name = uint64(cwd), arguments[0]
	}
	paths := []string{callerPath(request.pid, dir, name)}
	if request.call == unix.SYS_RENAMEAT2 && arguments[4]&unix.RENAME_EXCHANGE != 0 {
		paths = append(paths, callerPath(request.pid, arguments[2], arguments[3]))
	}
	request.asCaller(func() {
		for _, path := range paths {
			makeMovable(path, !slices.Contains(linkCalls, uint32(request.call)))
		}
	})
}

// callerString is a string argument of the caller, or "" if it cannot be read or is longer than a path.
func callerString(pid uint32, address uint64) string {
	// A read stops at an unmapped page only between vectors, so each page gets one.
	const page = 4096
	buffer, first := make([]byte, page), page-int(address%page)
	local := []unix.Iovec{{Base: &buffer[0], Len: page}}
	remote := []unix.RemoteIovec{{Base: uintptr(address), Len: first}, {Base: uintptr(address) + uintptr(first), Len: page - first}}
	length, _ := unix.ProcessVMReadv(int(pid), local, remote, 0)
	if text, _, whole := bytes.Cut(buffer[:max(length, 0)], []byte{0}); whole {
		return string(text)
	}
	return ""
}

// callerPath is a path argument of the caller, as the guest can reach it.
func callerPath(pid uint32, dir, address uint64) string {
	switch path := strings.TrimRight(callerString(pid, address), "/"); {
	case path == "":
		return ""
	case path[0] == '/':
		return path
	case int32(dir) == unix.AT_FDCWD:
		return fmt.Sprintf("/proc/%d/cwd/%s", pid, path)
	default:
		return fmt.Sprintf("/proc/%d/fd/%d/%s", pid, int32(dir), path)
	}
}

// makeMovable replaces a file of the host's with a private one, and if asked to a shared folder of an overlay.
func makeMovable(path string, folders bool) {
	var stat unix.Stat_t
	var filesystem unix.Statfs_t
	if unix.Lstat(path, &stat) != nil {
		return
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		_ = adopt(path, &stat)
	} else if folders && unix.Statfs(path, &filesystem) == nil && filesystem.Type == unix.OVERLAYFS_SUPER_MAGIC {
		if resolved, err := filepath.EvalSymlinks(path); err == nil && isShared(resolved) {
			_ = makePrivate(resolved)
		}
	}
}

// nobody is how an owner looks whom the jail does not have.
const nobody = 65534

// adopt replaces a file that only the host's root could change with a copy. dpkg links to each file that it upgrades.
func adopt(path string, stat *unix.Stat_t) error {
	// Giving a file the owner that it has fails only if the jail has no say over it.
	if stat.Uid != nobody || unix.Lchown(path, nobody, -1) == nil {
		return nil
	}
	copied := filepath.Join(filepath.Dir(path), scratchPrefix+rand.Text())
	defer os.Remove(copied)
	if target, err := os.Readlink(path); err == nil {
		return errors.Join(os.Symlink(target, copied), os.Rename(copied, path))
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil
	}
	from, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(copied, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	if err := errors.Join(err, to.Chmod(os.FileMode(stat.Mode).Perm()), to.Close(), unix.UtimesNano(copied, []unix.Timespec{stat.Atim, stat.Mtim})); err != nil {
		return err
	}
	return os.Rename(copied, path)
}

// isShared asks the overlay without moving anything. It refuses a shared folder before it finds
// that the target, a folder with something in it, cannot be replaced.
func isShared(path string) bool {
	probe, err := os.MkdirTemp(filepath.Dir(path), scratchPrefix)
	if err != nil {
		return false
	}
	defer os.RemoveAll(probe)
	return os.Mkdir(probe+"/full", 0o700) == nil && errors.Is(unix.Rename(path, probe), unix.EXDEV)
}

const scratchPrefix = ".godel-rename-"

func makePrivate(path string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	private, err := os.MkdirTemp(filepath.Dir(path), scratchPrefix)
	if err != nil {
		return err
	}
	_ = os.Chmod(path, info.Mode()|0o700)
	if err = replaceFolder(path, private); err != nil {
		_ = moveContents(private, path)
		_ = os.Remove(private)
	}
	owner := info.Sys().(*syscall.Stat_t)
	_ = os.Lchown(path, int(owner.Uid), int(owner.Gid))
	return errors.Join(err, os.Chmod(path, info.Mode()), os.Chtimes(path, info.ModTime(), info.ModTime()))
}

// replaceFolder moves a folder's contents into an empty one, which then takes its place.
func replaceFolder(path, empty string) error {
	if err := moveContents(path, empty); err != nil {
		return err
	}
	return unix.Rename(empty, path)
}

func moveContents(from, to string) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := move(from+"/"+entry.Name(), to+"/"+entry.Name()); err != nil {
			return err
		}
	}
	return nil
}

func move(source, target string) error {
	info, err := os.Lstat(source)
	if err != nil {
		return err
	}
	// A folder gets a new parent only if it can be written to.
	if info.IsDir() && info.Mode()&0o200 == 0 {
		_ = os.Chmod(source, info.Mode()|0o200)
		// It is at one of the two by then.
		defer func() { _, _ = os.Chmod(source, info.Mode()), os.Chmod(target, info.Mode()) }()
	}
	makeMovable(source, false)
	if err := unix.Rename(source, target); !errors.Is(err, unix.EXDEV) {
		return err
	}
	if err := makePrivate(source); err != nil {
		return err
	}
	return unix.Rename(source, target)
}
