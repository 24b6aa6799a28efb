// Package guestclient is a driver's connection to the guest in a sandbox.
//
// Calls are independent and may run at once. Output arrives in order, and a caller that does not
// read it holds up its own command and nothing else. Every call returns when its context ends,
// even if the guest is frozen, though a guest that thaws may still carry it out. The guest is not
// trusted: all that it sends is bounded, and nonsense is an error.
//
// A call that takes an io.Reader does not wait for a Read that is blocked. That one Read may
// outlive the call, and its bytes are discarded.
package guestclient

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	"godel.dev/godel/internal/wire/guestwire"
)

// Client is one connection to a guest.
type Client struct {
	// Machine, if set before the guest is offered an Egress, serves its other requests.
	Machine Machine

	session   *guestwire.Session
	egress    atomic.Pointer[Egress]
	accepting sync.Once
	// view is set for a viewer's calls.
	view *guestwire.View
}

// Viewing returns the same connection for a viewer, whose reading of files and output stays within view.
func (c *Client) Viewing(view guestwire.View) *Client {
	return &Client{session: c.session, view: &view}
}

// New proves key to the guest at the other end of conn. It closes conn on failure.
func New(ctx context.Context, conn net.Conn, key []byte) (*Client, error) {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	session, err := guestwire.Dial(conn, key)
	if !stop() {
		if err == nil {
			_ = session.Close()
		}
		return nil, ctx.Err()
	}
	if err != nil {
		return nil, err
	}
	return &Client{session: session}, nil
}

// Close ends the connection and its calls. The guest and its commands go on.
func (c *Client) Close() error { return c.session.Close() }

// Done is closed when the connection is lost or closed.
func (c *Client) Done() <-chan struct{} { return c.session.CloseChan() }

// Identity is what makes a guest one sandbox's.
type Identity struct {
	SandboxID string
	// Env is the environment that every command starts from.
	Env map[string]string
	// MaxFileSize, if positive, is the hard limit on each file that commands or the guest write.
	MaxFileSize int64
	// Egress, if set, does what ServeEgress does, without a call of its own.
	Egress Egress
	// Inherit takes over a guest that was cloned with its memory. Its commands run on, unnamed.
	Inherit bool
}

// Claim binds the guest to a sandbox, which must happen before any command. A repeat for the same
// sandbox changes nothing, and one for another is api.CodeConflict.
func (c *Client) Claim(ctx context.Context, identity Identity) error {
	return c.do(ctx, guestwire.Request{
		Operation:    guestwire.OpClaim,
		ID:           identity.SandboxID,
		Env:          rawValues(identity.Env),
		MaxFileSize:  identity.MaxFileSize,
		Inherit:      identity.Inherit,
		Egress:       c.offer(identity.Egress),
		TakesSockets: c.session.TakesSockets(),
	})
}

func rawValues(env map[string]string) map[string][]byte {
	raw := make(map[string][]byte, len(env))
	for name, value := range env {
		raw[name] = []byte(value)
	}
	return raw
}

func rawList(list []string) [][]byte {
	raw := make([][]byte, len(list))
	for index, item := range list {
		raw[index] = []byte(item)
	}
	return raw
}
