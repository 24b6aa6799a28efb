package jail

import (
	"encoding/binary"
	"net"
	"net/netip"
	"sync"

	"golang.org/x/sys/unix"
)

// answerConnect returns at once.
func (s *supervision) answerConnect(request *notification) {
	if to, isInternet := destination(request); isInternet && s.Intercepts(to) && (!s.boot.ownKernel() || !hasRoute(to)) {
		if pid, socket, found := s.unconnectedTCP(request, to); found {
			go func() {
				errno := s.Connect(pid, socket, to)
				_ = unix.Close(socket)
				s.finish(request, 0, errno)
			}()
			return
		}
	}
	s.proceed(request)
}

// hasRoute finds the networks that a VM's root has made, such as Docker's bridge.
func hasRoute(to netip.AddrPort) bool {
	if to.Addr().Unmap().IsLoopback() {
		return false
	}
	// Connecting a UDP socket sends nothing.
	probe, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(to))
	return err == nil && probe.Close() == nil
}

func destination(request *notification) (to netip.AddrPort, isInternet bool) {
	var raw [unix.SizeofSockaddrInet6]byte
	size := min(int(uint32(request.arguments[2])), len(raw))
	local := []unix.Iovec{{Base: &raw[0], Len: uint64(size)}}
	size, _ = unix.ProcessVMReadv(int(request.pid), local, []unix.RemoteIovec{{Base: uintptr(request.arguments[1]), Len: size}}, 0)
	family, port := binary.NativeEndian.Uint16(raw[:]), binary.BigEndian.Uint16(raw[2:])
	switch {
	case family == unix.AF_INET && size >= unix.SizeofSockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(raw[4:8])), port), true
	case family == unix.AF_INET6 && size >= 24:
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(raw[8:24])), port), true
	}
	return to, false
}

// unconnectedTCP copies the caller's descriptor, if that is a socket that could connect to the address. One in
// a network that a command has made is none of the jail's business.
func (s *supervision) unconnectedTCP(request *notification, to netip.AddrPort) (pid, socket int, found bool) {
	pid, socket, err := request.descriptor()
	if err != nil {
		return 0, 0, false
	}
	protocol, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_PROTOCOL)
	family, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_DOMAIN)
	_, notConnected := unix.Getpeername(socket)
	if (protocol != unix.IPPROTO_TCP && protocol != unix.IPPROTO_MPTCP) || (family == unix.AF_INET) != to.Addr().Is4() || notConnected == nil ||
		networkOf(socket) != ownNetwork() {
		_ = unix.Close(socket)
		return 0, 0, false
	}
	return pid, socket, true
}

// networkOf is 0 before Linux 5.14.
func networkOf(socket int) uint64 {
	cookie, _ := unix.GetsockoptUint64(socket, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	return cookie
}

var ownNetwork = sync.OnceValue(func() uint64 {
	socket, _ := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	defer unix.Close(socket)
	return networkOf(socket)
})
