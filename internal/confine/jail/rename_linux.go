package jail

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Without root, an overlay refuses to rename a folder that has a part in a shared layer, which
// breaks `git mv`. So seccomp reports each rename to the guest, which makes such a folder private
// before it lets the kernel go on. Nothing here is a security check.

// notification and response are the kernel's seccomp_notif and seccomp_notif_resp.
type notification struct {
	id           uint64
	pid, _       uint32
	call         int32
	architecture uint32
	_            uint64
	arguments    [6]uint64
}

type response struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

// startSupervisor installs the commands' filter on the calling thread, and handles its notifications.
func startSupervisor(filter program) error {
	// Programs do not expect EINTR from a rename. From Linux 5.19 on, a signal can cause it only in
	// the moment before the guest takes the call.
	listener, err := install(filter, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
	if errors.Is(err, unix.EINVAL) {
		listener, err = install(filter, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
	}
	if err != nil {
		return err
	}
	go superviseCalls(listener)
	return nil
}

func superviseCalls(listener int) {
	_ = unix.SetNonblock(listener, true)
	raw, err := os.NewFile(uintptr(listener), "seccomp").SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Read(func(uintptr) bool {
		// Receiving blocks whatever the descriptor's mode, so ask first.
		for hasNotification(listener) {
			var request notification
			if ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&request)) != nil {
				continue
			}
			if request.call == unix.SYS_CONNECT {
				answerConnect(listener, &request)
			} else {
				answerRename(listener, &request)
			}
		}
		return false
	})
}

func hasNotification(listener int) bool {
	for {
		poll := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		if _, err := unix.Poll(poll, 0); !errors.Is(err, unix.EINTR) {
			return poll[0].Revents&unix.POLLIN != 0
		}
	}
}

func ioctl(descriptor int, request uintptr, value unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(descriptor), request, uintptr(value)); errno != 0 {
		return errno
	}
	return nil
}

func answerRename(listener int, request *notification) {
	defer func() {
		_ = ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response{id: request.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}))
	}()
	arguments, cwd := request.arguments, int64(unix.AT_FDCWD)
	dir, name := arguments[0], arguments[1]
	if request.call != unix.SYS_RENAMEAT && request.call != unix.SYS_RENAMEAT2 {
		dir, name = uint64(cwd), arguments[0]
	}
	makeMovable(callerPath(request.pid, dir, name))
	if request.call == unix.SYS_RENAMEAT2 && arguments[4]&unix.RENAME_EXCHANGE != 0 {
		makeMovable(callerPath(request.pid, arguments[2], arguments[3]))
	}
}

// callerPath is a path argument of the caller, as the guest can reach it.
func callerPath(pid uint32, dir, address uint64) string {
	// A read stops at an unmapped page only between vectors, so each page gets one.
	const page = 4096
	buffer, first := make([]byte, page), page-int(address%page)
	local := []unix.Iovec{{Base: &buffer[0], Len: page}}
	remote := []unix.RemoteIovec{{Base: uintptr(address), Len: first}, {Base: uintptr(address) + uintptr(first), Len: page - first}}
	length, _ := unix.ProcessVMReadv(int(pid), local, remote, 0)
	name, _, whole := bytes.Cut(buffer[:max(length, 0)], []byte{0})
	path := strings.TrimRight(string(name), "/")
	switch {
	case !whole || path == "":
		return ""
	case path[0] == '/':
		return path
	case int32(dir) == unix.AT_FDCWD:
		return fmt.Sprintf("/proc/%d/cwd/%s", pid, path)
	}
	return fmt.Sprintf("/proc/%d/fd/%d/%s", pid, int32(dir), path)
}

// makeMovable replaces a shared folder of an overlay with a private one that has its contents.
func makeMovable(path string) {
	var folder unix.Stat_t
	var filesystem unix.Statfs_t
	if unix.Lstat(path, &folder) != nil || folder.Mode&unix.S_IFMT != unix.S_IFDIR ||
		unix.Statfs(path, &filesystem) != nil || filesystem.Type != unix.OVERLAYFS_SUPER_MAGIC {
		return
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil && isShared(resolved) {
		_ = makePrivate(resolved)
	}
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
	if err := unix.Rename(source, target); !errors.Is(err, unix.EXDEV) {
		return err
	}
	if err := makePrivate(source); err != nil {
		return err
	}
	return unix.Rename(source, target)
}
