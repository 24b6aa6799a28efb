package egress

import (
	"bytes"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
)

// A stream's window is what the proxy holds for a reader that has stopped.
const (
	maxStreams     = 250
	requestWindow  = 256 << 10
	responseWindow = 1 << 20
)

var (
	// A connection's window has room for those of all its streams, so that a stalled one holds up no other.
	clientSideHTTP2 = &http.HTTP2Config{
		MaxConcurrentStreams: maxStreams, MaxReceiveBufferPerStream: requestWindow, MaxReceiveBufferPerConnection: maxStreams * requestWindow,
	}
	serverSideHTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: responseWindow}

	onlyHTTP1     = protocols((*http.Protocols).SetHTTP1)
	eitherHTTP    = protocols((*http.Protocols).SetHTTP1, (*http.Protocols).SetHTTP2)
	onlyH2C       = protocols((*http.Protocols).SetUnencryptedHTTP2)
	clientPreface = []byte("PRI * HTTP/2.0")
)

func protocols(setters ...func(*http.Protocols, bool)) *http.Protocols {
	var chosen http.Protocols
	for _, set := range setters {
		set(&chosen, true)
	}
	return &chosen
}

// startsH2C reports whether a client's first bytes are those of HTTP/2 without TLS.
func startsH2C(early []byte) bool { return bytes.HasPrefix(early, clientPreface) }

// startsSettings reports whether a server's first bytes are an HTTP/2 SETTINGS frame: a length, the
// type 4, no flags and the stream 0. A gRPC server sends that without waiting for its client.
func startsSettings(early []byte) bool {
	return len(early) >= 9 && string(early[3:9]) == "\x04\x00\x00\x00\x00\x00"
}

// streamTransport lets one stream at a time look for a connection, unless the server has only HTTP/1.1.
// Left alone, the transport would dial for each stream of a burst, and then keep one connection.
type streamTransport struct {
	transport *http.Transport
	turn      chan struct{}
	http1     atomic.Bool
}

func (t *streamTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	select {
	case t.turn <- struct{}{}:
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
	pass := sync.OnceFunc(func() { <-t.turn })
	defer pass()
	if t.http1.Load() {
		pass()
	}
	return t.transport.RoundTrip(r.WithContext(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		secured, isTLS := got.Conn.(*tls.Conn)
		t.http1.Store(isTLS && secured.ConnectionState().NegotiatedProtocol != "h2")
		pass()
	}})))
}

// dialCounted counts each connection after the tunnel's own against the sandbox's limit. A client that
// starts streams and cancels them could otherwise leave any number of handshakes behind.
func (f *forwarder) dialCounted(ctx context.Context, network, address string) (net.Conn, error) {
	if spare := f.spare.Swap(nil); spare != nil {
		return f.lend(spare, nil)
	}
	if err := f.sandbox.admit(); err != nil {
		return nil, err
	}
	conn, err := f.dial(ctx, network, address)
	if err != nil {
		f.sandbox.leave()
		return nil, err
	}
	return &countedConn{conn, sync.OnceFunc(f.sandbox.leave)}, nil
}

// countedConn is closed by the transport, also after a reset, which fails its reads.
type countedConn struct {
	net.Conn
	leave func()
}

func (c *countedConn) Close() error {
	defer c.leave()
	return c.Conn.Close()
}
