package jail

import (
	"net/netip"
	"syscall"
)

// Supervisor is the part of a guest that helps with the calls that seccomp reports.
//
// It makes the connections that a jail's own network cannot. That is no security check: a call that
// goes unreported meets a network with only a loopback.
type Supervisor interface {
	// Intercepts is asked about every address, and must be quick.
	Intercepts(to netip.AddrPort) bool
	// Connect gets a copy of an unconnected TCP socket of process pid, and returns the call's result.
	Connect(pid, socket int, to netip.AddrPort) syscall.Errno
	// CheckRoom says whether the file at a path may take that many more bytes of the disk.
	CheckRoom(path string, bytes int64) syscall.Errno
	// Explain prints a line for the user of process pid.
	Explain(pid int, message string)
}
