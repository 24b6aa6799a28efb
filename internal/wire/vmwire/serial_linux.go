package vmwire

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// line is the guest's end of a serial line. Reading it finds the end while the host is away.
type line struct{ *os.File }

func openLine(descriptor int) (line, error) {
	err := unix.SetNonblock(descriptor, true)
	return line{os.NewFile(uintptr(descriptor), "serial line")}, err
}

// await is a Read that waits for the host to come back.
func (l line) await(into []byte) (count int, err error) {
	raw, err := l.SyscallConn()
	if err != nil {
		return 0, err
	}
	waitErr := raw.Read(func(descriptor uintptr) bool {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			count, err = unix.Read(int(descriptor), into)
		}
		return count > 0 || (err != nil && !errors.Is(err, unix.EAGAIN))
	})
	if waitErr != nil {
		return 0, waitErr
	}
	return max(count, 0), err
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(into []byte) (int, error) { return f(into) }

type serialListener struct {
	bell, data line
	rings      *bufio.Reader
	current    *guestConn
}

func listenSerial(bell, data int) (net.Listener, error) {
	l := &serialListener{}
	var bellErr, dataErr error
	l.bell, bellErr = openLine(bell)
	l.data, dataErr = openLine(data)
	l.rings = bufio.NewReaderSize(readerFunc(l.bell.await), 256)
	return l, errors.Join(bellErr, dataErr)
}

func (l *serialListener) Accept() (net.Conn, error) {
	for {
		ring, err := l.rings.ReadBytes('\n')
		if err != nil {
			return nil, err
		}
		if len(ring) != markSize+1 {
			continue
		}
		if l.current != nil {
			l.current.end.Do(l.current.release)
		}
		l.current = &guestConn{fileConn: fileConn{l.data.File}, listener: l, mark: ring[:markSize]}
		return l.current, nil
	}
}

func (l *serialListener) Close() error { return errors.Join(l.bell.Close(), l.data.Close()) }

func (*serialListener) Addr() net.Addr { return address{} }

// guestConn has the data line until it is closed, or the bell rings again.
type guestConn struct {
	fileConn
	listener *serialListener
	mark     []byte

	// inUse is read-locked for each Read and Write.
	inUse      sync.RWMutex
	ended      atomic.Bool
	begin, end sync.Once
	beginErr   error
	ahead      bytes.Reader
}

// use exchanges the marks first, which Accept must not wait for.
func (c *guestConn) use(transfer func() (int, error)) (int, error) {
	c.inUse.RLock()
	defer c.inUse.RUnlock()
	if c.ended.Load() {
		return 0, io.ErrClosedPipe
	}
	c.begin.Do(func() {
		var ahead []byte
		if _, c.beginErr = c.File.Write(c.mark); c.beginErr == nil {
			ahead, c.beginErr = skipTo(c.listener.data.await, c.mark)
		}
		c.ahead.Reset(ahead)
	})
	if c.beginErr != nil {
		return 0, c.beginErr
	}
	return transfer()
}

func (c *guestConn) Read(into []byte) (int, error) {
	return c.use(func() (int, error) {
		if c.ahead.Len() > 0 {
			return c.ahead.Read(into)
		}
		return c.File.Read(into)
	})
}

func (c *guestConn) Write(data []byte) (int, error) {
	return c.use(func() (int, error) { return c.File.Write(data) })
}

// release returns when this connection has let go of the line.
func (c *guestConn) release() {
	c.ended.Store(true)
	_ = c.SetDeadline(time.Unix(1, 0))
	c.inUse.Lock()
	defer c.inUse.Unlock()
	_ = c.SetDeadline(time.Time{})
}

func (c *guestConn) Close() error {
	c.end.Do(func() {
		c.release()
		if raw, err := c.listener.bell.SyscallConn(); err == nil {
			// A host that is away need not be told.
			_ = raw.Control(func(descriptor uintptr) { _, _ = unix.Write(int(descriptor), c.mark) })
		}
	})
	return nil
}
