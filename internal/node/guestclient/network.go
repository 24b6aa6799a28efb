package guestclient

import (
	"bytes"
	"context"
	"net"
	"path"
	"time"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/pkg/api"
)

const (
	// maxOutbound bounds the streams that a guest has open. It lies above an Egress's own limit, which
	// explains itself. Further streams wait.
	maxOutbound = 640
	// notifyTimeout keeps a slow guest from holding up a refusal.
	notifyTimeout = 2 * time.Second
)

// Egress serves the network of a sandbox's programs. Its methods return when they are done with
// the connection, and the program's user is shown their errors.
type Egress interface {
	// ServeProxy serves a client of the HTTP proxy. tell prints a line on that program's stderr.
	ServeProxy(client net.Conn, tell func(message string))
	// Connect calls permitted before it waits for the network, and accept once it has reached the host.
	Connect(host string, port uint16, permitted func(), accept func() (net.Conn, error)) error
	// Lookup returns nil if the name may be reached and exists.
	Lookup(name string) error
	// ReachesHostLoopback reports whether Connect may allow a loopback address.
	ReachesHostLoopback() bool
}

// ServeEgress makes this connection the one that carries the sandbox's network. Call it again on
// each new connection, and when ReachesHostLoopback has changed. Between connections, programs
// wait for a few seconds.
func (c *Client) ServeEgress(ctx context.Context, egress Egress) error {
	return c.do(ctx, guestwire.Request{Operation: guestwire.OpEgress, Egress: c.offer(egress), TakesSockets: c.session.TakesSockets()})
}

func (c *Client) offer(egress Egress) *guestwire.Egress {
	if egress == nil {
		return nil
	}
	c.egress.Store(&egress)
	c.accepting.Do(func() { go c.acceptOutbound() })
	return &guestwire.Egress{HostLoopback: egress.ReachesHostLoopback()}
}

func (c *Client) acceptOutbound() {
	slots := make(chan struct{}, maxOutbound)
	for {
		select {
		case slots <- struct{}{}:
		case <-c.Done():
			return
		}
		stream, err := c.session.AcceptStream()
		if err != nil {
			return
		}
		go func() {
			c.serveOutbound(stream)
			<-slots
		}()
	}
}

func (c *Client) serveOutbound(stream net.Conn) {
	replies := frame.NewWriter(stream)
	var client net.Conn
	trying := func() { _ = replies.Write(frame.Header, nil) }
	accept := func() (_ net.Conn, err error) {
		if err = replies.Write(frame.End, nil); err == nil {
			client, err = c.session.Take(stream)
		}
		return client, err
	}

	var request guestwire.Outbound
	err := guestwire.ReadSmall(stream, &request)
	switch egress := *c.egress.Load(); {
	case err != nil:
	case request.Kind == guestwire.OutboundProxy:
		trying()
		if _, err = accept(); err == nil {
			egress.ServeProxy(client, func(message string) { c.notify(request.Port, message) })
		}
	case request.Kind == guestwire.OutboundConnect:
		err = egress.Connect(request.Host, request.Port, trying, accept)
	default:
		trying()
		if err = c.answer(request, egress); err == nil {
			_ = replies.Write(frame.End, nil)
		}
	}

	if client != nil {
		_ = client.Close()
	} else if err != nil {
		_ = replies.WriteJSON(frame.Error, api.AsError(err))
	}
	if pipe, isPipe := client.(*guestwire.Pipe); isPipe {
		<-pipe.Done()
	} else {
		guestwire.Finish(stream)
	}
}

// Machine does for a guest what needs its driver. The guest calls it on behalf of commands.
type Machine interface {
	OpenSystem() error
	CheckRoom(path string, bytes int64) error
}

func (c *Client) answer(request guestwire.Outbound, egress Egress) error {
	switch {
	case request.Kind == guestwire.OutboundLookup:
		return egress.Lookup(request.Host)
	case request.Kind == guestwire.OutboundSystem && c.Machine != nil:
		return c.Machine.OpenSystem()
	case request.Kind == guestwire.OutboundRoom && c.Machine != nil:
		return c.Machine.CheckRoom(request.Path, request.Bytes)
	}
	return api.Errorf(api.CodeUnsupported, "this driver cannot serve %q", request.Kind)
}

func (c *Client) notify(port uint16, message string) {
	ctx, cancel := context.WithTimeout(context.Background(), notifyTimeout)
	defer cancel()
	_ = c.do(ctx, guestwire.Request{Operation: guestwire.OpTell, Port: port, Message: message})
}

// DialPort connects to a port on the sandbox's loopback. ctx governs only the attempt. The
// connection has a CloseWrite method. If nothing listens, the error is api.CodeUnavailable.
func (c *Client) DialPort(ctx context.Context, port uint16) (net.Conn, error) {
	type outcome struct {
		conn net.Conn
		err  error
	}
	finished := make(chan outcome)
	go func() {
		conn, err := c.dialPort(port)
		select {
		case finished <- outcome{conn, err}:
		case <-ctx.Done():
			if err == nil {
				_ = conn.Close()
			}
		}
	}()
	select {
	case result := <-finished:
		return result.conn, result.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *Client) dialPort(port uint16) (conn net.Conn, err error) {
	stream, err := c.session.OpenStream()
	if err != nil {
		return nil, lost(err)
	}
	request := guestwire.Request{Operation: guestwire.OpDial, Port: port, TakesSockets: c.session.TakesSockets()}
	// The read fails if the write did.
	_ = frame.NewWriter(stream).WriteJSON(frame.Header, request)
	kind, payload, err := guestwire.ReadFrame(stream, maxStatusSize)
	if err == nil && kind == frame.End {
		if conn, err = c.session.Take(stream); err == nil {
			return conn, nil
		}
	}
	_ = stream.Close()
	if err != nil {
		return nil, lost(err)
	}
	return nil, decodeError(payload)
}

// WritePrivate makes or replaces a file below guestwire.PrivateDir, where no snapshot of files sees
// it, and returns its path in the sandbox. An unconfined guest refuses.
func (c *Client) WritePrivate(ctx context.Context, name string, content []byte) (string, error) {
	request := guestwire.Request{Operation: guestwire.OpWritePrivate, Path: []byte(name)}
	return path.Join(guestwire.PrivateDir, name), c.upload(ctx, request, bytes.NewReader(content))
}
