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

// Room has nothing to bound where nothing is served.
type Room struct{}

// NewRoom returns a room that stays unused.
func NewRoom(string, int64) *Room { return &Room{} }

// Resize does nothing.
func (*Room) Resize(int64) {}

// Hits is always zero.
func (*Room) Hits() int { return 0 }

// Client cannot mount here.
type Client struct{}

// NewClient returns a client that never dials.
func NewClient(func() (net.Conn, error)) *Client { return &Client{} }

// Mount needs Linux.
func (*Client) Mount(Mount) error { return errNeedsLinux }
