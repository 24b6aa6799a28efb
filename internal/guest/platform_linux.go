package guest

import (
	"math"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// orphansAreAdopted says that a guest with no children has no descendants either.
	orphansAreAdopted = true
	// platformFault is the signal that ends a Go program on this system and not on others.
	platformFault = syscall.SIGSTKFLT
)

func adoptOrphans() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

func onMainThread() bool { return unix.Gettid() == unix.Getpid() }

// unblockSignals clears this thread's signal mask, which commands inherit.
func unblockSignals() error { return unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil) }

func hideInheritedDescriptors() error {
	if unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC) == nil {
		return nil
	}
	return hideListedDescriptors("/proc/self/fd")
}

// ownExecutable works even if the guest's file is outside its root, or has been replaced.
func ownExecutable() (string, error) { return "/proc/self/exe", nil }

// pipeCapacity is the most that a pipe or a terminal can hold.
func pipeCapacity(descriptor uintptr) int {
	if capacity, err := unix.FcntlInt(descriptor, unix.F_GETPIPE_SZ, 0); err == nil {
		return capacity
	}
	return 2 * bufferSize
}

// pathOf returns where an open file is now.
func pathOf(file *os.File) (string, error) {
	return os.Readlink("/proc/self/fd/" + strconv.Itoa(int(file.Fd())))
}
