package jail

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Linux lets a process write the id maps of a user namespace only if it opened them as the namespace's owner, or with
// CAP_SYS_ADMIN above the namespace. Debian's newuidmap runs as root and counts on that capability, which no command has,
// so rootless podman would fail. In a nested jail the guest therefore opens those files for root, as the owner. That
// gives root nothing new: it could change its own effective id for the call, as other builds of newuidmap do.

var idMapFiles = []string{"uid_map", "gid_map", "setgroups"}

// reportIDMapOpens matches the way in which newuidmap opens them, and few other calls: below a folder's descriptor, to
// write, and without creating or truncating.
func reportIDMapOpens(report program) program {
	const workingDir = 1<<32 + unix.AT_FDCWD
	modes := []uint32{unix.O_WRONLY, unix.O_WRONLY | unix.O_CLOEXEC, unix.O_RDWR | unix.O_CLOEXEC}
	return when(unix.BPF_JEQ, unix.SYS_OPENAT,
		load(argument(0)), when(unix.BPF_JEQ, workingDir, allow()), load(argument(2)), whenAny(modes, report), allow())
}

// addedDescriptor is the kernel's seccomp_notif_addfd.
type addedDescriptor struct {
	id                      uint64
	flags, source, _, modes uint32
}

func (s *supervision) answerOpen(request *notification) {
	file, err := openIDMap(request)
	if err != nil {
		s.proceed(request)
		return
	}
	defer unix.Close(file)
	added := &addedDescriptor{id: request.id, source: uint32(file), modes: uint32(request.arguments[2]) & unix.O_CLOEXEC}
	number, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(s.listener), unix.SECCOMP_IOCTL_NOTIF_ADDFD, uintptr(unsafe.Pointer(added)))
	if errno != 0 {
		s.proceed(request)
		return
	}
	s.finish(request, int64(number), 0)
}

var errNoIDMap = errors.New("not root's call for an id map")

func openIDMap(request *notification) (file int, err error) {
	name := callerString(request.pid, request.arguments[1])
	if !slices.Contains(idMapFiles, name) || !isJailsRoot(request.pid) {
		return -1, errNoIDMap
	}
	_, dir, err := request.descriptor()
	if err != nil {
		return -1, err
	}
	defer unix.Close(dir)
	// Elsewhere these names could lead to anything.
	if filesystem := new(unix.Statfs_t); unix.Fstatfs(dir, filesystem) != nil || filesystem.Type != unix.PROC_SUPER_MAGIC {
		return -1, errNoIDMap
	}
	namespace, err := unix.Openat(dir, "ns/user", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(namespace)
	owner, err := unix.IoctlGetUint32(namespace, unix.NS_GET_OWNER_UID)
	if err != nil || owner == 0 {
		return -1, errNoIDMap
	}
	how := &unix.OpenHow{Flags: request.arguments[2]&unix.O_ACCMODE | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_SYMLINKS}
	err = withEffectiveUser(int(owner), func() (err error) {
		file, err = unix.Openat2(dir, name, how)
		return err
	})
	return file, err
}

// isJailsRoot reports whether a thread is in the jail's own user namespace, and may take any user's id there.
func isJailsRoot(thread uint32) bool {
	var its, own unix.Stat_t
	header, sets := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3, Pid: int32(thread)}, new([2]unix.CapUserData)
	return unix.Stat(fmt.Sprint("/proc/", thread, "/ns/user"), &its) == nil && unix.Stat("/proc/self/ns/user", &own) == nil && its.Ino == own.Ino &&
		unix.Capget(header, &sets[0]) == nil && capabilities(sets[0].Effective)&overIDMaps == overIDMaps
}

// overIDMaps are what it would take a command to open an id map as the guest does.
const overIDMaps capabilities = 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID | 1<<unix.CAP_SETFCAP | 1<<unix.CAP_DAC_OVERRIDE

// withEffectiveUser runs work on a thread that has another effective id than root's, and all the guest's capabilities.
func withEffectiveUser(uid int, work func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	header, sets := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, new([2]unix.CapUserData)
	// unix.Setresuid would change every thread.
	become := func(uid int) unix.Errno {
		const unchanged = ^uintptr(0)
		_, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, uintptr(uid), unchanged)
		return errno
	}
	own := unix.Geteuid()
	if err := unix.Capget(header, &sets[0]); err != nil {
		return err
	}
	if errno := become(uid); errno != 0 {
		return errno
	}
	defer func() { _, _ = become(own), unix.Capset(header, &sets[0]) }()
	if err := regainCapabilities(); err != nil {
		return err
	}
	return work()
}
