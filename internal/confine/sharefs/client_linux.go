package sharefs

import (
	"bufio"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxConnections = 4
	maxRedialPause = time.Second
)

// Client is a guest's way to the host's shares. All its mounts use the same connections.
type Client struct {
	dial  func() (net.Conn, error)
	turns chan struct{}

	mu   sync.Mutex
	idle []*connection
}

// NewClient returns a client that dials when it first needs to. dial should block while there is
// no host. If it fails, it is called again.
func NewClient(dial func() (net.Conn, error)) *Client {
	return &Client{dial: dial, turns: make(chan struct{}, maxConnections)}
}

// call sends the request until a host answers it.
func (c *Client) call(r request) (*decoder, error) {
	if len(r.path) > maxPath || len(r.other) > maxPath {
		return nil, unix.ENAMETOOLONG
	}
	c.turns <- struct{}{}
	defer func() { <-c.turns }()
	for pause := time.Duration(0); ; pause = min(2*pause+time.Millisecond, maxRedialPause) {
		time.Sleep(pause)
		conn, err := c.connection()
		if err != nil {
			continue
		}
		reply := conn.exchange(r.frame())
		if reply == nil {
			r.repeat = true
			continue
		}
		c.mu.Lock()
		c.idle = append(c.idle, conn)
		c.mu.Unlock()
		if errno := reply.number(); errno != 0 {
			return nil, unix.Errno(errno)
		}
		return reply, reply.err
	}
}

func (c *Client) connection() (*connection, error) {
	if conn := c.takeIdle(); conn != nil {
		return conn, nil
	}
	stream, err := c.dial()
	if err != nil {
		return nil, err
	}
	conn := &connection{stream: stream, replies: make(chan *decoder, 1)}
	go conn.receive()
	return conn, nil
}

// takeIdle skips connections that broke while idle. Trying one would make a repeat of a request
// that no host has seen, and the host gives a repeat the benefit of the doubt.
func (c *Client) takeIdle() *connection {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.idle) > 0 {
		conn := c.idle[len(c.idle)-1]
		c.idle = c.idle[:len(c.idle)-1]
		select {
		case <-conn.replies:
			_ = conn.stream.Close()
		default:
			return conn
		}
	}
	return nil
}

type connection struct {
	stream net.Conn
	// replies is closed when the stream breaks.
	replies chan *decoder
}

func (c *connection) receive() {
	defer c.stream.Close()
	defer close(c.replies)
	reader := bufio.NewReader(c.stream)
	for {
		reply, err := readFrame(reader)
		if err != nil {
			return
		}
		c.replies <- reply
	}
}

// exchange returns nil if the connection breaks.
func (c *connection) exchange(frame []byte) *decoder {
	if _, err := c.stream.Write(frame); err != nil {
		_ = c.stream.Close()
		return nil
	}
	return <-c.replies
}
