// Package httpapi is how the gateway and the drivers' data listeners speak HTTP.
package httpapi

import (
	"bytes"
	"context"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"godel.dev/godel/pkg/api"
)

// Handler answers a request, or returns what went wrong.
type Handler func(http.ResponseWriter, *http.Request) error

// ServeHTTP sends an error as JSON. If the body has begun it breaks the connection instead, so that
// the client cannot take a part for the whole.
func (h Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	tracked := &trackedWriter{ResponseWriter: w}
	err := h(tracked, r)
	if err == nil {
		return
	}
	if tracked.begun {
		panic(http.ErrAbortHandler)
	}
	if errors.Is(err, context.Canceled) {
		err = api.Errorf(api.CodeUnavailable, "the server is shutting down")
	}
	fault := api.AsError(err)
	switch fault.Code {
	case api.CodeUnauthenticated:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case api.CodeRateLimited:
		w.Header().Set("Retry-After", "1")
	case api.CodeInternal:
		slog.Error("request failed", "method", r.Method, "path", r.URL.Path, "trace_id", api.TraceID(r.Header.Get("Traceparent")), "error", err)
	}
	_ = WriteJSON(w, status(fault.Code), api.ErrorResponse{Error: fault})
}

type trackedWriter struct {
	http.ResponseWriter
	begun bool
}

func (w *trackedWriter) WriteHeader(status int) {
	w.begun = true
	w.ResponseWriter.WriteHeader(status)
}

func (w *trackedWriter) Write(data []byte) (int, error) {
	w.begun = true
	return w.ResponseWriter.Write(data)
}

func (w *trackedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

var statuses = map[api.Code]int{
	api.CodeInvalid: http.StatusBadRequest, api.CodeTooLarge: http.StatusRequestEntityTooLarge,
	api.CodeUnauthenticated: http.StatusUnauthorized, api.CodeForbidden: http.StatusForbidden,
	api.CodeNotFound: http.StatusNotFound, api.CodeOutputGone: http.StatusGone,
	api.CodeConflict: http.StatusConflict, api.CodeKeyReused: http.StatusConflict, api.CodeNotRunning: http.StatusConflict,
	api.CodeRepository: http.StatusUnprocessableEntity, api.CodeUnsupported: http.StatusUnprocessableEntity,
	api.CodeExhausted: http.StatusTooManyRequests, api.CodeUnavailable: http.StatusServiceUnavailable,
	api.CodeTimeout: http.StatusGatewayTimeout, api.CodeRateLimited: http.StatusTooManyRequests,
	api.CodeOverQuota: http.StatusUnprocessableEntity, api.CodeOverBudget: http.StatusPaymentRequired,
}

func status(code api.Code) int {
	if known, ok := statuses[code]; ok {
		return known
	}
	return http.StatusInternalServerError
}

// WriteJSON sends value as the whole response.
func WriteJSON(w http.ResponseWriter, status int, value any) error {
	body, err := api.Marshal(value)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)+1))
	w.WriteHeader(status)
	_, err = w.Write(append(body, '\n'))
	return err
}

// ReadBody reads a request's body, up to api.MaxRequestSize.
func ReadBody(r *http.Request) ([]byte, error) {
	body := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), int64(api.MaxRequestSize))+bytes.MinRead))
	_, err := body.ReadFrom(io.LimitReader(r.Body, int64(api.MaxRequestSize)+1))
	if body.Len() > int(api.MaxRequestSize) {
		// Closing a connection with unread bytes resets it, which can take the refusal along.
		_, _ = io.CopyN(io.Discard, r.Body, int64(4*api.MiB))
		return nil, api.FieldErrorf(api.CodeTooLarge, "data", "the request is over the limit of %s", api.MaxRequestSize)
	}
	return body.Bytes(), err
}

// ReadJSON decodes a request's body with api.DecodeRequest.
func ReadJSON(r *http.Request, into any) error {
	body, err := ReadBody(r)
	if err != nil {
		return err
	}
	return api.DecodeRequest(body, into)
}

// Flag reads a query parameter that is true when it is there and is not "false" or "0".
func Flag(r *http.Request, name string) bool {
	query := r.URL.Query()
	return query.Has(name) && query.Get(name) != "false" && query.Get(name) != "0"
}

// Offset reads the query parameter "offset".
func Offset(r *http.Request, absent int64) (int64, error) {
	text := r.URL.Query().Get("offset")
	if text == "" {
		return absent, nil
	}
	offset, err := strconv.ParseInt(text, 10, 64)
	if err != nil || offset < 0 {
		return 0, api.Invalidf("offset", "%.40q is not a number of bytes", text)
	}
	return offset, nil
}

// Authenticate lets through the requests whose bearer token admit accepts, in the form that it
// returns them, and answers for routes that mux lacks. done is called when the request has ended.
func Authenticate(mux *http.ServeMux, admit func(r *http.Request, token string) (admitted *http.Request, done func(), err error)) http.Handler {
	mux.Handle("/", Handler(func(_ http.ResponseWriter, r *http.Request) error {
		return api.Errorf(api.CodeNotFound, "there is no route %s %.200s", r.Method, r.URL.Path)
	}))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// What a sandbox wrote must never be taken for a page.
		w.Header().Set("X-Content-Type-Options", "nosniff")
		token, isBearer := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
		if !isBearer {
			token = ""
		}
		admitted, done, err := admit(r, token)
		if err != nil {
			Handler(func(http.ResponseWriter, *http.Request) error { return err }).ServeHTTP(w, r)
			return
		}
		defer done()
		mux.ServeHTTP(w, admitted)
	})
}

// ErrBadToken is the answer to a token that is not known.
var ErrBadToken = api.Errorf(api.CodeUnauthenticated, "the token is missing or wrong; `godel env` on the server prints GODEL_TOKEN")

// SameToken compares in constant time. No token is the same as an empty one.
func SameToken(given, known string) bool {
	return known != "" && subtle.ConstantTimeCompare([]byte(given), []byte(known)) == 1
}

// RequireToken is Authenticate for one token.
func RequireToken(known string, mux *http.ServeMux) http.Handler {
	return Authenticate(mux, func(r *http.Request, token string) (*http.Request, func(), error) {
		if !SameToken(token, known) {
			return nil, nil, ErrBadToken
		}
		return r, func() {}, nil
	})
}

// Serve answers on listener until ctx ends, and then breaks off what is in progress. It breaks off
// a call whose request or answer stands still too: see Admit and BePatient.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	return newPacer(defaultLimits).serve(ctx, listener, handler)
}

func (p *pacer) serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	sampling, stop := context.WithCancel(ctx)
	defer stop()
	go p.run(sampling)
	server := &http.Server{
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			boundUnsent(conn)
			return ctx
		},
		Handler: p.pace(handler), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		BaseContext: func(net.Listener) context.Context { return context.WithValue(ctx, serverKey{}, ctx) },
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return ctx.Err()
}

type serverKey struct{}

// ShuttingDown tells the end of the server from that of the request's client.
func ShuttingDown(r *http.Request) bool {
	server, ok := r.Context().Value(serverKey{}).(context.Context)
	return ok && server.Err() != nil
}

// BoundBuffers limits what a connection between gateway and driver holds, so that what a crash of
// either one swallows is less than the output that the guest keeps for reattaching.
func BoundBuffers(conn net.Conn) {
	if tcp := tcpOf(conn); tcp != nil {
		_ = tcp.SetReadBuffer(256 << 10)
		_ = tcp.SetWriteBuffer(256 << 10)
	}
}

// boundUnsent limits what the kernel keeps for a client that does not read, and not what is on its way.
// A write then ends when a slow client has read a little, and not only after megabytes.
func boundUnsent(conn net.Conn) {
	tcp := tcpOf(conn)
	if tcp == nil {
		return
	}
	if raw, err := tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(socket uintptr) {
			_ = unix.SetsockoptInt(int(socket), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, 256<<10)
		})
	}
}

func tcpOf(conn net.Conn) *net.TCPConn {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	tcp, _ := conn.(*net.TCPConn)
	return tcp
}
