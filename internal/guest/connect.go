package guest

import (
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/base/relay"
	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/pkg/api"
)

// A connect waits this long to learn whether the host answers. After that it succeeds, and a
// failure arrives as a reset. The program's thread is held meanwhile, and with it any event loop.
const (
	nonBlockingTimeout = 5 * time.Millisecond
	blockingTimeout    = 2 * time.Second
)

// Intercepts reports whether a program's TCP connection to an address is one for Connect.
func (n *Network) Intercepts(to netip.AddrPort) bool {
	driver, egress, _ := n.current()
	address := to.Addr().Unmap()
	if driver == nil || address.IsUnspecified() || to.Port() == 0 {
		return false
	}
	return !address.IsLoopback() || (egress.HostLoopback && isFree(netip.AddrPortFrom(address, to.Port())))
}

func isFree(address netip.AddrPort) bool {
	family := unix.AF_INET6
	if address.Addr().Is4() {
		family = unix.AF_INET
	}
	probe, err := probeSocket(family)
	if err != nil {
		return false
	}
	defer unix.Close(probe)
	return unix.SetsockoptInt(probe, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) == nil && unix.Bind(probe, socketAddress(address)) == nil
}

func socketAddress(address netip.AddrPort) unix.Sockaddr {
	if address.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}
	}
	return &unix.SockaddrInet6{Addr: address.Addr().As16(), Port: int(address.Port())}
}

// Connect does the connect call of process pid, and returns its result. socket is a copy of the
// program's own, which ends up connected to the driver by way of the loopback.
func (n *Network) Connect(pid, socket int, to netip.AddrPort) syscall.Errno {
	refuse := func(err error) syscall.Errno {
		errno := errnoOf(err)
		if errno != syscall.ECONNREFUSED {
			n.notifier.notify(func() int { return pid }, err.Error())
		}
		return errno
	}
	asked, err := n.ask(guestwire.Outbound{Kind: guestwire.OutboundConnect, Host: n.names.host(to.Addr().Unmap()), Port: to.Port()})
	if err != nil {
		return refuse(err)
	}
	var failure error
	decided := make(chan struct{})
	go func() {
		failure = asked.answer()
		close(decided)
	}()
	timeout := blockingTimeout
	if flags, _ := unix.FcntlInt(uintptr(socket), unix.F_GETFL, 0); flags&unix.O_NONBLOCK != 0 && !to.Addr().IsLoopback() {
		timeout = nonBlockingTimeout
	}
	select {
	case <-decided:
		if failure != nil {
			return refuse(failure)
		}
	case <-time.After(timeout):
	}

	client, errno := n.interceptListeners.connect(socket, to.Addr())
	go func() {
		switch <-decided; {
		case client == nil:
			_ = asked.stream.Close()
		case failure != nil:
			n.notifier.notify(func() int { return pid }, failure.Error())
			relay.Reset(client)
		default:
			n.handOver(asked, client)
		}
	}()
	return errno
}

func errnoOf(err error) syscall.Errno {
	switch api.AsError(err).Code {
	case api.CodeForbidden:
		return syscall.EACCES
	case api.CodeUnavailable:
		return syscall.ECONNREFUSED
	case api.CodeExhausted:
		return syscall.ENOBUFS
	case api.CodeTimeout:
		return syscall.ETIMEDOUT
	}
	return syscall.EHOSTUNREACH
}

// interceptListeners has the listeners to which programs' sockets are really connected, one at a time.
type interceptListeners struct {
	lock      sync.Mutex
	listeners map[netip.Addr]*net.TCPListener
}

// connect returns the other end of socket, and what the program's call is to return.
func (l *interceptListeners) connect(socket int, wanted netip.Addr) (*net.TCPConn, syscall.Errno) {
	address := loopback4
	if !wanted.Unmap().Is4() {
		address = netip.IPv6Loopback()
	}
	l.lock.Lock()
	defer l.lock.Unlock()
	listener := l.listeners[address]
	if listener == nil {
		var err error
		if listener, err = listenTCP(netip.AddrPortFrom(address, 0)); err != nil {
			return nil, syscall.ENETUNREACH
		}
		if l.listeners == nil {
			l.listeners = map[netip.Addr]*net.TCPListener{}
		}
		l.listeners[address] = listener
	}
	if wanted.Is4In6() {
		address = netip.AddrFrom16(address.As16())
	}
	errno, _ := errors.AsType[syscall.Errno](unix.Connect(socket, socketAddress(netip.AddrPortFrom(address, portOf(listener.Addr())))))
	if errno == syscall.EINTR {
		// The signal was the guest's, and the handshake goes on.
		errno = 0
	}
	if errno != 0 && errno != syscall.EINPROGRESS {
		return nil, errno
	}
	_ = listener.SetDeadline(time.Now().Add(blockingTimeout))
	for {
		client, err := listener.AcceptTCP()
		if err != nil {
			return nil, syscall.ETIMEDOUT
		}
		if portOf(client.RemoteAddr()) == localPort(socket) {
			return client, errno
		}
		_ = client.Close()
	}
}

// localPort is 0 for anything but an internet socket.
func localPort(socket int) uint16 {
	address, _ := unix.Getsockname(socket)
	switch address := address.(type) {
	case *unix.SockaddrInet4:
		return uint16(address.Port)
	case *unix.SockaddrInet6:
		return uint16(address.Port)
	}
	return 0
}

// probeSocket makes a socket that no command inherits.
func probeSocket(family int) (int, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	socket, err := unix.Socket(family, unix.SOCK_STREAM, 0)
	if err != nil {
		return socket, err
	}
	unix.CloseOnExec(socket)
	return socket, nil
}
