package guestwire

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"sync/atomic"

	"github.com/hashicorp/yamux"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/base/relay"
)

// MaxUnanswered is how many streams a guest may have opened that its driver has not answered yet.
const MaxUnanswered = 16

// maxSmallFrame bounds what ReadSmall reads.
const maxSmallFrame = 1 << 10

// Session is an authenticated connection.
type Session struct {
	*yamux.Session
	// sockets is nil unless the connection is a Unix socket.
	sockets *socketCarrier
	// PeerTakesSockets is set by the guest, once a request has said so.
	PeerTakesSockets atomic.Bool
}

func newSession(conn net.Conn, start func(io.ReadWriteCloser, *yamux.Config) (*yamux.Session, error), config *yamux.Config) (*Session, error) {
	session := &Session{}
	var carrier io.ReadWriteCloser = conn
	if unix, local := conn.(*net.UnixConn); local {
		session.sockets = &socketCarrier{conn: unix}
		carrier = session.sockets
	}
	var err error
	session.Session, err = start(carrier, config)
	return session, err
}

// TakesSockets reports whether this side can receive a connection as a descriptor.
func (s *Session) TakesSockets() bool { return s.sockets != nil }

// handover is the last frame of a stream that carries a connection.
type handover struct {
	// Socket is the inode of the descriptor that came ahead. If it is 0 the stream goes on as a Pipe.
	Socket uint64 `json:"socket,omitempty"`
}

// Hand gives conn to the driver, and closes it and stream when it has no more part in them. Over a
// Unix socket the driver gets the socket itself, which spares the guest every byte.
func (s *Session) Hand(stream net.Conn, conn *net.TCPConn) {
	defer conn.Close()
	announce := func(socket uint64) error { return frame.NewWriter(stream).WriteJSON(frame.Header, handover{socket}) }
	if s.sockets != nil && s.PeerTakesSockets.Load() {
		_ = s.sockets.send(conn, announce)
	} else if announce(0) == nil {
		relay.Join(conn, NewPipe(stream))
		return
	}
	_ = stream.Close()
}

// Take is the driver's side of Hand. After success, stream is no longer the caller's.
func (s *Session) Take(stream net.Conn) (net.Conn, error) {
	var handed handover
	if err := ReadSmall(stream, &handed); err != nil {
		return nil, err
	}
	if handed.Socket == 0 {
		return NewPipe(stream), nil
	}
	if s.sockets == nil {
		return nil, errors.New("a socket cannot arrive over this connection")
	}
	conn, err := s.sockets.take(handed.Socket)
	if err != nil {
		return conn, err
	}
	_ = stream.Close()
	return conn, nil
}

// ReadSmall decodes a frame.Header that an untrusted peer sent.
func ReadSmall(stream io.Reader, into any) error {
	kind, payload, err := ReadFrame(stream, maxSmallFrame)
	if err != nil {
		return err
	}
	if kind != frame.Header {
		return errors.New("a header is missing")
	}
	return json.Unmarshal(payload, into)
}

// ReadFrame reads one frame of at most limit bytes.
func ReadFrame(stream io.Reader, limit int) (frame.Kind, []byte, error) {
	var header frameHeader
	if _, err := io.ReadFull(stream, header[:]); err != nil {
		return 0, nil, err
	}
	if header.length() > limit {
		return 0, nil, errors.New("a frame is too large")
	}
	payload := make([]byte, header.length())
	_, err := io.ReadFull(stream, payload)
	return header.kind(), payload, err
}
