package sharefs

import (
	"errors"
	"net"
)

var errNeedsLinux = errors.New("sharing folders with a microVM needs Linux")

// Serve needs Linux.
func Serve(conn net.Conn, _ []Share) error {
	_ = conn.Close()
	return errNeedsLinux
}

// Quota has nothing to bound where nothing is served.
type Quota struct{}

// NewQuota returns a quota that stays unused.
func NewQuota(string, int64) *Quota { return &Quota{} }

// Resize does nothing.
func (*Quota) Resize(int64) {}

// Hits is always zero.
func (*Quota) Hits() int { return 0 }

// Client cannot mount here.
type Client struct{}

// NewClient returns a client that never dials.
func NewClient(func() (net.Conn, error)) *Client { return &Client{} }

// Mount needs Linux.
func (*Client) Mount(Mount) error { return errNeedsLinux }
