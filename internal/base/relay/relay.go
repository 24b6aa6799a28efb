// Package relay joins two connections.
//
// Each direction moves at the pace of its reader and holds at most one buffer, which is small
// unless much data has just passed. Between two TCP sockets Linux moves bulk data without a copy.
package relay

import (
	"errors"
	"io"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	smallSize    = 4 << 10
	largeSize    = 256 << 10
	drainTimeout = 5 * time.Second
)

var errUnwritable = errors.New("the peer takes no more")

var largeBuffers = sync.Pool{New: func() any { return new([largeSize]byte) }}

// Join copies both ways until both directions have ended or one fails, and closes the connections.
// The end of one direction is passed on as a half-close, and a failure as a reset where there is one.
func Join(a, b net.Conn) {
	var broken atomic.Bool
	oneWay := func(to, from net.Conn) {
		switch err := copyConn(to, from); {
		case errors.Is(err, errUnwritable):
			// What a peer said before it went, such as why it refuses an upload, still gets through.
			broken.Store(true)
			_, _ = to.SetReadDeadline(time.Now().Add(drainTimeout)), from.SetWriteDeadline(time.Now().Add(drainTimeout))
		case err != nil || broken.Load():
			Reset(a)
			Reset(b)
		case errors.Is(CloseWrite(to), errors.ErrUnsupported):
			_ = to.Close()
		}
	}
	var other sync.WaitGroup
	other.Go(func() { oneWay(a, b) })
	oneWay(b, a)
	other.Wait()
	_, _ = a.Close(), b.Close()
}

// CloseWrite half-closes conn, or returns errors.ErrUnsupported.
func CloseWrite(conn net.Conn) error {
	if half, can := conn.(interface{ CloseWrite() error }); can {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// Reset closes conn so that its peer does not take what it has read for the whole.
func Reset(conn net.Conn) {
	if socket, can := conn.(interface{ SetLinger(int) error }); can {
		_ = socket.SetLinger(0)
	}
	_ = conn.Close()
}

// Wrapper is a connection that can step aside in a bulk transfer.
type Wrapper interface {
	// Unwrap returns the connection beneath.
	Unwrap() net.Conn
	// Buffered reports whether Read has bytes that the connection beneath no longer has.
	Buffered() bool
}

func socketOf(conn net.Conn) *net.TCPConn {
	if wrapper, wraps := conn.(Wrapper); wraps {
		conn = wrapper.Unwrap()
	}
	socket, _ := conn.(*net.TCPConn)
	return socket
}

func copyConn(to, from net.Conn) error {
	small := make([]byte, smallSize)
	for {
		count, err := move(to, from, small)
		for count >= smallSize && err == nil {
			count, err = moveBulk(to, from, math.MaxInt)
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// CopyN copies size bytes one way, or fewer with an error.
func CopyN(to, from net.Conn, size int64) (copied int64, err error) {
	for copied < size && err == nil {
		var count int
		count, err = moveBulk(to, from, int(size-copied))
		copied += int64(count)
	}
	return copied, err
}

func moveBulk(to, from net.Conn, most int) (int, error) {
	wrapper, wraps := from.(Wrapper)
	if sink, source := socketOf(to), socketOf(from); sink != nil && source != nil && (!wraps || !wrapper.Buffered()) {
		if count, err := splice(sink, source, most); count > 0 || err != nil {
			return count, err
		}
	}
	large := largeBuffers.Get().(*[largeSize]byte)
	defer largeBuffers.Put(large)
	return move(to, from, large[:min(most, largeSize)])
}

func move(to io.Writer, from io.Reader, buffer []byte) (int, error) {
	count, err := from.Read(buffer)
	if count > 0 {
		if _, err := to.Write(buffer[:count]); err != nil {
			return 0, errUnwritable
		}
	}
	return count, err
}
