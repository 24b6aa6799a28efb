package guestwire

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"godel.dev/godel/internal/base/frame"
)

const pipePiece = 64 << 10

var (
	longAgo     = time.Unix(1, 0)
	pipeBuffers = sync.Pool{New: func() any { return new([frame.HeaderSize + pipePiece]byte) }}
)

type frameHeader [frame.HeaderSize]byte

func (h *frameHeader) kind() frame.Kind { return frame.Kind(h[0]) }
func (h *frameHeader) length() int      { return int(binary.BigEndian.Uint32(h[1:])) }

// Pipe is a connection inside a stream. A yamux stream has one way to end where TCP has two, so
// here frame.End is the half-close. Closing the stream fails the peer's writes, and without a
// frame.End before it is a reset.
type Pipe struct {
	stream net.Conn

	reading sync.Mutex
	// A Read that times out may have got part of a header.
	header     frameHeader
	headerSize int
	unread     int
	ended      bool

	writing sync.Mutex
	// unwritable is set by a frame.End, and by a failed write.
	unwritable bool

	lock                     sync.Mutex
	closed, peerGone, resets bool
	// awaiting says that the stream's read deadline is no longer the user's.
	awaiting bool
	done     chan struct{}
}

// NewPipe takes over stream.
func NewPipe(stream net.Conn) *Pipe { return &Pipe{stream: stream, done: make(chan struct{})} }

func (p *Pipe) Read(into []byte) (int, error) {
	if closed, _ := p.state(); closed {
		return 0, net.ErrClosed
	}
	p.reading.Lock()
	defer p.reading.Unlock()
	for p.unread == 0 && !p.ended {
		count, err := io.ReadFull(p.stream, p.header[p.headerSize:])
		if p.headerSize += count; err != nil {
			return 0, p.explain(err)
		}
		p.headerSize, p.unread = 0, p.header.length()
		if p.ended = p.header.kind() != frame.Data; p.ended {
			go p.awaitPeersClose()
		}
	}
	if p.ended {
		return 0, io.EOF
	}
	count, err := p.stream.Read(into[:min(len(into), p.unread)])
	p.unread -= count
	return count, p.explain(err)
}

func (p *Pipe) explain(err error) error {
	if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return err
	}
	p.losePeer()
	return syscall.ECONNRESET
}

// awaitPeersClose keeps a write from waiting for ever for a reader that has gone.
func (p *Pipe) awaitPeersClose() {
	p.lock.Lock()
	if p.awaiting = true; !p.closed {
		_ = p.stream.SetReadDeadline(time.Time{})
	}
	p.lock.Unlock()
	_, err := p.stream.Read(make([]byte, 1))
	_ = p.explain(err)
}

func (p *Pipe) losePeer() {
	p.lock.Lock()
	defer p.lock.Unlock()
	p.peerGone = true
	_ = p.stream.SetWriteDeadline(longAgo)
}

func (p *Pipe) state() (closed, peerGone bool) {
	p.lock.Lock()
	defer p.lock.Unlock()
	return p.closed, p.peerGone
}

func (p *Pipe) Write(data []byte) (written int, err error) {
	for piece := range slices.Chunk(data, pipePiece) {
		if err := p.send(frame.Data, piece); err != nil {
			return written, err
		}
		written += len(piece)
	}
	return written, nil
}

// CloseWrite ends this direction only.
func (p *Pipe) CloseWrite() error { return p.send(frame.End, nil) }

func (p *Pipe) send(kind frame.Kind, payload []byte) error {
	p.writing.Lock()
	defer p.writing.Unlock()
	if closed, peerGone := p.state(); closed || peerGone || p.unwritable {
		return syscall.EPIPE
	}
	err := p.writeFrame(kind, payload)
	p.unwritable = err != nil || kind == frame.End
	return err
}

func (p *Pipe) writeFrame(kind frame.Kind, payload []byte) error {
	buffer := pipeBuffers.Get().(*[frame.HeaderSize + pipePiece]byte)
	defer pipeBuffers.Put(buffer)
	_, err := p.stream.Write(append(binary.BigEndian.AppendUint32(append(buffer[:0], byte(kind)), uint32(len(payload))), payload...))
	return err
}

// Close never waits for the peer.
func (p *Pipe) Close() error {
	p.lock.Lock()
	defer p.lock.Unlock()
	if p.closed {
		return nil
	}
	p.closed = true
	_ = p.stream.SetDeadline(longAgo)
	go p.finish(!p.resets)
	return nil
}

func (p *Pipe) finish(clean bool) {
	defer close(p.done)
	// Whatever holds these locks has been interrupted.
	p.writing.Lock()
	clean = clean && !p.unwritable
	p.writing.Unlock()
	p.reading.Lock()
	p.ended = true
	p.reading.Unlock()

	_ = p.stream.SetDeadline(time.Time{})
	go func() {
		if clean {
			_ = p.writeFrame(frame.End, nil)
		}
		_ = p.stream.Close()
	}()
	_, _ = io.Copy(io.Discard, p.stream)
	p.losePeer()
}

// SetLinger with 0 makes Close a reset, as it does for TCP.
func (p *Pipe) SetLinger(seconds int) error {
	p.lock.Lock()
	defer p.lock.Unlock()
	p.resets = seconds == 0
	return nil
}

// Done is closed once both sides have closed, and the stream holds no more memory.
func (p *Pipe) Done() <-chan struct{} { return p.done }

// Finish closes a stream, and discards what the peer sends until it does the same.
func Finish(stream net.Conn) {
	_ = stream.Close()
	_, _ = io.Copy(io.Discard, stream)
}

// LocalAddr is the session's.
func (p *Pipe) LocalAddr() net.Addr { return p.stream.LocalAddr() }

// RemoteAddr is the session's.
func (p *Pipe) RemoteAddr() net.Addr { return p.stream.RemoteAddr() }

// SetDeadline is as in net.Conn. A Write that times out leaves the Pipe unusable.
func (p *Pipe) SetDeadline(deadline time.Time) error {
	_ = p.SetReadDeadline(deadline)
	return p.SetWriteDeadline(deadline)
}

// SetReadDeadline is as in net.Conn.
func (p *Pipe) SetReadDeadline(deadline time.Time) error {
	p.lock.Lock()
	defer p.lock.Unlock()
	if p.closed || p.awaiting {
		return nil
	}
	return p.stream.SetReadDeadline(deadline)
}

// SetWriteDeadline is as in net.Conn.
func (p *Pipe) SetWriteDeadline(deadline time.Time) error {
	p.lock.Lock()
	defer p.lock.Unlock()
	if p.closed || p.peerGone {
		return nil
	}
	return p.stream.SetWriteDeadline(deadline)
}
