package egress

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"sync/atomic"

	"godel.dev/godel/internal/base/relay"
)

// bulkSize is the length from which not copying a body is worth the loss of a kept connection.
const bulkSize = 4 << 20

// detachableConn can be taken back from the transport, to which it then seems to have ended.
type detachableConn struct {
	*heldConn
	detached atomic.Bool
	// forget stops the wait for the end of the client's connection.
	forget func() bool
}

func (l *detachableConn) Read(into []byte) (int, error) {
	if l.detached.Load() {
		return 0, io.EOF
	}
	return l.heldConn.Read(into)
}

func (l *detachableConn) Close() error {
	if l.forget(); l.detached.Load() {
		return nil
	}
	return l.heldConn.Close()
}

// serveDownload is proxy.ServeHTTP for a GET, but leaves a large body that is not encrypted to the kernel.
func serveDownload(proxy *httputil.ReverseProxy, w http.ResponseWriter, r *http.Request) {
	var lent *detachableConn
	var rest *readAhead
	trace := &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { lent, _ = got.Conn.(*detachableConn) }}
	// A GET with no secret needs nothing of the ModifyResponse that this replaces.
	proxy.ModifyResponse = func(response *http.Response) error {
		if lent != nil && response.StatusCode == http.StatusOK && response.ContentLength >= bulkSize {
			lent.detached.Store(true)
			rest = &readAhead{ReadCloser: response.Body, left: response.ContentLength}
			response.Body = rest
		}
		return nil
	}
	defer func() {
		if rest != nil {
			_ = lent.heldConn.Close()
		}
	}()
	proxy.ServeHTTP(w, r.WithContext(httptrace.WithClientTrace(r.Context(), trace)))
	if rest != nil {
		defer context.AfterFunc(r.Context(), func() { _ = lent.heldConn.Close() })()
		// This reaches heldConn.ReadFrom. If the body falls short, net/http closes the connection.
		_, _ = io.CopyN(w, lent.heldConn, rest.left)
	}
}

// readAhead is the part of a body that the transport had read when its connection was detached.
type readAhead struct {
	io.ReadCloser
	left int64
}

func (r *readAhead) Read(into []byte) (int, error) {
	count, err := r.ReadCloser.Read(into)
	if r.left -= int64(count); errors.Is(err, io.ErrUnexpectedEOF) {
		err = io.EOF
	}
	return count, err
}

func (c *heldConn) ReadFrom(source io.Reader) (int64, error) {
	if limited, isLimited := source.(*io.LimitedReader); isLimited {
		if from, isConn := limited.R.(net.Conn); isConn {
			count, err := relay.CopyN(c, from, limited.N)
			limited.N -= count
			return count, err
		}
	}
	return io.Copy(c.Conn, source)
}
