package jail

import (
	"net/netip"
	"syscall"
)

// Connector makes the connections that a jail's own network cannot. Seccomp reports each connect
// call of a command to it.
//
// Nothing here is a security check: a call that goes unreported meets a network with only a loopback.
type Connector interface {
	// Intercepts is asked about every address, and must be quick.
	Intercepts(to netip.AddrPort) bool
	// Connect gets a copy of an unconnected TCP socket of process pid, and returns the call's result.
	Connect(pid, socket int, to netip.AddrPort) syscall.Errno
}
