package jail

import (
	"errors"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// capabilities has a bit for each. In a jail they hold only for its own namespaces, files and processes.
type capabilities uint64

const (
	// overFiles are those that the kernel gives and takes with setfsuid.
	overFiles capabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_DAC_READ_SEARCH | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID | 1<<unix.CAP_MKNOD
	// ofRoot are those that Docker gives a container's root.
	ofRoot = overFiles&^(1<<unix.CAP_DAC_READ_SEARCH) | 1<<unix.CAP_KILL | 1<<unix.CAP_SETGID | 1<<unix.CAP_SETUID | 1<<unix.CAP_SETPCAP |
		1<<unix.CAP_NET_BIND_SERVICE | 1<<unix.CAP_NET_RAW | 1<<unix.CAP_SYS_CHROOT | 1<<unix.CAP_AUDIT_WRITE | 1<<unix.CAP_SETFCAP
	// ofGuest adds what it takes to answer every command's calls. No command can have that, and so none can
	// trace the guest or read its memory.
	ofGuest = ofRoot | 1<<unix.CAP_SYS_PTRACE
)

// allCapabilities are those that this kernel has, and that this process may pass on.
var allCapabilities = sync.OnceValue(func() (all capabilities) {
	for capability := range 64 {
		if held, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, uintptr(capability), 0, 0, 0); held == 1 {
			all |= 1 << capability
		}
	}
	return all
})

func (c capabilities) list() (list []uintptr) {
	for capability := range uintptr(64) {
		if c>>capability&1 != 0 {
			list = append(list, capability)
		}
	}
	return list
}

// dropPrivileges bounds what the calling thread's children can ever have, and takes from the guest what it no longer needs.
func dropPrivileges(boot Boot) error {
	bound, kept, passed := ofRoot, ofGuest, capabilities(0)
	switch {
	case boot.Program != nil:
		bound, kept = 0, 0
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return err
		}
	case boot.ownKernel():
		bound, kept = allCapabilities(), allCapabilities()
	}
	for _, capability := range (allCapabilities() &^ bound).list() {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); err != nil {
			return err
		}
	}
	// The guest handles files for its callers with the rights of its Account.
	kept &= allCapabilities()
	effective := kept
	if boot.Account.User != 0 {
		effective &^= overFiles
	}
	if boot.Account.IgnoresModes {
		passed = 1 << unix.CAP_DAC_OVERRIDE
	}
	// This keeps commands out of the guest's memory and descriptors.
	return errors.Join(setCapabilities(effective|passed, kept, passed), unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
}

func setCapabilities(effective, permitted, inheritable capabilities) error {
	header, sets := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, new([2]unix.CapUserData)
	for half := range sets {
		sets[half] = unix.CapUserData{Effective: uint32(effective >> (32 * half)), Permitted: uint32(permitted >> (32 * half)), Inheritable: uint32(inheritable >> (32 * half))}
	}
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(sets)), 0)
	runtime.KeepAlive(header)
	switch errno {
	case 0:
		return nil
	case syscall.ENOTSUP:
		// A build with cgo cannot reach its other threads. They keep capabilities that commands do not inherit.
		return unix.Capset(header, &sets[0])
	}
	return errno
}

func setFileIDs(uid, gid int) error { return errors.Join(unix.Setfsgid(gid), unix.Setfsuid(uid)) }

// regainCapabilities gives this thread back what setFileIDs took.
func regainCapabilities() error {
	header, sets := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, new([2]unix.CapUserData)
	if err := unix.Capget(header, &sets[0]); err != nil {
		return err
	}
	sets[0].Effective, sets[1].Effective = sets[0].Permitted, sets[1].Permitted
	return unix.Capset(header, &sets[0])
}

// asUser runs work with a user's rights over files. One that the jail does not have changes nothing.
func asUser(uid, gid int, work func()) {
	if uid == unix.Geteuid() && gid == unix.Getegid() {
		work()
		return
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	header, sets := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, new([2]unix.CapUserData)
	if unix.Capget(header, &sets[0]) == nil && setFileIDs(uid, gid) == nil {
		defer func() { _, _ = setFileIDs(unix.Geteuid(), unix.Getegid()), unix.Capset(header, &sets[0]) }()
		work()
	}
}
