package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"strings"

	"godel.dev/godel/internal/base/mask"
	"godel.dev/godel/pkg/api"
)

// exchange is one request to a host that secrets are bound to.
type exchange struct {
	// echoes turns the values into placeholders again, also in answer to a request that had none.
	echoes *mask.Set
	// sent says that the request has a value in it.
	sent bool
	// framed says that the response's body is masked frame by frame as it is read, and not as it is written.
	framed bool
}

// serve keeps the response in a form in which an echo can be found.
func (e *exchange) serve(proxy *httputil.ReverseProxy, w http.ResponseWriter, r *http.Request) {
	// The transport then asks for gzip, and unpacks it as it arrives.
	r.Header.Del("Accept-Encoding")
	r.Header.Del("Sec-WebSocket-Extensions")
	if !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		r.Header.Del("Upgrade")
	}
	for _, name := range []string{"Grpc-Accept-Encoding", "Connect-Accept-Encoding"} {
		if r.Header.Get(name) != "" {
			r.Header.Set(name, "identity")
		}
	}
	masked := &maskedResponse{ResponseWriter: w, exchange: e, body: e.echoes.Writer(w)}
	proxy.ServeHTTP(masked, r)
	_ = masked.body.Flush()
	// What has been added by now is trailers.
	e.maskHeader(w.Header())
}

// prepare settles how the body of a response is masked. e may be nil.
func (e *exchange) prepare(response *http.Response) error {
	if e == nil {
		return nil
	}
	if socket, upgraded := response.Body.(io.ReadWriteCloser); upgraded && response.StatusCode == http.StatusSwitchingProtocols {
		e.maskHeader(response.Header)
		response.Body = maskWebSocket(socket, e.echoes)
		return nil
	}
	if response.ContentLength == 0 || response.Request.Method == http.MethodHead || response.StatusCode == http.StatusNotModified {
		return nil
	}
	if encoding := response.Header.Get("Content-Encoding"); e.sent && encoding != "" && encoding != "identity" {
		return fmt.Errorf("the server answered in the encoding %.20q, which was not asked for and could hide a secret", encoding)
	}
	response.Header.Del("Content-Length")
	if e.framed = hasMessages(response.Header); e.framed {
		e.maskMessages(response)
	}
	return nil
}

func (e *exchange) maskHeader(header http.Header) {
	for name, values := range header {
		for index, value := range values {
			// Binary metadata must stay base64, and often holds a message with lengths in it.
			if _, plain, encoding := decodeValue(name, value); isBinaryMetadata(name) && plain != "" {
				stars := e.echoes.SameLengthStream()
				values[index] = encoding.EncodeToString(stars.Flush(stars.Append(nil, []byte(plain))))
			} else {
				values[index] = e.echoes.String(value)
			}
		}
	}
}

// maskError is for errors that quote a malformed response. e may be nil.
func (e *exchange) maskError(err error) error {
	if _, ours := errors.AsType[*api.Error](err); e == nil || ours {
		return err
	}
	if errors.Is(err, context.Canceled) {
		return context.Canceled
	}
	return errors.New(e.echoes.String(err.Error()))
}

type maskedResponse struct {
	http.ResponseWriter
	exchange *exchange
	body     *mask.Writer
}

func (m *maskedResponse) WriteHeader(status int) {
	m.exchange.maskHeader(m.Header())
	m.ResponseWriter.WriteHeader(status)
}

func (m *maskedResponse) Write(data []byte) (int, error) {
	if m.exchange.framed {
		return m.ResponseWriter.Write(data)
	}
	return m.body.Write(data)
}

func (m *maskedResponse) Unwrap() http.ResponseWriter { return m.ResponseWriter }
