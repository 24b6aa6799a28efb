// Package client is the Go client of Godel's gateway.
//
// Errors from the server are *api.Error. Once a Client has reached its server, it rides out a
// restart of it: calls are repeated where that is safe, and output carries on at the byte where it
// broke off. A Client is safe for concurrent use.
package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
	"unicode"

	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/internal/base/home"
	"godel.dev/godel/pkg/api"
)

// Client calls one gateway. Set its fields before the first call.
type Client struct {
	URL, Token string
	HTTP       *http.Client
	// CAFile is where FromEnvironment found that the installation's private authority is, if it has one.
	CAFile string
	// TraceParent, if set, is the W3C trace that calls belong to.
	TraceParent string
	// Patience is how long a call waits for a server that has gone away.
	Patience time.Duration
	// KeepPace makes a call that is over the team's rate wait too, as suits one of thousands.
	KeepPace bool

	reached atomic.Bool
}

// New returns a client of the gateway at serverURL.
func New(serverURL, token string) *Client {
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		DisableCompression: true, MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute,
	}
	return &Client{URL: strings.TrimRight(serverURL, "/"), Token: token, HTTP: &http.Client{Transport: transport}, Patience: time.Minute}
}

// Trust makes a client from New accept the authorities or certificates in a PEM text, in place of
// the system's. It reports whether there were any.
func (c *Client) Trust(certificates string) bool {
	roots := x509.NewCertPool()
	transport, ok := c.HTTP.Transport.(*http.Transport)
	if !ok || !roots.AppendCertsFromPEM([]byte(certificates)) {
		return false
	}
	transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	return true
}

// ErrNoStack is FromEnvironment's error when there is no server to call.
var ErrNoStack = errors.New("the local stack is not running; start it with `godel up`, or set GODEL_URL and GODEL_TOKEN")

// FromEnvironment returns a client of GODEL_URL with GODEL_TOKEN, or else of the local stack.
// GODEL_CA_FILE names the authorities that vouch for GODEL_URL, if the system's do not.
func FromEnvironment() (*Client, error) {
	serverURL, token := os.Getenv("GODEL_URL"), os.Getenv("GODEL_TOKEN")
	if strings.ContainsFunc(token, unicode.IsControl) {
		return nil, api.Invalidf("GODEL_TOKEN", "must be one line")
	}
	var client *Client
	var err error
	if serverURL == "" {
		client, err = local(token)
	} else {
		client, err = remote(serverURL, token)
	}
	if err != nil {
		return nil, err
	}
	client.TraceParent = os.Getenv("TRACEPARENT")
	return client, nil
}

func local(token string) (*Client, error) {
	state, err := home.Find()
	if err != nil {
		return nil, err
	}
	stack, running := state.Stack()
	if !running {
		return nil, ErrNoStack
	}
	client := New(stack.URL, cmp.Or(token, stack.Token))
	client.CAFile = stack.CAFile
	client.Trust(stack.Certificate)
	return client, nil
}

func remote(serverURL, token string) (*Client, error) {
	parsed, err := url.Parse(serverURL)
	if err != nil || parsed.Host == "" || !strings.HasPrefix(parsed.Scheme, "http") {
		return nil, api.Invalidf("GODEL_URL", "%q is not a URL like http://127.0.0.1:7070", serverURL)
	}
	client := New(serverURL, token)
	if client.CAFile = os.Getenv("GODEL_CA_FILE"); client.CAFile == "" || parsed.Scheme != "https" {
		return client, nil
	}
	content, err := os.ReadFile(client.CAFile)
	if err != nil {
		return nil, api.Invalidf("GODEL_CA_FILE", "cannot be read: %v", err)
	}
	if !client.Trust(string(content)) {
		return nil, api.Invalidf("GODEL_CA_FILE", "%s holds no PEM certificate", client.CAFile)
	}
	return client, nil
}

// Close drops idle connections.
func (c *Client) Close() { c.HTTP.CloseIdleConnections() }

// call is one HTTP request. At most one of json and body is set.
type call struct {
	method, path string
	query        url.Values
	header       http.Header
	json         any
	body         io.Reader
}

func sandboxPath(id string, rest ...string) string { return resourcePath("sandboxes", id, rest...) }

func resourcePath(collection, id string, rest ...string) string {
	parts := append([]string{id}, rest...)
	for index, part := range parts {
		// An id of dots would lead to another route.
		parts[index] = strings.ReplaceAll(url.PathEscape(part), ".", "%2E")
	}
	return "/v1/" + collection + "/" + strings.Join(parts, "/")
}

// unreachable is a call that did not get to the server, and so had no effect.
type unreachable struct{ error }

func (u unreachable) Unwrap() error { return u.error }

func (c *Client) open(ctx context.Context, call call) (io.ReadCloser, error) {
	response, err := c.send(ctx, call)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

func (c *Client) send(ctx context.Context, call call) (*http.Response, error) {
	if strings.Contains(call.path, "//") || strings.HasSuffix(call.path, "/") {
		return nil, api.Invalidf("id", "is empty")
	}
	if call.json != nil {
		encoded, err := api.Marshal(call.json)
		if err != nil {
			return nil, err
		}
		call.body = bytes.NewReader(encoded)
	}
	request, err := http.NewRequestWithContext(ctx, call.method, c.URL+call.path, call.body)
	if err != nil {
		return nil, err
	}
	request.URL.RawQuery = call.query.Encode()
	maps.Copy(request.Header, call.header)
	request.Header.Set("Authorization", "Bearer "+c.Token)
	if c.TraceParent != "" {
		request.Header.Set("Traceparent", c.TraceParent)
	}
	response, err := c.HTTP.Do(request)
	if err != nil {
		return nil, c.broken(ctx, err)
	}
	c.reached.Store(true)
	if response.StatusCode >= http.StatusBadRequest {
		defer response.Body.Close()
		// This is how a Go server that expects TLS answers a plain request. The gateway speaks HTTP/1.1.
		if response.StatusCode == http.StatusBadRequest && response.Proto == "HTTP/1.0" && request.URL.Scheme == "http" {
			return nil, api.Errorf(api.CodeInvalid, "the server at %s expects TLS; begin its URL with https://", c.URL)
		}
		return nil, api.ReadError(response.StatusCode, response.Body)
	}
	return response, nil
}

// broken describes a failure of the connection.
func (c *Client) broken(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "dial" {
		return unreachable{api.Errorf(api.CodeUnavailable, "no Godel server answers at %s (%v); is it up?", c.URL, failed.Err)}
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if errors.As(err, new(x509.UnknownAuthorityError)) && !c.reached.Load() {
		return api.Errorf(api.CodeUnavailable, "the server at %s is not trusted: %v; set GODEL_CA_FILE to its authority's certificate", c.URL, err)
	}
	// Waiting helps with a server that went away, but not with a bad certificate or the wrong protocol.
	if !c.reached.Load() && !wentAway(err) {
		return api.Errorf(api.CodeUnavailable, "the server at %s cannot be called: %v; check its URL", c.URL, err)
	}
	c.reached.Store(true)
	return api.Errorf(api.CodeUnavailable, "the connection to %s broke: %v", c.URL, err)
}

func wentAway(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// repeat calls try until the server has been unavailable for the client's patience. An attempt
// that lasted for a while shows that the server was back.
func (c *Client) repeat(ctx context.Context, worthRepeating func(error) bool, try func() error) error {
	const aWhile = 15 * time.Second
	var since time.Time
	for pause := backoff.New(10*time.Millisecond, 500*time.Millisecond); ; {
		began := time.Now()
		err := try()
		if since.IsZero() || time.Since(began) > aWhile {
			since = time.Now()
		}
		isEarly := c.KeepPace && api.HasCode(err, api.CodeRateLimited)
		if err == nil || (!isEarly && !worthRepeating(err)) || !c.reached.Load() || time.Since(since) >= c.Patience {
			return err
		}
		if pause.Wait(ctx) != nil {
			return ctx.Err()
		}
	}
}

func isUnavailable(err error) bool { return api.HasCode(err, api.CodeUnavailable) }

func isUnreachable(err error) bool { return errors.As(err, new(unreachable)) }

// once makes a call and decodes its answer into result, unless that is nil.
func (c *Client) once(ctx context.Context, call call, result any) error {
	body, err := c.open(ctx, call)
	if err != nil {
		return err
	}
	defer body.Close()
	content, err := io.ReadAll(body)
	if err != nil {
		return c.broken(ctx, err)
	}
	if result == nil {
		return nil
	}
	if err := json.Unmarshal(content, result); err != nil {
		return api.Errorf(api.CodeInternal, "the server at %s does not answer as Godel does (%v); check its URL", c.URL, err)
	}
	return nil
}

// fetch makes a call that is safe to repeat.
func fetch[T any](ctx context.Context, c *Client, call call) (result T, err error) {
	err = c.repeat(ctx, isUnavailable, func() error { return c.once(ctx, call, &result) })
	return result, err
}

// Health describes the server and its nodes.
func (c *Client) Health(ctx context.Context) (api.Health, error) {
	return fetch[api.Health](ctx, c, call{method: http.MethodGet, path: "/v1/health"})
}

// BusAccess returns a team's NATS credentials. The team "" is the caller's.
func (c *Client) BusAccess(ctx context.Context, team string) (api.BusAccess, error) {
	return fetch[api.BusAccess](ctx, c, call{method: http.MethodGet, path: "/v1/bus", query: url.Values{"team": {team}}})
}
