package client

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync"

	"godel.dev/godel/internal/base/relay"
	"godel.dev/godel/internal/wire/httpupgrade"
	"godel.dev/godel/pkg/api"
)

// ChangeRules changes a live sandbox's own network rules, and returns once they hold.
func (c *Client) ChangeRules(ctx context.Context, id string, request api.ChangeRules) (api.Sandbox, error) {
	return change[api.Sandbox](ctx, c, call{method: http.MethodPost, path: sandboxPath(id, "allow"), json: request})
}

// DialPort connects to a port on a sandbox's loopback. ctx governs only the attempt. The connection
// has a CloseWrite method.
func (c *Client) DialPort(ctx context.Context, id string, port uint16) (net.Conn, error) {
	return httpupgrade.Dial(ctx, func(ctx context.Context, header http.Header) (*http.Response, error) {
		return c.send(ctx, call{method: http.MethodPost, path: sandboxPath(id, "ports", strconv.Itoa(int(port))), header: header})
	})
}

// Forwarding is a local address whose connections go to a sandbox's port.
type Forwarding struct {
	// Listen is the local address. With port 0 a free one is chosen.
	Listen string
	Port   uint16
	// Listening gets the address in use, and Failed each connection that could not be passed on.
	Listening func(address string)
	Failed    func(error)
}

// Forward serves until ctx or the sandbox ends.
func (c *Client) Forward(ctx context.Context, id string, forwarding Forwarding) error {
	id, err := c.Resolve(ctx, id)
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", forwarding.Listen)
	if err != nil {
		return err
	}
	var serving sync.WaitGroup
	defer serving.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	serving.Go(func() {
		_, err := c.Wait(ctx, id)
		if err == nil {
			err = api.Errorf(api.CodeNotRunning, "sandbox %s has ended", id)
		}
		cancel(err)
	})
	for forwarding.Listening(listener.Addr().String()); ; {
		near, err := listener.Accept()
		if err != nil {
			cancel(err)
			return context.Cause(ctx)
		}
		serving.Go(func() {
			defer context.AfterFunc(ctx, func() { relay.Reset(near) })()
			far, err := c.DialPort(ctx, id, forwarding.Port)
			if err != nil {
				relay.Reset(near)
				forwarding.Failed(err)
				return
			}
			defer context.AfterFunc(ctx, func() { _ = far.Close() })()
			relay.Join(near, far)
		})
	}
}

// Preview makes a link to a sandbox's port. A ttl of 0 is api.DefaultPreviewTTL.
func (c *Client) Preview(ctx context.Context, id string, port uint16, ttl api.Duration) (api.Preview, error) {
	query := url.Values{}
	if ttl != 0 {
		query.Set("ttl", ttl.String())
	}
	return fetch[api.Preview](ctx, c, call{method: http.MethodPost, path: sandboxPath(id, "ports", strconv.Itoa(int(port)), "preview"), query: query})
}
