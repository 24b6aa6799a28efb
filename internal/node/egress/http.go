package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"godel.dev/godel/internal/base/relay"
	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
)

const (
	maxHeaderSize = 256 << 10
	idleTimeout   = 5 * time.Minute
	// lingerTimeout is how long a refused client may go on sending.
	lingerTimeout = time.Second
)

var (
	defaultPorts = map[string]string{"http": "80", "https": "443"}
	// What net/http would log may quote a request or a response.
	noLog = log.New(io.Discard, "", 0)
)

// ServeProxy serves one client of the HTTP proxy, and closes it. tell shows that program's user why
// a request was refused.
func (s *Sandbox) ServeProxy(conn net.Conn, tell func(message string)) {
	client, err := s.hold(conn, nil)
	if err != nil {
		return
	}
	if err := s.admit(); err != nil {
		writeFailure(client, err, tell)
		return
	}
	defer s.leave()
	requests := s.newForwarder(tell)
	defer requests.close()
	s.serveHTTP(client, onlyHTTP1, func(w http.ResponseWriter, r *http.Request) {
		target, err := requestedTarget(r)
		switch {
		case err != nil:
			fail(w, r, err, tell)
		case r.Method == http.MethodConnect:
			s.serveConnect(w, client, target, tell)
		default:
			requests.forward(w, r, r.URL.Scheme, target)
		}
	})
}

func requestedTarget(r *http.Request) (netrule.Target, error) {
	if r.Method != http.MethodConnect && defaultPorts[r.URL.Scheme] == "" {
		return netrule.Target{}, api.Errorf(api.CodeInvalid, "this is the sandbox's proxy, which takes CONNECT or a whole http or https URL")
	}
	return parseAuthority(r.URL.Host, defaultPorts[r.URL.Scheme])
}

func parseAuthority(authority, defaultPort string) (netrule.Target, error) {
	parts := url.URL{Host: authority}
	port, err := strconv.ParseUint(cmp.Or(parts.Port(), defaultPort), 10, 16)
	if err != nil || port == 0 {
		return netrule.Target{}, errNoPort
	}
	return parseTarget(parts.Hostname(), uint16(port))
}

// serveConnect does not use the request's context, which a client's half-close would end.
func (s *Sandbox) serveConnect(w http.ResponseWriter, client *heldConn, target netrule.Target, tell func(string)) {
	_, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	client.early, _ = buffered.Peek(buffered.Reader.Buffered())
	upstream, err := s.reach(s.ctx, target, func() {})
	if err != nil {
		writeFailure(client, err, tell)
		return
	}
	defer upstream.Close()
	if _, err := io.WriteString(client, "HTTP/1.1 200 Connection established\r\n\r\n"); err == nil {
		s.tunnel(client, upstream, target, tell)
	}
}

// serveHTTP returns when it has closed conn.
func (s *Sandbox) serveHTTP(conn net.Conn, spoken *http.Protocols, handle http.HandlerFunc) {
	defer conn.Close()
	done := make(chan struct{})
	var hijacked atomic.Bool
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer func() {
				if hijacked.Load() {
					close(done)
				}
			}()
			handle(w, r)
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if hijacked.Store(state == http.StateHijacked); state == http.StateClosed {
				close(done)
			}
		},
		BaseContext:       func(net.Listener) context.Context { return s.ctx },
		ReadHeaderTimeout: idleTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderSize, ErrorLog: noLog,
		Protocols: spoken, HTTP2: clientSideHTTP2, DisableGeneralOptionsHandler: true,
	}
	_ = server.Serve(relay.ListenerOf(conn))
	<-done
}

// fail answers a request with err. In HTTP/2 the connection's other streams go on.
func fail(w http.ResponseWriter, r *http.Request, err error, tell func(string)) {
	if conn, _, hijackErr := http.NewResponseController(w).Hijack(); hijackErr == nil {
		writeFailure(conn, err, tell)
		return
	}
	status, message := explain(err, tell)
	if isGRPC(r.Header) {
		w.Header().Set("Content-Type", "application/grpc")
		setGRPCStatus(w.Header(), err)
		return
	}
	http.Error(w, "godel: "+message, status)
}

// explain tells the program's user of err, unless the program has given up.
func explain(err error, tell func(string)) (status int, message string) {
	if message = describe(err); !errors.Is(err, context.Canceled) {
		tell(message)
	}
	return cmp.Or(statuses[api.AsError(err).Code], http.StatusBadGateway), message
}

// describe returns a text that fits a status line.
func describe(err error) string {
	return strings.Map(func(letter rune) rune {
		if letter < ' ' || letter > '~' {
			return '?'
		}
		return letter
	}, fmt.Sprintf("%.1000s", err))
}

// writeFailure closes conn. It has the message in the status line too, which net/http cannot do, and
// which is all that Python, npm and Go show.
func writeFailure(conn net.Conn, err error, tell func(string)) {
	defer conn.Close()
	status, message := explain(err, tell)
	body := "godel: " + message + "\n"
	_, _ = fmt.Fprintf(conn, "HTTP/1.1 %d godel: %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s",
		status, message, len(body), body)
	// To close with a request unread would reset the connection, and the answer with it.
	_ = relay.CloseWrite(conn)
	_ = conn.SetReadDeadline(time.Now().Add(lingerTimeout))
	_, _ = io.Copy(io.Discard, conn)
}

var statuses = map[api.Code]int{
	api.CodeInvalid: http.StatusBadRequest, api.CodeForbidden: http.StatusForbidden,
	api.CodeExhausted: http.StatusServiceUnavailable, api.CodeTimeout: http.StatusGatewayTimeout,
}

// bodyBuffers is an httputil.BufferPool.
type bodyBuffers struct{ pool sync.Pool }

const bodyBufferSize = 256 << 10

var sharedBodyBuffers = &bodyBuffers{sync.Pool{New: func() any { return new([bodyBufferSize]byte) }}}

func (b *bodyBuffers) Get() []byte       { return b.pool.Get().(*[bodyBufferSize]byte)[:] }
func (b *bodyBuffers) Put(buffer []byte) { b.pool.Put((*[bodyBufferSize]byte)(buffer)) }
