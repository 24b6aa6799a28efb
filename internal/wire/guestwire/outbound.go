package guestwire

// Where a confined guest serves the sandbox's programs.
const (
	// ProxyAddress lies above the ports that Linux hands out by itself.
	ProxyAddress = "127.0.0.1:61080"
	// SystemSocket closes each connection once the system folders can be written, or says why they cannot.
	SystemSocket = "@godel/system"
	// PrivateDir is on a tmpfs, which no snapshot of files sees.
	PrivateDir = "/dev/shm/godel"
)

// Outbound opens a stream from the guest to its driver, in a frame.Header.
//
// The driver answers without waiting for the network: frame.Error, or an empty frame.Header to say
// that it is trying. Then comes frame.End or frame.Error. After frame.End, if the stream is for a
// connection, the guest hands over the program's.
type Outbound struct {
	Kind OutboundKind `json:"kind"`
	Host string       `json:"host,omitempty"`
	// Port is the program's own for OutboundProxy, and what OpTell finds the program by.
	Port uint16 `json:"port,omitempty"`
	// Path and Bytes are for OutboundRoom.
	Path  string `json:"path,omitempty"`
	Bytes int64  `json:"bytes,omitempty"`
}

// OutboundKind says what a program wants.
type OutboundKind string

// The kinds.
const (
	// OutboundProxy is a program that speaks to an HTTP proxy.
	OutboundProxy OutboundKind = "proxy"
	// OutboundConnect is a program that connects straight to Host and Port.
	OutboundConnect OutboundKind = "connect"
	// OutboundLookup asks whether Host exists.
	OutboundLookup OutboundKind = "lookup"
	// OutboundSystem has the system folders made writable, before anything runs as another user.
	OutboundSystem OutboundKind = "system"
	// OutboundRoom asks whether the file at Path may take that many Bytes more.
	OutboundRoom OutboundKind = "room"
)

// Egress says that a connection's driver serves Outbound streams.
type Egress struct {
	// HostLoopback has the guest pass on connections to loopback ports on which nothing listens.
	HostLoopback bool `json:"host_loopback,omitempty"`
}
