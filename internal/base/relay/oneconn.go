package relay

import "net"

// ListenerOf lets an HTTP server serve a connection that no listener accepted. It gives conn once, and then
// ends the server's loop. The connection is served until it is closed.
func ListenerOf(conn net.Conn) net.Listener { return &oneConnListener{conn: conn} }

type oneConnListener struct {
	conn  net.Conn
	given bool
}

func (l *oneConnListener) Accept() (net.Conn, error) {
	if l.given {
		return nil, net.ErrClosed
	}
	l.given = true
	return l.conn, nil
}

func (l *oneConnListener) Close() error   { return nil }
func (l *oneConnListener) Addr() net.Addr { return l.conn.LocalAddr() }
