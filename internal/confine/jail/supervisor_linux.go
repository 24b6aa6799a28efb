package jail

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// supervision answers the calls that the commands' filter reports.
type supervision struct {
	Supervisor
	boot     Boot
	machine  *machine
	listener int
	// reserving makes each reservation wait until the last one shows on the disk.
	reserving sync.Mutex
}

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
	value int64
	errno int32
	flags uint32
}

// reported lists the calls that are reported whatever their arguments.
func (s *supervision) reported() []uint32 {
	calls := []uint32{unix.SYS_CONNECT}
	if s.boot.EmulateRenames {
		calls = slices.Concat(calls, renameCalls, linkCalls)
	}
	if s.machine.cpus > 0 {
		calls = append(calls, unix.SYS_SCHED_GETAFFINITY)
	}
	if s.machine.memory > 0 {
		calls = append(calls, unix.SYS_SYSINFO)
	}
	return calls
}

// start installs the commands' filter on the calling thread, and handles its notifications.
func (s *supervision) start() (err error) {
	filter := commandFilter(s.boot, s)
	// Programs do not expect EINTR from a rename. From Linux 5.19 on, a signal can cause it only in
	// the moment before the guest takes the call.
	s.listener, err = install(filter, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
	if errors.Is(err, unix.EINVAL) {
		s.listener, err = install(filter, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
	}
	if err == nil {
		go s.run()
	}
	return err
}

func (s *supervision) run() {
	_ = unix.SetNonblock(s.listener, true)
	raw, err := os.NewFile(uintptr(s.listener), "seccomp").SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Read(func(uintptr) bool {
		// Receiving blocks whatever the descriptor's mode, so ask first.
		for hasNotification(s.listener) {
			if request := new(notification); ioctl(s.listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(request)) == nil {
				s.answer(request)
			}
		}
		return false
	})
}

func (s *supervision) answer(request *notification) {
	switch request.call {
	case unix.SYS_CONNECT:
		s.answerConnect(request)
	case unix.SYS_SCHED_GETAFFINITY:
		s.answerAffinity(request)
	case unix.SYS_SYSINFO:
		info := s.machine.sysinfo()
		s.finishWith(request, request.arguments[0], unsafe.Slice((*byte)(unsafe.Pointer(&info)), unsafe.Sizeof(info)), 0)
	case unix.SYS_OPENAT:
		s.answerOpen(request)
	case unix.SYS_FALLOCATE:
		go func() { s.finish(request, 0, s.reserve(request)) }()
	case unix.SYS_CLONE, unix.SYS_UNSHARE:
		go func() {
			s.Explain(processOf(int(request.pid)), "this program may not make a sandbox of its own here; add --nested to allow that")
			s.finish(request, 0, unix.EPERM)
		}()
	default:
		if call := uint32(request.call); slices.Contains(renameCalls, call) || slices.Contains(linkCalls, call) {
			answerRename(request)
		}
		s.proceed(request)
	}
}

func (s *supervision) answerAffinity(request *notification) {
	mask := make([]byte, (s.machine.cpus+63)/64*8)
	if room := uint32(request.arguments[1]); room%8 != 0 || int(room) < len(mask) {
		s.finish(request, 0, unix.EINVAL)
		return
	}
	for cpu := range s.machine.cpus {
		mask[cpu/8] |= 1 << (cpu % 8)
	}
	s.finishWith(request, request.arguments[2], mask, int64(len(mask)))
}

// reserve does the caller's fallocate. If the kernel did it, the caller could swap the descriptor meanwhile.
func (s *supervision) reserve(request *notification) unix.Errno {
	_, file, err := request.descriptor()
	if err != nil {
		return unix.EBADF
	}
	defer unix.Close(file)
	mode, offset, length := uint32(request.arguments[1]), int64(request.arguments[2]), int64(request.arguments[3])
	var stat unix.Stat_t
	var filesystem unix.Statfs_t
	// The server of a container's FUSE mount passes the call on, and that one must not wait for this one.
	if unix.Fstatfs(file, &filesystem) != nil || filesystem.Type != unix.FUSE_SUPER_MAGIC {
		s.reserving.Lock()
		defer s.reserving.Unlock()
	}
	if unix.Fstat(file, &stat) == nil && filesystem.Type != unix.TMPFS_MAGIC && offset >= 0 && offset+length > offset {
		if needed := min(length, max(stat.Size, offset+length)-512*stat.Blocks); needed > 0 {
			path, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", file))
			if errno := s.CheckRoom(path, needed); errno != 0 {
				return errno
			}
		}
	}
	// Such a mount knows only the container's users.
	errno := unix.EBADF
	request.asCaller(func() {
		for errno = unix.EINTR; errno == unix.EINTR; {
			errno, _ = errors.AsType[unix.Errno](unix.Fallocate(file, mode, offset, length))
		}
	})
	return errno
}

// proceed lets the kernel do the call.
func (s *supervision) proceed(request *notification) {
	s.respond(response{id: request.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE})
}

func (s *supervision) finish(request *notification, value int64, errno unix.Errno) {
	s.respond(response{id: request.id, value: value, errno: -int32(errno)})
}

// finishWith puts a result into the caller's memory. If that fails, the kernel gives its own answer.
func (s *supervision) finishWith(request *notification, address uint64, result []byte, value int64) {
	// A caller that a signal has taken away may be using that memory for something else.
	if ioctl(s.listener, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&request.id)) != nil {
		s.proceed(request)
		return
	}
	local, remote := []unix.Iovec{{Base: &result[0], Len: uint64(len(result))}}, []unix.RemoteIovec{{Base: uintptr(address), Len: len(result)}}
	if written, _ := unix.ProcessVMWritev(int(request.pid), local, remote, 0); written == len(result) {
		s.finish(request, value, 0)
	} else {
		s.proceed(request)
	}
}

func (s *supervision) respond(answer response) {
	// A signal to the guest must not leave the caller waiting for ever.
	for ioctl(s.listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&answer)) == unix.EINTR { //nolint:errorlint,revive // ioctl returns a bare Errno.
	}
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

// asCaller runs work with the caller's rights over files, unless the caller is gone.
func (n *notification) asCaller(work func()) {
	if caller := new(unix.Stat_t); unix.Stat(fmt.Sprint("/proc/", n.pid), caller) == nil {
		asUser(int(caller.Uid), int(caller.Gid), work)
	}
}

// descriptor copies the one that is the call's first argument.
func (n *notification) descriptor() (pid, copied int, err error) {
	pid = int(n.pid)
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		pid = processOf(pid)
		if process, err = unix.PidfdOpen(pid, 0); err != nil {
			return 0, -1, err
		}
	}
	defer unix.Close(process)
	copied, err = unix.PidfdGetfd(process, int(int32(n.arguments[0])), 0)
	return pid, copied, err
}

func processOf(thread int) int {
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(thread) + "/status")
	_, rest, _ := strings.Cut(string(status), "\nTgid:\t")
	line, _, _ := strings.Cut(rest, "\n")
	pid, _ := strconv.Atoi(line)
	return pid
}
