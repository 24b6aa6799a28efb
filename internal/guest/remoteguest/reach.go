package remoteguest

import (
	"errors"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// reach returns 0 if a connection fails or gets no answer. It asks the kernel, since a deadline of
// Go's can pass while the process waits for a CPU, and that must not pass for a closed network.
func reach(address string, timeout time.Duration) (time.Duration, error) {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return 0, err
	}
	family, target := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())})
	if to.Addr().Is4() {
		family, target = unix.AF_INET, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
	}
	syscall.ForkLock.RLock()
	socket, err := unix.Socket(family, unix.SOCK_STREAM, 0)
	if err == nil {
		unix.CloseOnExec(socket)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return 0, os.NewSyscallError("socket", err)
	}
	defer unix.Close(socket)
	if err := unix.SetNonblock(socket, true); err != nil {
		return 0, err
	}
	began := time.Now()
	for waiting := errors.Is(unix.Connect(socket, target), unix.EINPROGRESS); waiting; {
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(socket), Events: unix.POLLOUT}}, int(timeout.Milliseconds()))
		waiting = errors.Is(err, unix.EINTR)
	}
	if peer, _ := unix.Getpeername(socket); peer == nil {
		return 0, nil
	}
	return time.Since(began) + 1, nil
}
