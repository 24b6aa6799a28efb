package egress

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"strings"

	"golang.org/x/net/http/httpguts"

	"godel.dev/godel/internal/base/mask"
	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
)

// Placeholder is what a sandbox has instead of a secret. It is no secret itself, and stays the same
// over versions, restarts and forks. Its ending keeps one from being the start of another.
func Placeholder(name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("godel-secret-%s-%x", name, sum[:6])
}

// exchange is one request to a host that secrets are bound to.
type exchange struct {
	// echoes turns the values into placeholders again, also in answer to a request that had none.
	echoes *mask.Set
	// sent says that the request has a value in it.
	sent bool
}

// addSecrets replaces placeholders in header. It returns nil if no secret may go to target.
func (f *forwarder) addSecrets(header http.Header, scheme string, target netrule.Target) (*exchange, error) {
	known, err := f.setHeaders(header, scheme, target)
	if err != nil {
		return nil, err
	}
	var pairs []string
	sent := known != nil
	for _, bound := range f.sandbox.policy.Load().bound(target) {
		placeholder := Placeholder(bound.name)
		used := mentions(header, placeholder)
		if scheme != "https" && !bound.plainHTTP {
			if used {
				f.tell(fmt.Sprintf("the secret %s was not added to a request to %s, because it may only travel over HTTPS unless it is set with --plain-http", bound.name, target))
			}
			continue
		}
		value, err := f.sandbox.secret(bound.name)
		if err != nil && used {
			return nil, api.Errorf(api.CodeUnavailable, "the secret %s cannot be used: %v", bound.name, err)
		}
		known = append(known, mask.Secret{Value: value, Replacement: placeholder})
		if used {
			sent, pairs = true, append(pairs, placeholder, string(value))
			f.sandbox.decisions.add(api.NetworkDecision{Allowed: true, Host: target.Host(), Port: target.Port, Secret: bound.name})
		}
	}
	if known == nil {
		return nil, nil
	}
	replacer := strings.NewReplacer(pairs...)
	for _, values := range header {
		for index, original := range values {
			values[index] = replacer.Replace(original)
			if credentials, isBasic := basicCredentials(original); isBasic && replacer.Replace(credentials) != credentials {
				encoded := base64.StdEncoding.EncodeToString([]byte(replacer.Replace(credentials)))
				values[index] = original[:len(basic)] + encoded
				known = append(known, mask.Secret{Value: []byte(encoded), Replacement: original[len(basic):]})
			}
		}
	}
	return &exchange{echoes: mask.New(known...), sent: sent}, nil
}

func (s *Sandbox) secret(name string) ([]byte, error) {
	if s.hooks.Secret == nil {
		return nil, errors.New("this node has no secrets")
	}
	value, err := s.hooks.Secret(name)
	if value = bytes.TrimSpace(value); err == nil && !httpguts.ValidHeaderFieldValue(string(value)) {
		return nil, errors.New("its value cannot go in a header")
	}
	return value, err
}

const basic = "Basic "

func basicCredentials(value string) (string, bool) {
	if len(value) < len(basic) || !strings.EqualFold(value[:len(basic)], basic) {
		return "", false
	}
	decoded, err := base64.StdEncoding.DecodeString(value[len(basic):])
	return string(decoded), err == nil
}

func mentions(header http.Header, placeholder string) bool {
	for _, values := range header {
		for _, value := range values {
			if credentials, _ := basicCredentials(value); strings.Contains(value, placeholder) || strings.Contains(credentials, placeholder) {
				return true
			}
		}
	}
	return false
}

// serve keeps the response in a form in which an echo can be found.
func (e *exchange) serve(proxy *httputil.ReverseProxy, w http.ResponseWriter, r *http.Request) {
	// The transport then asks for gzip, and unpacks it as it arrives.
	r.Header.Del("Accept-Encoding")
	r.Header.Del("Sec-WebSocket-Extensions")
	if !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		r.Header.Del("Upgrade")
	}
	masked := &maskedResponse{ResponseWriter: w, exchange: e, body: e.echoes.Writer(w)}
	proxy.ModifyResponse = e.prepare
	proxy.ServeHTTP(masked, r)
	_ = masked.body.Flush()
	// What has been added by now is trailers.
	e.maskHeader(w.Header())
}

func (e *exchange) prepare(response *http.Response) error {
	if socket, upgraded := response.Body.(io.ReadWriteCloser); upgraded && response.StatusCode == http.StatusSwitchingProtocols {
		e.maskHeader(response.Header)
		response.Body = &maskedWebSocket{ReadWriteCloser: socket, masker: e.echoes.SameLengthStream()}
		return nil
	}
	if response.Body == http.NoBody {
		return nil
	}
	if encoding := response.Header.Get("Content-Encoding"); e.sent && encoding != "" && encoding != "identity" {
		return fmt.Errorf("the server answered in the encoding %.20q, which was not asked for and could hide a secret", encoding)
	}
	response.Header.Del("Content-Length")
	return nil
}

func (e *exchange) maskHeader(header http.Header) {
	for _, values := range header {
		for index, value := range values {
			values[index] = e.echoes.String(value)
		}
	}
}

// maskError is for errors that quote a malformed response. e may be nil.
func (e *exchange) maskError(err error) error {
	if _, ours := errors.AsType[*api.Error](err); e == nil || ours {
		return err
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

func (m *maskedResponse) Write(data []byte) (int, error) { return m.body.Write(data) }

func (m *maskedResponse) Unwrap() http.ResponseWriter { return m.ResponseWriter }
