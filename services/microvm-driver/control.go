//go:build linux && amd64

package microvm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/hashicorp/yamux"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/internal/wire/vmwire"
	"godel.dev/godel/pkg/api"
)

// callTimeout is enough for an emulated VM to boot on a crowded host.
const callTimeout = 2 * time.Minute

var errNotRunning = api.Errorf(api.CodeUnavailable, "the VM is not running")

func (in *instance) isLinked() bool {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	return in.session != nil && !in.session.IsClosed()
}

// hangUp closes both channels.
func (in *instance) hangUp() {
	in.mutex.Lock()
	session, guestConn := in.session, in.guestConn
	in.session, in.guestConn = nil, nil
	in.mutex.Unlock()
	if session != nil {
		_ = session.Close()
	}
	if guestConn != nil {
		_ = guestConn.Close()
	}
}

// link returns the connection to the init, which also serves the VM's shares.
func (d *microvm) link(ctx context.Context, in *instance) (*yamux.Session, error) {
	select {
	case in.dialing <- struct{}{}:
		defer func() { <-in.dialing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	in.mutex.Lock()
	session := in.session
	in.mutex.Unlock()
	switch {
	case session != nil && !session.IsClosed():
		return session, nil
	case d.monitor == nil:
		return nil, errNotRunning
	}
	conn, err := d.monitor.Dial(ctx, in.machine(), vmwire.InitChannel)
	if err != nil {
		return nil, err
	}
	if session, err = yamux.Client(conn, guestwire.SessionConfig()); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	go d.serveShares(in, session)
	in.mutex.Lock()
	defer in.mutex.Unlock()
	in.session = session
	return session, nil
}

func (d *microvm) call(ctx context.Context, in *instance, request vmwire.Request) (vmwire.Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, stream, err := d.open(ctx, in, request)
	if err != nil {
		return reply, err
	}
	_ = stream.Close()
	return reply, nil
}

// open makes a call whose stream goes on after the reply, until it is closed or ctx ends.
func (d *microvm) open(ctx context.Context, in *instance, request vmwire.Request) (reply vmwire.Reply, _ net.Conn, err error) {
	session, err := d.link(ctx, in)
	if err != nil {
		return reply, nil, err
	}
	opened := make(chan *yamux.Stream, 1)
	answered := make(chan error, 1)
	var answer vmwire.Reply
	// yamux has no way to break off opening a stream to a VM that is stuck.
	exchange := func() error {
		stream, err := session.OpenStream()
		opened <- stream
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, func() { _ = stream.SetDeadline(time.Now()); _ = stream.Close() })
		request.Now = time.Now().UnixNano()
		if err := frame.NewWriter(stream).WriteJSON(frame.Header, request); err != nil {
			return err
		}
		return guestwire.ReadSmall(stream, &answer)
	}
	go func() { answered <- exchange() }()
	select {
	case <-time.After(callTimeout):
		return reply, nil, fmt.Errorf("the VM did not answer %q in %s", request.Operation, callTimeout)
	case <-ctx.Done():
		return reply, nil, fmt.Errorf("the VM did not answer %q: %w", request.Operation, ctx.Err())
	case err = <-answered:
	}
	stream := <-opened
	switch {
	case err != nil:
		err = api.Errorf(api.CodeUnavailable, "the VM did not answer %q: %v", request.Operation, err)
	case answer.Version != vmwire.Version:
		err = api.Errorf(api.CodeUnsupported, "the VM speaks protocol %d and this driver %d", answer.Version, vmwire.Version)
	case answer.Error != "":
		err = errors.New(answer.Error)
	default:
		return answer, stream, nil
	}
	if stream != nil {
		_ = stream.Close()
	}
	return reply, nil, err
}

func (d *microvm) Dial(ctx context.Context, name string) (net.Conn, error) {
	in, err := d.find(name)
	if err != nil {
		return nil, err
	}
	if d.monitor == nil {
		return nil, errNotRunning
	}
	if in.mayBeStopped.Load() {
		// The earlier run may have ended in the middle of a snapshot.
		if err := d.monitor.Pause(ctx, in.machine(), false); err != nil {
			return nil, err
		}
		in.mayBeStopped.Store(false)
	}
	if _, err := d.link(ctx, in); err != nil {
		return nil, err
	}
	in.mutex.Lock()
	earlier := in.guestConn
	in.mutex.Unlock()
	if earlier != nil {
		_ = earlier.Close()
	}
	conn, err := d.monitor.Dial(ctx, in.machine(), vmwire.GuestChannel)
	if err != nil {
		return nil, err
	}
	in.mutex.Lock()
	in.guestConn = conn
	in.mutex.Unlock()
	if err := vmwire.OfferKey(conn, in.copyState().Key); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	// Package guestwire would try to pass descriptors over a Unix socket.
	return struct{ net.Conn }{conn}, nil
}

// Pause freezes the commands inside the VM, whose guest goes on answering.
func (d *microvm) Pause(ctx context.Context, name string, paused bool) error {
	in, err := d.find(name)
	if err != nil || !in.copyState().Process.Alive() {
		return err
	}
	_, err = d.call(ctx, in, vmwire.Request{Operation: map[bool]vmwire.Operation{true: vmwire.OpFreeze, false: vmwire.OpThaw}[paused]})
	return err
}
