package remote

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/guest/remoteguest"
	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/pkg/api"
)

const greetingTimeout = 15 * time.Second

// unreachable makes an outage of an error that has no code.
func unreachable(err error) error {
	if _, described := errors.AsType[*api.Error](err); err == nil || described {
		return err
	}
	if errors.Is(err, remoteguest.ErrNotRunning) {
		return fmt.Errorf("%w: %w", api.Errorf(api.CodeUnavailable, "the guest does not answer"), err)
	}
	// The cause may be io.EOF, which must not pass for a clean end.
	return api.Errorf(api.CodeUnavailable, "the guest does not answer: %v", err)
}

func (g *Guest) greet(ctx context.Context, purpose remoteguest.Purpose) (net.Conn, error) {
	dialed, err := g.dial(ctx)
	if err != nil {
		return nil, err
	}
	conn := trackedConn{dialed, g}
	g.mutex.Lock()
	g.conns[dialed] = true
	g.mutex.Unlock()
	bounded, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	stop := context.AfterFunc(bounded, func() { _ = conn.Close() })
	if err = remoteguest.Greet(conn, g.key, purpose); !stop() {
		err = bounded.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

type trackedConn struct {
	net.Conn
	guest *Guest
}

func (c trackedConn) Close() error {
	c.guest.mutex.Lock()
	delete(c.guest.conns, c.Conn)
	c.guest.mutex.Unlock()
	return c.Conn.Close()
}

func (g *Guest) session(ctx context.Context, purpose remoteguest.Purpose) (*guestwire.Session, error) {
	select {
	case g.connecting <- struct{}{}:
		defer func() { <-g.connecting }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	g.mutex.Lock()
	session := g.control
	g.mutex.Unlock()
	if session != nil && !session.IsClosed() {
		return session, nil
	}
	conn, err := g.greet(ctx, purpose)
	if err != nil {
		return nil, err
	}
	if session, err = guestwire.Dial(conn, g.key); err != nil {
		return nil, err
	}
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.control = session
	return session, nil
}

func (g *Guest) call(ctx context.Context, request remoteguest.Request) (remoteguest.Reply, error) {
	return g.transfer(ctx, request, nil, io.Discard)
}

// transfer is a call with an upload, which may be nil, and a download. It returns when ctx ends, even
// if the guest is frozen.
func (g *Guest) transfer(ctx context.Context, request remoteguest.Request, upload func(io.Writer) error, download io.Writer) (remoteguest.Reply, error) {
	session, err := g.session(ctx, remoteguest.ForControl)
	if err != nil {
		return remoteguest.Reply{}, unreachable(err)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	replies := make(chan remoteguest.Reply, 1)
	go func() {
		reply, err := exchange(ctx, cancel, session, request, upload, download)
		if err != nil {
			cancel(unreachable(err))
			return
		}
		replies <- reply
	}()
	select {
	case <-ctx.Done():
		return remoteguest.Reply{}, context.Cause(ctx)
	case reply := <-replies:
		if reply.Error != nil {
			return reply, api.Errorf(cmp.Or(reply.Error.Code, api.CodeInternal), "in the sandbox: %.2000s", reply.Error.Message)
		}
		return reply, nil
	}
}

// trackedWriter tells the failures of writing from those of its source.
type trackedWriter struct {
	to  io.Writer
	err error
}

func (s *trackedWriter) Write(data []byte) (count int, _ error) {
	count, s.err = s.to.Write(data)
	return count, s.err
}

func receive(stream io.Reader, download io.Writer) (reply remoteguest.Reply, err error) {
	for frames := frame.NewReader(stream); ; {
		kind, payload, err := frames.Next()
		if err != nil {
			return reply, err
		}
		if kind == frame.End {
			return reply, json.Unmarshal(payload, &reply)
		}
		if _, err := download.Write(payload); err != nil {
			return reply, err
		}
	}
}

// exchange makes one call on a stream of its own. It calls fail if upload's source fails.
func exchange(ctx context.Context, fail func(error), session *guestwire.Session, request remoteguest.Request,
	upload func(io.Writer) error, download io.Writer,
) (remoteguest.Reply, error) {
	stream, err := session.OpenStream()
	if err != nil {
		return remoteguest.Reply{}, err
	}
	context.AfterFunc(ctx, func() {
		_ = stream.SetDeadline(time.Unix(1, 0))
		_ = stream.Close()
	})
	if err := frame.NewWriter(stream).WriteJSON(frame.Header, request); err != nil {
		return remoteguest.Reply{}, err
	}
	if upload != nil {
		go func() {
			// If the guest gives up, its reply says why.
			sink := &trackedWriter{to: stream}
			if err := upload(sink); err != nil && sink.err == nil {
				fail(err)
			}
		}()
	}
	return receive(stream, download)
}
