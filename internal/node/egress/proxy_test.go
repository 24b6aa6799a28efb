package egress_test

import (
	"bufio"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/netip"
	"net/textproto"
	"net/url"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/base/relay"
	"godel.dev/godel/internal/node/egress"
	"godel.dev/godel/pkg/api"
)

// user is a client of a sandbox's proxy, with no guest between them.
type user struct {
	*world
	sandbox *egress.Sandbox
	address string
	client  *http.Client
	roots   *x509.CertPool
}

func (w *world) user(config egress.Config, policy egress.Policy) *user {
	proxy, err := egress.New(config)
	require.NoError(w.t, err)
	u := &user{world: w}
	u.sandbox, err = proxy.Sandbox(policy, w.hooks())
	require.NoError(w.t, err)
	w.t.Cleanup(u.sandbox.Close)
	u.address = listen(w.t, func(conn net.Conn) { u.sandbox.ServeProxy(conn, func(string) {}) })
	files, err := proxy.TrustFiles()
	require.NoError(w.t, err)
	u.roots = x509.NewCertPool()
	require.True(w.t, u.roots.AppendCertsFromPEM(files["public/ca-extra.pem"]))
	u.client = &http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(&url.URL{Host: u.address}), TLSClientConfig: &tls.Config{RootCAs: u.roots}}}
	w.t.Cleanup(u.client.CloseIdleConnections)
	return u
}

func newUser(t *testing.T, policy egress.Policy) *user {
	w := newWorld(t)
	return w.user(w.config(), policy)
}

func (u *user) request(ctx context.Context, address, authorization string) *http.Request {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	require.NoError(u.t, err)
	request.Header.Set("Authorization", authorization)
	return request
}

// get returns the body, or the error's text.
func (u *user) get(address, authorization string) string {
	return u.do(u.request(u.t.Context(), address, authorization))
}

func (u *user) do(request *http.Request) string {
	response, err := u.client.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(u.t, err)
	return strings.TrimSpace(string(body))
}

// send writes text to the proxy and returns the status line.
func (u *user) send(text string) (status string, conn net.Conn, rest *bufio.Reader) {
	conn, err := net.Dial("tcp", u.address)
	require.NoError(u.t, err)
	u.t.Cleanup(func() { _ = conn.Close() })
	require.NoError(u.t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = io.WriteString(conn, text)
	require.NoError(u.t, err)
	rest = bufio.NewReader(conn)
	status = readLine(u.t, rest)
	_, err = textproto.NewReader(rest).ReadMIMEHeader()
	require.NoError(u.t, err)
	return status, conn, rest
}

func (u *user) connect(target string) (string, net.Conn, *bufio.Reader) {
	return u.send("CONNECT " + target + " HTTP/1.1\r\n\r\n")
}

func TestDeniedByDefault(t *testing.T) {
	u := newUser(t, egress.Policy{})
	const why = "godel: a.example.test:443 is not allowed; the sandbox needs --allow a.example.test:443"
	status, _, rest := u.connect("a.example.test:443")
	assert.Equal(t, "HTTP/1.1 403 "+why, status)
	assert.Equal(t, why, readLine(t, rest))
	assert.Contains(t, u.get("http://a.example.test/hello", ""), "--allow a.example.test:80")
	assert.ErrorContains(t, u.sandbox.Lookup("a.example.test"), "--allow a.example.test")
	u.sandbox.Close()
	assert.Empty(t, u.resolved, "a lookup would carry data out")
	assert.Empty(t, u.dialed)
	assert.Equal(t, 1, u.decided()[api.NetworkDecision{Host: "a.example.test", Port: 443, Rule: "a.example.test:443", Refusal: api.RefusedNoRule}])
}

func TestAllowedRequests(t *testing.T) {
	u := newUser(t, allow("*.example.test"))
	u.mux.HandleFunc("/mirror/", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprint(w, r.Method, " ", r.RequestURI, " ", len(body), " ", r.Header.Get("X-Forwarded-For"))
	})
	for _, scheme := range []string{"http", "https"} {
		for _, host := range []string{"a.example.test", "b.example.test"} {
			assert.Equal(t, "hello from "+host, u.get(scheme+"://"+host+"/hello", ""))
		}
		request, err := http.NewRequest(http.MethodPut, scheme+"://a.example.test/mirror/@a%2fb?x=1;y=%zz", strings.NewReader(strings.Repeat("x", 3<<20)))
		require.NoError(t, err)
		request.Header.Set("X-Forwarded-For", "me")
		request.Header.Set("Expect", "100-continue")
		assert.Equal(t, "PUT /mirror/@a%2fb?x=1;y=%zz 3145728 me", u.do(request))
		assert.Equal(t, "ping", u.overWebSocket(scheme+"://a.example.test/socket", "", "ping"))
	}
	// Some clients leave TLS to the proxy.
	_, _, rest := u.send("GET https://a.example.test/hello HTTP/1.0\r\n\r\n")
	assert.Equal(t, "hello from a.example.test", readLine(t, rest))

	_, conn, rest := u.send("CONNECT a.example.test:7 HTTP/1.1\r\n\r\nsent early\n")
	require.NoError(t, relay.CloseWrite(conn))
	assert.Equal(t, "sent early", readLine(t, rest))
}

func (u *user) overWebSocket(address, authorization, message string) string {
	ctx, cancel := context.WithTimeout(u.t.Context(), patience)
	defer cancel()
	socket, _, err := websocket.Dial(ctx, address, &websocket.DialOptions{ //nolint:bodyclose // The library closes it.
		HTTPClient: u.client, HTTPHeader: http.Header{"Authorization": {authorization}}, CompressionMode: websocket.CompressionContextTakeover,
	})
	require.NoError(u.t, err)
	defer func() { _ = socket.CloseNow() }()
	socket.SetReadLimit(-1)
	require.NoError(u.t, socket.Write(ctx, websocket.MessageText, []byte(message)))
	_, reply, err := socket.Read(ctx)
	require.NoError(u.t, err)
	return string(reply)
}

func TestLargeDownloads(t *testing.T) {
	u := newUser(t, allow("internet"))
	content := strings.Repeat(rand.Text(), 200_000)
	u.mux.HandleFunc("/large", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(len(content)))
		fmt.Fprint(w, content[:len(content)-len(r.URL.RawQuery)])
	})
	for range 2 {
		assert.True(t, content == u.get("http://a.example.test/large", ""))
		assert.Equal(t, "hello from a.example.test", u.get("http://a.example.test/hello", ""))
	}
	response, err := u.client.Get("http://a.example.test/large?cut")
	require.NoError(t, err)
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
}

func TestFailuresSayWhy(t *testing.T) {
	u := newUser(t, allow("internet"))
	for request, want := range map[string]string{
		"CONNECT a.example.test:1 HTTP/1.1":        "502 godel: a.example.test:1 is allowed, but cannot be reached: connection refused",
		"CONNECT missing.example.test:80 HTTP/1.1": "502 godel: there is no host named missing.example.test",
		"CONNECT a.example.test HTTP/1.1":          "400 godel: a connection needs a port",
		"CONNECT 2130706433:80 HTTP/1.1":           "400 godel: \"2130706433\" is not a host's name",
		"GET /hello HTTP/1.0":                      "400 godel: this is the sandbox's proxy",
	} {
		status, _, _ := u.send(request + "\r\n\r\n")
		assert.Contains(t, status, want)
	}
}

func TestTheAddressThatIsDialledIsJudged(t *testing.T) {
	w := newWorld(t)
	open, godels := netip.MustParseAddrPort(w.ports[80]), netip.MustParseAddrPort(w.ports[443])
	config := w.config()
	config.Listeners = func() []netip.AddrPort { return []netip.AddrPort{godels} }
	u := w.user(config, allow("internet"))
	local := fmt.Sprintf("http://local.example.test:%d/hello", open.Port())
	assert.Contains(t, u.get(local, ""), "leads to 127.0.0.1, which is a loopback address; the sandbox needs --allow "+open.String())
	assert.Equal(t, "hello from mixed.example.test", u.get("http://mixed.example.test/hello", ""))
	w.lock.Lock()
	assert.Equal(t, "[44.0.0.2:80 44.0.0.1:80]", fmt.Sprint(w.dialed))
	w.lock.Unlock()

	require.NoError(t, u.sandbox.SetPolicy(allow("internet", "localhost")))
	assert.Contains(t, u.get(local, ""), "hello from")
	assert.Contains(t, u.get("https://"+godels.String(), ""), "one of Godel's own servers")
}

func TestSetPolicyResetsWhatItNoLongerAllows(t *testing.T) {
	u := newUser(t, allow("a.example.test", "b.example.test"))
	_, _, dropped := u.connect("a.example.test:22")
	_, conn, kept := u.connect("b.example.test:22")
	readLine(t, dropped)
	readLine(t, kept)
	download, err := u.client.Get("http://a.example.test/bytes/1000000000000")
	require.NoError(t, err)
	defer download.Body.Close()

	assert.ErrorContains(t, u.sandbox.SetPolicy(allow("not a rule")), "not a rule")
	require.NoError(t, u.sandbox.SetPolicy(allow("b.example.test")))
	_, err = dropped.ReadByte()
	assert.ErrorContains(t, err, "reset")
	_, err = io.Copy(io.Discard, download.Body)
	assert.Error(t, err)
	fmt.Fprintln(conn, "still here")
	assert.Equal(t, "still here", readLine(t, kept))

	u.sandbox.Close()
	_, err = kept.ReadByte()
	assert.ErrorContains(t, err, "reset")
}

func TestConnectionsAreBounded(t *testing.T) {
	u := newUser(t, allow("internet"))
	var last net.Conn
	for range egress.MaxConnections {
		var status string
		status, last, _ = u.connect("a.example.test:22")
		require.Contains(t, status, "200")
	}
	status, _, _ := u.connect("a.example.test:22")
	assert.Contains(t, status, "503 godel: the sandbox has 512 connections open")
	require.NoError(t, last.Close())
	require.Eventually(t, func() bool { return strings.HasPrefix(u.get("http://a.example.test/hello", ""), "hello") }, patience, poll)
}

func TestAnIdleSandboxIsSmall(t *testing.T) {
	w := newWorld(t)
	proxy, err := egress.New(w.config())
	require.NoError(t, err)
	before := runtime.NumGoroutine()
	allocations := testing.AllocsPerRun(1000, func() { _, err = proxy.Sandbox(egress.Policy{}, egress.Hooks{}) })
	require.NoError(t, err)
	assert.Less(t, allocations, 10.0)
	assert.Less(t, runtime.NumGoroutine(), before+100)
}

func TestSecretGoesOnlyToItsHosts(t *testing.T) {
	u := newUser(t, withKey("api.example.test"))
	for address, want := range map[string]struct{ arrives, issuer string }{
		"https://api.example.test/hello":   {planted, "Godel egress"},
		"https://other.example.test/hello": {placeholder, "the world"},
		"http://api.example.test/hello":    {placeholder, ""},
	} {
		response, err := u.client.Do(u.request(t.Context(), address, "Bearer "+placeholder))
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, "Bearer "+want.arrives, u.lastCredentials(), address)
		if want.issuer != "" {
			assert.Contains(t, response.TLS.PeerCertificates[0].Issuer.CommonName, want.issuer)
		}
	}

	request := u.request(t.Context(), "https://api.example.test/hello", "Bearer "+placeholder)
	request.Host = "other.example.test"
	assert.Contains(t, u.do(request), "came on a connection to api.example.test:443")
	_, _, rest := u.connect("api.example.test:22")
	assert.Equal(t, "welcome", readLine(t, rest), "a server that speaks first")

	plain := withKey()
	plain.Secrets = map[string]api.SecretBinding{"KEY": {Hosts: []string{"api.example.test"}, PlainHTTP: true}, "GONE": {Hosts: []string{"api.example.test"}}}
	require.NoError(t, u.sandbox.SetPolicy(plain))
	u.get("http://api.example.test/hello", placeholder)
	assert.Equal(t, planted, u.lastCredentials())
	assert.Contains(t, u.get("https://api.example.test/hello", egress.Placeholder("GONE")), "the secret GONE cannot be used: it was removed")

	require.NoError(t, u.sandbox.SetPolicy(allow("internet")))
	u.get("https://api.example.test/hello", placeholder)
	assert.Equal(t, placeholder, u.lastCredentials())
	u.sandbox.Close()
	assert.Equal(t, 1, u.decided()[api.NetworkDecision{Allowed: true, Host: "api.example.test", Port: 443, Secret: "KEY"}])
}

func TestSecretNeedsAVerifiedServer(t *testing.T) {
	u := newUser(t, withKey("api.impostor.test"))
	assert.Contains(t, u.get("https://api.impostor.test/hello", placeholder), "certificate is valid for")
	config := u.config()
	config.ExtraCAs = nil
	u = u.user(config, withKey("api.example.test"))
	assert.Contains(t, u.get("https://api.example.test/hello", placeholder), "certificate")
	assert.Empty(t, u.seen)
}

func TestEchoesBecomePlaceholders(t *testing.T) {
	overEachMix(t, testEchoes)
}

func testEchoes(t *testing.T, u *user, server string) {
	basic := func(password string) string {
		return "Basic " + base64.StdEncoding.EncodeToString([]byte("me:"+password))
	}
	for sent, arrives := range map[string]string{"Bearer " + placeholder: "Bearer " + planted, basic(placeholder): basic(planted)} {
		var hinted string
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(_ int, header textproto.MIMEHeader) error {
			hinted = header.Get("X-Echo")
			return nil
		}})
		response, err := u.client.Do(u.request(ctx, server+"/echo", sent))
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, arrives, u.lastCredentials())
		assert.Equal(t, []string{sent, sent, sent + "\n", sent}, []string{hinted, response.Header.Get("X-Echo"), string(body), response.Trailer.Get("X-Late")})
	}
	for _, length := range []int{1, 200, 70_000} {
		// The end could be the start of the value, and must arrive all the same.
		message := strings.Repeat("x", length) + planted[:3]
		assert.Equal(t, strings.Repeat("*", len(planted))+message, u.overWebSocket(server+"/socket", placeholder, message))
	}

	u.mux.HandleFunc("/packed", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "br")
		fmt.Fprint(w, "opaque")
	})
	assert.Contains(t, u.get(server+"/packed", placeholder), "could hide a secret")
}

func TestEchoInAMalformedResponse(t *testing.T) {
	u := newUser(t, withKey("api.example.test"))
	u.mux.HandleFunc("/broken", func(w http.ResponseWriter, r *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, r.Header.Get("Authorization"), "\r\n\r\n")
	})
	assert.Contains(t, u.get("https://api.example.test/broken", placeholder), `malformed HTTP response "`+placeholder)
}

func TestEventsAreNotBuffered(t *testing.T) {
	overEachMix(t, testEvents)
}

func testEvents(t *testing.T, u *user, server string) {
	pieces := make(chan string, 2)
	defer close(pieces)
	u.mux.HandleFunc("/events", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for piece := range pieces {
			fmt.Fprint(w, piece)
			_ = http.NewResponseController(w).Flush()
		}
	})
	pieces <- "data: one\n\ndata: " + planted[:9]
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	response, err := u.client.Do(u.request(ctx, server+"/events", placeholder))
	require.NoError(t, err)
	defer response.Body.Close()
	events := bufio.NewReader(response.Body)
	assert.Equal(t, []string{"data: one", ""}, []string{readLine(t, events), readLine(t, events)})
	pieces <- planted[9:] + "\n\n"
	assert.Equal(t, "data: "+placeholder, readLine(t, events))
}

func TestCompanyProxy(t *testing.T) {
	w := newWorld(t)
	asked := make(chan string, 10)
	company := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		asked <- r.Method + " " + r.RequestURI
		switch {
		case r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte("me:p@ss")):
			rw.WriteHeader(http.StatusProxyAuthRequired)
		case r.Method != http.MethodConnect:
			fmt.Fprint(rw, "from the company")
		default:
			conn, _, _ := http.NewResponseController(rw).Hijack()
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n")
			upstream, _ := net.Dial("tcp", w.ports[443])
			relay.Join(conn, upstream)
		}
	}))
	t.Cleanup(company.Close)
	config := w.config()
	config.CompanyProxy, config.NoProxy = "me:p%40ss@"+company.Listener.Addr().String(), "direct.example.test"
	u := w.user(config, withKey("api.example.test"))

	assert.Equal(t, "hello from missing.example.test", u.get("https://missing.example.test/hello", ""))
	assert.Equal(t, "CONNECT missing.example.test:443", <-asked)
	assert.Equal(t, "from the company", u.get("http://a.example.test/hello", ""))
	assert.Equal(t, "GET http://a.example.test/hello", <-asked)
	u.get("https://api.example.test/hello", placeholder)
	assert.Equal(t, "CONNECT api.example.test:443", <-asked)
	assert.Equal(t, planted, u.lastCredentials())
	assert.Equal(t, "hello from direct.example.test", u.get("https://direct.example.test/hello", ""))
	assert.Contains(t, u.get("https://mixed.example.test/hello", ""), "a loopback address")
	assert.Empty(t, asked)

	config.CompanyProxy = company.URL
	assert.Contains(t, w.user(config, allow("internet")).get("https://a.example.test", ""), `the company's proxy answered "407`)
	config.CompanyProxy = "socks5://me:hidden@proxy.example.test"
	_, err := egress.New(config)
	require.ErrorContains(t, err, "must be a URL")
	assert.NotContains(t, err.Error(), "hidden")
}

func TestAuthorityOutlivesTheProxy(t *testing.T) {
	config := newWorld(t).config()
	files := func() map[string][]byte {
		proxy, err := egress.New(config)
		require.NoError(t, err)
		files, err := proxy.TrustFiles()
		require.NoError(t, err)
		return files
	}
	first := files()
	assert.Equal(t, first, files())
	for _, content := range first {
		assert.NotContains(t, string(content), "PRIVATE KEY")
	}
}
