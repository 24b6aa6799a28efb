package relay

import "net"

// ListenerOf lets an HTTP server serve a connection that no listener accepted. It gives conn once, and then
// ends the server's loop. The connection is served until it is closed.
func ListenerOf(conn net.Conn) net.Listener { return &oneConnListener{conn: conn} }

// ServePipe returns a connection to a server in this process, such as an http.Server's Serve.
func ServePipe(serve func(net.Listener) error) net.Conn {
	ours, theirs := net.Pipe()
	go func() { _ = serve(ListenerOf(ours)) }()
	return theirs
}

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
