package cloud

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/coder/websocket"

	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/pkg/api"
)

// What E2B's proxy can say of a port.
var (
	ErrNotRunning = errors.New("E2B has no such sandbox running")
	ErrPortClosed = errors.New("nothing in the sandbox listens")
)

// pingInterval keeps load balancers from closing a connection that is idle.
const pingInterval = 25 * time.Second

func (c *Client) route(sandbox e2bwire.Sandbox, port int) (string, http.Header) {
	header := http.Header{e2bwire.SandboxHeader: {sandbox.SandboxID}, e2bwire.PortHeader: {strconv.Itoa(port)}}
	if port == e2bwire.EnvdPort {
		header.Set(e2bwire.AccessTokenHeader, sandbox.AccessToken)
	} else {
		header.Set(e2bwire.TrafficTokenHeader, sandbox.TrafficToken)
	}
	named := fmt.Sprintf("https://%d-%s.%s", port, sandbox.SandboxID, cmp.Or(sandbox.Domain, c.account.Domain))
	return strings.TrimSuffix(cmp.Or(c.account.SandboxURL, named), "/"), header
}

// Upload writes a file as root, from its content in gzip.
func (c *Client) Upload(ctx context.Context, sandbox e2bwire.Sandbox, path string, packed []byte) error {
	base, header := c.route(sandbox, e2bwire.EnvdPort)
	header.Set("Content-Type", "application/octet-stream")
	header.Set("Content-Encoding", "gzip")
	target := base + "/files?" + url.Values{"path": {path}, "username": {"root"}}.Encode()
	return repeat(ctx, func(ctx context.Context) error {
		return c.send(ctx, http.MethodPost, target, header, packed, func(*http.Response) error { return nil })
	})
}

// Run runs a command as root, perhaps more than once, and fails with its output unless it succeeds.
func (c *Client) Run(ctx context.Context, sandbox e2bwire.Sandbox, command ...string) error {
	base, header := c.route(sandbox, e2bwire.EnvdPort)
	header.Set("Content-Type", e2bwire.StreamType)
	header.Set("Connect-Protocol-Version", "1")
	(&http.Request{Header: header}).SetBasicAuth("root", "")
	var body bytes.Buffer
	if err := e2bwire.WriteMessage(&body, e2bwire.Start{Process: e2bwire.ProcessConfig{Cmd: command[0], Args: command[1:], Cwd: "/"}, Stdin: new(false)}); err != nil {
		return err
	}
	return repeat(ctx, func(ctx context.Context) error {
		return c.send(ctx, http.MethodPost, base+e2bwire.ProcessService+"Start", header, body.Bytes(), awaitEnd)
	})
}

func awaitEnd(response *http.Response) error {
	var complaint []byte
	for events := io.LimitReader(response.Body, maxAnswer); ; {
		var message e2bwire.ProcessMessage
		err := e2bwire.ReadMessage(events, &message)
		refused, answered := errors.AsType[*e2bwire.RPCError](err)
		switch event := message.Event; {
		case answered && refused.Code == "invalid_argument":
			return api.Invalidf("template", "on E2B it needs /bin/sh: %.500s", refused.Message)
		case err != nil:
			return unreachable(err)
		case event.Data != nil:
			complaint = append(complaint, event.Data.Stderr...)
		case event.End != nil && event.End.ExitCode != 0:
			return api.Invalidf("template", "the guest cannot be set up in it (%.100s): %.500s", event.End.Status, complaint)
		case event.End != nil:
			return nil
		}
	}
}

// Dial opens a WebSocket to a port, in one attempt. An error with no code may pass by itself.
func (c *Client) Dial(ctx context.Context, sandbox e2bwire.Sandbox, port int) (net.Conn, error) {
	base, header := c.route(sandbox, port)
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	socket, response, err := websocket.Dial(ctx, base, &websocket.DialOptions{HTTPClient: c.http, HTTPHeader: header}) //nolint:bodyclose // Dial has.
	if err != nil && response != nil && response.Body != nil {
		switch refused := readRefusal(response); {
		case strings.Contains(refused.wire.Message, "was not found"):
			return nil, ErrNotRunning
		case strings.Contains(refused.wire.Message, "port is not open"):
			return nil, ErrPortClosed
		case !worthRepeating(refused):
			return nil, refused
		}
	}
	if err != nil {
		return nil, err
	}
	life, end := context.WithCancel(context.Background())
	conn := &socketConn{websocket.NetConn(life, socket, websocket.MessageBinary), socket, end}
	go conn.keepAlive(life)
	return conn, nil
}

type socketConn struct {
	net.Conn
	socket *websocket.Conn
	end    func()
}

// Close does not wait for the other side, which may be paused.
func (s *socketConn) Close() error {
	s.end()
	return s.socket.CloseNow()
}

// keepAlive also ends a connection that has died without a word.
func (s *socketConn) keepAlive(life context.Context) {
	defer s.Close()
	for backoff.Sleep(life, pingInterval) == nil {
		bounded, cancel := context.WithTimeout(life, attemptTimeout)
		err := s.socket.Ping(bounded)
		if cancel(); err != nil {
			return
		}
	}
}
