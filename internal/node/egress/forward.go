package egress

import (
	"context"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"time"

	"godel.dev/godel/internal/wire/netrule"
)

// forwarder passes on the requests of one client, one after another. Its connections serve no other.
type forwarder struct {
	sandbox *Sandbox
	tell    func(string)
	// inTunnel says that the requests were found inside a tunnel, whose connection is spare until
	// the first of them.
	inTunnel  bool
	spare     atomic.Pointer[heldConn]
	transport *http.Transport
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
		fail(w, err, f.tell)
		return
	}
	if f.transport == nil {
		f.transport = f.newTransport()
	}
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
			// A connection to the upstream proxy must serve one target, to be reset with its rule.
			out.Close = next.sendsToUpstream && out.Header.Get("Upgrade") == ""
			// net/http logs what arrives on an idle connection, such as an echo that wrongly follows a HEAD.
			out.Close = out.Close || r.Method == http.MethodHead && secrets != nil
			if secrets == nil && out.Header.Get("Accept-Encoding") == "" {
				out.Header.Set("Accept-Encoding", "identity")
			}
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) { fail(w, secrets.maskError(err), f.tell) },
	}
	// Without this, net/http would guess a type that the server did not send.
	w.Header()["Content-Type"] = nil
	r = r.WithContext(context.WithValue(r.Context(), nextHopKey{}, next))
	switch secrets, err = f.addSecrets(r.Header, scheme, target); {
	case err != nil:
		fail(w, err, f.tell)
	case secrets != nil:
		secrets.serve(proxy, w, r)
	case r.Method == http.MethodGet && r.ContentLength == 0:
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

func (f *forwarder) newTransport() *http.Transport {
	proxy := f.sandbox.proxy
	return &http.Transport{
		Proxy: func(r *http.Request) (*url.URL, error) {
			if r.Context().Value(nextHopKey{}).(nextHop).sendsToUpstream {
				return proxy.upstream.url, nil
			}
			return nil, nil
		},
		DialContext:     f.dial,
		TLSClientConfig: proxy.upstreamTLS(), TLSHandshakeTimeout: dialTimeout, Protocols: onlyHTTP1,
		MaxIdleConns: 2, IdleConnTimeout: time.Minute, MaxResponseHeaderBytes: maxHeaderSize,
	}
}

// dial goes where the request's route leads, whatever address the transport has in mind.
func (f *forwarder) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	if spare := f.spare.Swap(nil); spare != nil {
		return detachable(spare, nil)
	}
	next := ctx.Value(nextHopKey{}).(nextHop)
	if !next.sendsToUpstream {
		return detachable(f.sandbox.follow(ctx, *next.route))
	}
	conn, err := f.sandbox.proxy.upstream.dial(ctx)
	if err != nil {
		return nil, err
	}
	return detachable(f.sandbox.hold(conn, next.route))
}

func detachable(held *heldConn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	return &detachableConn{heldConn: held}, nil
}

func (f *forwarder) close() {
	if f.transport != nil {
		f.transport.CloseIdleConnections()
	}
	if spare := f.spare.Swap(nil); spare != nil {
		_ = spare.Close()
	}
}
