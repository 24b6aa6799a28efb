package guest

import (
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// orphansAreAdopted says that a guest with no children has no descendants either.
	orphansAreAdopted = false
	// platformFault is the signal that ends a Go program on this system and not on others.
	platformFault = syscall.SIGEMT
)

// macOS has no subreapers, and no settings that belong to one thread.
func adoptOrphans() error   { return nil }
func onMainThread() bool    { return false }
func unblockSignals() error { return nil }

func hideInheritedDescriptors() error { return hideListedDescriptors("/dev/fd") }

func ownExecutable() (string, error) { return os.Executable() }

// pipeCapacity is the most that a pipe or a terminal can hold.
func pipeCapacity(uintptr) int { return 2 * bufferSize }

// pathOf returns where an open file is now.
func pathOf(file *os.File) (string, error) {
	var path [unix.PathMax]byte
	if _, _, errno := syscall.Syscall(syscall.SYS_FCNTL, file.Fd(), unix.F_GETPATH, uintptr(unsafe.Pointer(&path))); errno != 0 {
		return "", errno
	}
	return unix.ByteSliceToString(path[:]), nil
}
