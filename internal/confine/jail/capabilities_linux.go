package jail

import (
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// capabilities are those that the guest and its commands keep. They hold in the jail's namespaces
// only, and so for the files of its one id.
func (a Account) capabilities() []uintptr {
	switch {
	case a.User == 0:
		// apk and pacman run a package's scripts under chroot, and rpm sets file capabilities, which
		// no mount of a jail honours.
		return []uintptr{unix.CAP_DAC_OVERRIDE, unix.CAP_NET_BIND_SERVICE, unix.CAP_SYS_CHROOT, unix.CAP_SETFCAP}
	case a.IgnoresModes:
		return []uintptr{unix.CAP_DAC_OVERRIDE}
	}
	return nil
}

func dropCapabilities(except []uintptr) error {
	var kept uint32
	for _, capability := range except {
		kept |= 1 << capability
	}
	for capability := uintptr(0); kept>>capability&1 != 0 || unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0) == nil; {
		capability++
	}
	header := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	sets := &[2]unix.CapUserData{{Effective: kept, Permitted: kept, Inheritable: kept}}
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(sets)), 0)
	runtime.KeepAlive(header)
	switch errno {
	case 0:
		return nil
	case syscall.ENOTSUP:
		// A build with cgo cannot reach its other threads. They keep capabilities that seccomp makes
		// useless, and that commands do not inherit.
		return unix.Capset(header, &sets[0])
	}
	return errno
}

// regainCapabilities gives this thread back what Setfsuid took, for an image's read-only folders.
func regainCapabilities() error {
	header, sets := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, new([2]unix.CapUserData)
	if err := unix.Capget(header, &sets[0]); err != nil {
		return err
	}
	sets[0].Effective = sets[0].Permitted
	return unix.Capset(header, &sets[0])
}
