// Package httpupgrade turns an HTTP/1.1 request into a plain connection, which is how a sandbox's port
// is carried between a client, a gateway and a node.
package httpupgrade

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"strings"
	"time"

	"godel.dev/godel/internal/base/relay"
	"godel.dev/godel/pkg/api"
)

const protocol = "godel-port"

// Port reads the request's path value "port".
func Port(r *http.Request) (uint16, error) {
	port, err := strconv.ParseUint(r.PathValue("port"), 10, 16)
	if err != nil || port == 0 {
		return 0, api.Invalidf("port", "%.20q is not a number from 1 to 65535", r.PathValue("port"))
	}
	return uint16(port), nil
}

// connection reads through whatever has buffered the first bytes.
type connection struct {
	net.Conn
	reader io.Reader
}

func (c connection) Read(into []byte) (int, error) { return c.reader.Read(into) }
func (c connection) CloseWrite() error             { return relay.CloseWrite(c.Conn) }

// Dial has send make the request with this context and these headers. The connection outlives ctx.
func Dial(ctx context.Context, send func(context.Context, http.Header) (*http.Response, error)) (net.Conn, error) {
	var conn net.Conn
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { conn = got.Conn }})
	response, err := send(traced, http.Header{"Connection": {"Upgrade"}, "Upgrade": {protocol}})
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusSwitchingProtocols {
		defer response.Body.Close()
		return nil, api.ReadError(response.StatusCode, response.Body)
	}
	return connection{conn, response.Body}, nil
}

// DialNode connects to a port of a sandbox through its node's data listener.
func DialNode(ctx context.Context, transport http.RoundTripper, address, token, sandbox string, port uint16) (net.Conn, error) {
	return Dial(ctx, func(ctx context.Context, header http.Header) (*http.Response, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, address+"/v1/sandboxes/"+sandbox+"/ports/"+strconv.Itoa(int(port)), nil)
		if err != nil {
			return nil, err
		}
		request.Header = header
		request.Header.Set("Authorization", "Bearer "+token)
		response, err := transport.RoundTrip(request)
		if err != nil {
			return nil, api.Errorf(api.CodeUnavailable, "the node of %s cannot be reached: %v", sandbox, err)
		}
		return response, nil
	})
}

// Serve answers Dial, and joins the caller to what dial connects to until either ends, or the request's context.
func Serve(w http.ResponseWriter, r *http.Request, dial func(ctx context.Context, port uint16) (net.Conn, error)) error {
	port, err := Port(r)
	if err != nil {
		return err
	}
	if !strings.EqualFold(r.Header.Get("Upgrade"), protocol) {
		return api.Errorf(api.CodeInvalid, "send the headers `Connection: Upgrade` and `Upgrade: %s` over HTTP/1.1", protocol)
	}
	far, err := dial(r.Context(), port)
	if err != nil {
		return err
	}
	defer far.Close()
	near, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer context.AfterFunc(r.Context(), func() {
		relay.Reset(near)
		relay.Reset(far)
	})()
	_ = near.SetDeadline(time.Time{})
	// If this fails, so does the relay.
	_, _ = io.WriteString(near, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+protocol+"\r\n\r\n")
	// The server's own reader would end the request's context at a half-close.
	early := io.LimitReader(buffered, int64(buffered.Reader.Buffered()))
	relay.Join(connection{near, io.MultiReader(early, near)}, far)
	return nil
}
