package jail

import (
	"encoding/binary"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// connector is set before the first command starts.
var connector Connector

// InterceptConnects gives the commands' connections to c. A guest calls it after Enter and before
// its Hooks, while it can still change its network.
func InterceptConnects(c Connector) {
	connector = c
	// The guest's name server needs port 53, and no port is privileged where there is one user. For an
	// image's root the setting is closed, and a capability does instead.
	if setting, err := unix.Open("/proc/sys/net/ipv4/ip_unprivileged_port_start", unix.O_WRONLY|unix.O_CLOEXEC, 0); err == nil {
		_, _ = unix.Write(setting, []byte("0"))
		_ = unix.Close(setting)
	}
}

// reportingConnects extends a filter that is installed with a listener.
func reportingConnects(filter program) program {
	if connector == nil {
		return filter
	}
	return slices.Concat(load(callOffset), when(unix.BPF_JEQ, unix.SYS_CONNECT, returns(unix.SECCOMP_RET_USER_NOTIF)), filter)
}

// answerConnect returns at once.
func answerConnect(listener int, request *notification) {
	id := request.id
	if to, isInternet := destination(request); isInternet && connector.Intercepts(to) {
		if pid, socket, found := unconnectedTCP(int(request.pid), int(int32(request.arguments[0])), to); found {
			go func() {
				errno := connector.Connect(pid, socket, to)
				_ = unix.Close(socket)
				respond(listener, response{id: id, errno: -int32(errno)})
			}()
			return
		}
	}
	respond(listener, response{id: id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE})
}

func respond(listener int, answer response) {
	// A signal to the guest must not leave the caller waiting for ever.
	for ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&answer)) == unix.EINTR { //nolint:errorlint,revive // ioctl returns a bare Errno.
	}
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

// unconnectedTCP copies a thread's descriptor, if that is a socket that could connect to the address.
func unconnectedTCP(thread, number int, to netip.AddrPort) (pid, socket int, found bool) {
	pid = thread
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		pid = processOf(thread)
		if process, err = unix.PidfdOpen(pid, 0); err != nil {
			return 0, 0, false
		}
	}
	defer unix.Close(process)
	if socket, err = unix.PidfdGetfd(process, number, 0); err != nil {
		return 0, 0, false
	}
	protocol, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_PROTOCOL)
	family, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_DOMAIN)
	_, notConnected := unix.Getpeername(socket)
	if (protocol != unix.IPPROTO_TCP && protocol != unix.IPPROTO_MPTCP) || (family == unix.AF_INET) != to.Addr().Is4() || notConnected == nil {
		_ = unix.Close(socket)
		return 0, 0, false
	}
	return pid, socket, true
}

func processOf(thread int) int {
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(thread) + "/status")
	_, rest, _ := strings.Cut(string(status), "\nTgid:\t")
	line, _, _ := strings.Cut(rest, "\n")
	pid, _ := strconv.Atoi(line)
	return pid
}
