package httpapi

import (
	"bufio"
	"net"

	"godel.dev/godel/internal/base/relay"
)

// pacedConn is a connection that a handler has taken over. It has no deadline, and being idle costs it
// nothing, but while its data waits it counts towards its team's budget.
type pacedConn struct {
	net.Conn
	call *pacedCall
}

func (c *pacedCall) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := c.control().Hijack()
	if err != nil {
		return nil, nil, err
	}
	paced := &pacedConn{conn, c}
	c.patient.Store(true)
	c.hijacked.Store(paced)
	return paced, buffered, nil
}

func (c *pacedConn) Read(into []byte) (int, error) { return c.call.take(c.Conn, into) }

func (c *pacedConn) Write(data []byte) (int, error) {
	c.call.writing.Store(int64(c.call.pacer.now()))
	defer c.call.writing.Store(0)
	count, err := c.Conn.Write(data)
	c.call.moved.Add(int64(count))
	return count, err
}

func (c *pacedConn) CloseWrite() error { return relay.CloseWrite(c.Conn) }

func (c *pacedConn) SetLinger(seconds int) error {
	if tcp := tcpOf(c.Conn); tcp != nil {
		return tcp.SetLinger(seconds)
	}
	return nil
}
