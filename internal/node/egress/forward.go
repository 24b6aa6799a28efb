package egress

import (
	"context"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"godel.dev/godel/internal/wire/netrule"
)

// forwarder passes on the requests of one client's connection. Its own connections serve no other.
type forwarder struct {
	sandbox *Sandbox
	tell    func(string)
	// open ends with the client's connection.
	open context.Context
	end  context.CancelFunc
	// inTunnel says that the requests were found inside a tunnel, whose connection is spare until
	// the first of them.
	inTunnel  bool
	spare     atomic.Pointer[heldConn]
	first     sync.Once
	transport http.RoundTripper
}

func (s *Sandbox) newForwarder(tell func(string)) *forwarder {
	f := &forwarder{sandbox: s, tell: tell}
	f.open, f.end = context.WithCancel(context.Background())
	return f
}

// nextHop is how one request goes on. It is in the request's context, under nextHopKey.
type nextHop struct {
	route *route
	// sendsToUpstream says that the upstream proxy gets the request itself. Most refuse a tunnel to port 80.
	sendsToUpstream bool
}

type nextHopKey struct{}

func (f *forwarder) forward(w http.ResponseWriter, r *http.Request, scheme string, target netrule.Target) {
	planned, err := f.plan(r.Context(), target)
	if err != nil {
		fail(w, r, err, f.tell)
		return
	}
	f.first.Do(func() { f.transport = f.newTransport(r) })
	next := nextHop{planned, planned.viaUpstream && scheme == "http" && !f.inTunnel}
	var secrets *exchange
	proxy := &httputil.ReverseProxy{
		Transport: f.transport, FlushInterval: -1, BufferPool: sharedBodyBuffers, ErrorLog: noLog,
		Rewrite: func(request *httputil.ProxyRequest) {
			out := request.Out
			out.URL.Scheme, out.URL.Host, out.URL.User = scheme, r.Host, nil
			// A reverse proxy drops these, and a forward proxy has no reason to.
			out.URL.RawQuery = r.URL.RawQuery
			for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				if values, sent := r.Header[name]; sent {
					out.Header[name] = values
				}
			}
			out.Header.Del("Expect")
			// The values of the trailer come only after the body, and the copy would not get them.
			out.Trailer = r.Trailer
			if r.ProtoMajor == 2 && out.Body != nil {
				// The copy's Close does not end a Read, so a server could not end a stream before its client.
				out.Body = r.Body
			}
			// A connection to the upstream proxy must serve one target, to be reset with its rule.
			out.Close = next.sendsToUpstream && out.Header.Get("Upgrade") == ""
			// net/http logs what arrives on an idle connection, such as an echo that wrongly follows a HEAD.
			out.Close = out.Close || r.Method == http.MethodHead && secrets != nil
			if secrets == nil && out.Header.Get("Accept-Encoding") == "" {
				out.Header.Set("Accept-Encoding", "identity")
			}
		},
		ModifyResponse: func(response *http.Response) error {
			err := secrets.prepare(response)
			if r.ProtoMajor == 2 && isGRPC(response.Header) {
				response.Body = grpcBody{response.Body, response, secrets}
			}
			return err
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) { fail(w, r, secrets.maskError(err), f.tell) },
	}
	if r.ProtoMajor == 2 && isGRPC(r.Header) {
		w = grpcWriter{w}
	}
	// Without this, net/http would guess a type that the server did not send.
	w.Header()["Content-Type"] = nil
	r = r.WithContext(context.WithValue(r.Context(), nextHopKey{}, next))
	switch secrets, err = f.addSecrets(r.Header, scheme, target); {
	case err != nil:
		fail(w, r, err, f.tell)
	case secrets != nil:
		secrets.serve(proxy, w, r)
	case r.Method == http.MethodGet && r.ContentLength == 0 && r.ProtoMajor == 1:
		serveDownload(proxy, w, r)
	default:
		proxy.ServeHTTP(w, r)
	}
}

// plan does not count a tunnel's first request as a second decision.
func (f *forwarder) plan(ctx context.Context, target netrule.Target) (*route, error) {
	if spare := f.spare.Load(); spare != nil {
		if refused := spare.route.evaluate(f.sandbox.policy.Load(), spare.route.on); refused == nil {
			return spare.route, nil
		}
	}
	return f.sandbox.plan(ctx, target, func() {})
}

// newTransport offers the server HTTP/2 only if the client has chosen that.
func (f *forwarder) newTransport(first *http.Request) http.RoundTripper {
	proxy := f.sandbox.proxy
	transport := &http.Transport{
		Proxy: func(r *http.Request) (*url.URL, error) {
			if r.Context().Value(nextHopKey{}).(nextHop).sendsToUpstream {
				return proxy.upstream.url, nil
			}
			return nil, nil
		},
		DialContext: f.dial,
		// The transport adds its protocols to the TLS settings that it is given.
		TLSClientConfig: proxy.upstreamTLS().Clone(), TLSHandshakeTimeout: dialTimeout, Protocols: onlyHTTP1, HTTP2: serverSideHTTP2,
		MaxIdleConns: 2, IdleConnTimeout: time.Minute, MaxResponseHeaderBytes: maxHeaderSize,
	}
	if first.ProtoMajor == 1 {
		return transport
	}
	// Streams to a server of HTTP/1.1 take a connection each. Browsers keep as many for a host.
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost, transport.DialContext = 6, 6, f.dialCounted
	if transport.Protocols = eitherHTTP; first.TLS == nil {
		transport.Protocols = onlyH2C
	}
	return &streamTransport{transport: transport, turn: make(chan struct{}, 1)}
}

// dial goes where the request's route leads, whatever address the transport has in mind.
func (f *forwarder) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	if spare := f.spare.Swap(nil); spare != nil {
		return f.lend(spare, nil)
	}
	// The transport lets a dial outlive its request.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(f.open, cancel)()
	next := ctx.Value(nextHopKey{}).(nextHop)
	if !next.sendsToUpstream {
		return f.lend(f.sandbox.follow(ctx, *next.route))
	}
	conn, err := f.sandbox.proxy.upstream.dial(ctx)
	if err != nil {
		return nil, err
	}
	return f.lend(f.sandbox.hold(conn, next.route))
}

// lend gives the transport a connection that ends with the client's, also if it is not idle yet.
func (f *forwarder) lend(held *heldConn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	return &detachableConn{heldConn: held, forget: context.AfterFunc(f.open, func() { _ = held.Close() })}, nil
}

func (f *forwarder) close() {
	f.end()
	f.dropSpare()
}

func (f *forwarder) dropSpare() {
	if spare := f.spare.Swap(nil); spare != nil {
		_ = spare.Close()
	}
}
