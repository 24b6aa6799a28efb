package jail

import (
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// refusedCalls change or inspect the machine, or are large parts of the kernel that builds and
// tests do not need. Most also need a capability that no command has.
var refusedCalls = []uint32{
	unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD,
	unix.SYS_INIT_MODULE, unix.SYS_FINIT_MODULE, unix.SYS_DELETE_MODULE, unix.SYS_KEXEC_LOAD, unix.SYS_KEXEC_FILE_LOAD, unix.SYS_REBOOT,
	unix.SYS_SWAPON, unix.SYS_SWAPOFF, unix.SYS_SYSLOG, unix.SYS_ACCT, unix.SYS_QUOTACTL, unix.SYS_QUOTACTL_FD,
	unix.SYS_OPEN_BY_HANDLE_AT, unix.SYS_FANOTIFY_INIT, unix.SYS_SETTIMEOFDAY, unix.SYS_CLOCK_SETTIME, unix.SYS_VHANGUP,
}

// absentCalls look unimplemented, so that programs fall back on older ones. A filter cannot read
// clone3's flags, and io_uring would do its work past the filter.
var absentCalls = []uint32{
	unix.SYS_CLONE3, unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER,
	unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY,
}

// nestingCalls are refused unless the jail is nested. Even then they work only in namespaces that a command has made.
var nestingCalls = []uint32{
	unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_SETNS,
	unix.SYS_OPEN_TREE, unix.SYS_MOVE_MOUNT, unix.SYS_FSOPEN, unix.SYS_FSCONFIG, unix.SYS_FSMOUNT, unix.SYS_FSPICK, unix.SYS_MOUNT_SETATTR,
}

// newestCall is the last that was reviewed for these lists. Later ones look unimplemented too.
const newestCall = unix.SYS_FUTEX_REQUEUE

const newNamespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
	unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP

// reservingIoctls are FS_IOC_RESVSP, FS_IOC_RESVSP64 and FS_IOC_ZERO_RANGE: fallocate by other names.
var reservingIoctls = []uint32{0x40305828, 0x4030582a, 0x40305839}

// program is classic BPF that reads a struct seccomp_data.
type program = []unix.SockFilter

const callOffset, architectureOffset = 0, 4

// argument is the offset of an argument's low half, on a little-endian machine.
func argument(index uint32) uint32 { return 16 + 8*index }

func load(offset uint32) program {
	return program{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}}
}

func returns(action uint32) program { return program{{Code: unix.BPF_RET | unix.BPF_K, K: action}} }

func allow() program { return returns(unix.SECCOMP_RET_ALLOW) }

func fail(errno unix.Errno) program { return returns(unix.SECCOMP_RET_ERRNO | uint32(errno)) }

// when runs body, which must end in a verdict, if the loaded value passes the test.
func when(test uint16, value uint32, body ...program) program {
	then := slices.Concat(body...)
	return append(program{{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jf: uint8(len(then))}}, then...)
}

// whenAny runs body, which must end in a verdict, if the loaded value is one of values.
func whenAny(values []uint32, body ...program) program {
	var tests program
	last := len(values) - 1
	for index, value := range values[:last] {
		tests = append(tests, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jt: uint8(last - index)})
	}
	return append(tests, when(unix.BPF_JEQ, values[last], body...)...)
}

// sandboxFilter holds for the guest and all that it starts.
func sandboxFilter(nested bool) program {
	refused := slices.Concat(refusedCalls, refusedArchitectureCalls)
	if !nested {
		refused = append(refused, nestingCalls...)
	}
	return slices.Concat(
		load(architectureOffset),
		when(unix.BPF_JEQ, nativeArchitecture,
			load(callOffset),
			when(unix.BPF_JGT, newestCall, fail(unix.ENOSYS)),
			whenAny(absentCalls, fail(unix.ENOSYS)),
			whenAny(refused, fail(unix.EPERM)),
			// A network namespace does not confine every family: vsock reaches the hypervisor.
			whenAny([]uint32{unix.SYS_SOCKET, unix.SYS_SOCKETPAIR},
				load(argument(0)), whenAny([]uint32{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK}, allow()), fail(unix.EAFNOSUPPORT)),
			when(unix.BPF_JEQ, unix.SYS_IOCTL, load(argument(1)), whenAny(reservingIoctls, fail(unix.EOPNOTSUPP)), allow()),
			allow(),
		),
		fail(unix.ENOSYS),
	)
}

// commandFilter holds for commands only, and reports to calls unless that is nil. The guest marks each
// command's descendants with a value of RLIMIT_LOCKS, so setting that limit succeeds and does nothing.
func commandFilter(boot Boot, calls *supervision) program {
	const zero = 0
	filter := slices.Concat(
		load(callOffset),
		when(unix.BPF_JEQ, unix.SYS_SETRLIMIT, load(argument(0)), when(unix.BPF_JEQ, unix.RLIMIT_LOCKS, fail(zero)), allow()),
		when(unix.BPF_JEQ, unix.SYS_PRLIMIT64, load(argument(1)),
			when(unix.BPF_JEQ, unix.RLIMIT_LOCKS,
				// A null pointer for the new limit only reads it.
				load(argument(2)), when(unix.BPF_JGT, 0, fail(zero)), load(argument(2)+4), when(unix.BPF_JGT, 0, fail(zero)), allow()),
			allow()),
	)
	report := returns(unix.SECCOMP_RET_USER_NOTIF)
	reportOr := func(errno unix.Errno) program {
		if calls == nil {
			return fail(errno)
		}
		return report
	}
	if !boot.ownKernel() {
		// Reserving blocks could fill the host's disk faster than the driver measures it. Where nobody can
		// ask the driver, the C library falls back on writing.
		filter = append(filter, when(unix.BPF_JEQ, unix.SYS_FALLOCATE,
			load(argument(1)), when(unix.BPF_JSET, unix.FALLOC_FL_PUNCH_HOLE, allow()), reportOr(unix.EOPNOTSUPP))...)
	}
	if !boot.nests() {
		filter = append(filter, whenAny([]uint32{unix.SYS_CLONE, unix.SYS_UNSHARE},
			load(argument(0)), when(unix.BPF_JSET, newNamespaces, reportOr(unix.EPERM)), allow())...)
	}
	if calls != nil {
		filter = append(filter, whenAny(calls.reported(), report)...)
	}
	if calls != nil && boot.Nested && !boot.ownKernel() {
		filter = append(filter, reportIDMapOpens(report)...)
	}
	if calls != nil && calls.machine.cpus > 0 {
		// The CPUs that a program is shown are not ones to hold it to, or all jails would crowd on the first.
		filter = append(filter, when(unix.BPF_JEQ, unix.SYS_SCHED_SETAFFINITY, fail(zero))...)
	}
	return append(filter, allow()...)
}

func install(filter program, flags uintptr) (listener int, err error) {
	header := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	result, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(header)))
	if errno != 0 {
		return -1, fmt.Errorf("installing a seccomp filter: %w", errno)
	}
	if flags&unix.SECCOMP_FILTER_FLAG_TSYNC != 0 && result != 0 {
		return -1, fmt.Errorf("installing a seccomp filter: thread %d has another", result)
	}
	return int(result), nil
}
