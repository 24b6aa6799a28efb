package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
)

// upstreamProxy is the company's proxy, through which the node itself reaches the internet. It may be nil.
type upstreamProxy struct {
	url    *url.URL
	choose func(*url.URL) (*url.URL, error)
}

func parseUpstreamProxy(address, noProxy string) (*upstreamProxy, error) {
	if address == "" {
		return nil, nil
	}
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	parsed, err := url.Parse(address)
	if err != nil || parsed.Hostname() == "" || defaultPorts[parsed.Scheme] == "" {
		// The address is not quoted, because it may have a password.
		return nil, errors.New("the company proxy must be a URL such as http://user:password@proxy.example.com:3128")
	}
	parsed.Host = net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), defaultPorts[parsed.Scheme]))
	return &upstreamProxy{parsed, (&httpproxy.Config{HTTPSProxy: address, NoProxy: noProxy}).ProxyFunc()}, nil
}

func (c *upstreamProxy) serves(target netrule.Target) bool {
	if c == nil {
		return false
	}
	chosen, _ := c.choose(&url.URL{Scheme: "https", Host: target.String()})
	return chosen != nil
}

// dial is not judged: an administrator chose this address.
func (c *upstreamProxy) dial(ctx context.Context) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", c.url.Host)
	if err != nil {
		return nil, fmt.Errorf("the company's proxy does not answer: %w", err)
	}
	return conn, nil
}

// connect asks by name, which is what such a proxy has its own rules about.
func (c *upstreamProxy) connect(ctx context.Context, target netrule.Target, trust func() *tls.Config) (net.Conn, error) {
	conn, err := c.dial(ctx)
	if err != nil {
		return nil, err
	}
	raw := conn
	stop := context.AfterFunc(ctx, func() { _ = raw.Close() })
	if c.url.Scheme == "https" {
		config := trust().Clone()
		config.ServerName = c.url.Hostname()
		conn = tls.Client(conn, config)
	}
	err = c.askForTunnel(conn, target)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = raw.Close()
		return nil, err
	}
	return conn, nil
}

func (c *upstreamProxy) askForTunnel(conn net.Conn, target netrule.Target) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target.String()}, Host: target.String(), Header: http.Header{}}
	if user := c.url.User; user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return fmt.Errorf("asking the company's proxy: %w", err)
	}
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(byteByByte{conn}, maxHeaderSize)), request) //nolint:bodyclose // The body is the tunnel.
	if err != nil {
		return fmt.Errorf("reading the answer of the company's proxy: %w", err)
	}
	if response.StatusCode/100 != 2 {
		return api.Errorf(api.CodeForbidden, "the company's proxy answered %.200q", response.Status)
	}
	return nil
}

// byteByByte leaves in the connection what a server that speaks first has sent after the header.
type byteByByte struct{ from io.Reader }

func (b byteByByte) Read(into []byte) (int, error) { return b.from.Read(into[:min(len(into), 1)]) }
