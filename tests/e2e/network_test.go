package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

// hostServer answers on the host's loopback, and returns its address with the rule for it.
func hostServer(t *testing.T, handler http.HandlerFunc) (address, rule string) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL, server.Listener.Addr().String()
}

func sayHello(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") }

func TestRulesStayWithinTheTeamsCeiling(t *testing.T) {
	t.Parallel()
	hosttest.RequireProgram(t, "curl", "curl")
	s := teamsStack(t)
	first, firstRule := hostServer(t, sayHello)
	second, secondRule := hostServer(t, sayHello)
	red := s.newTeam("red")
	red.fails(1, "ceiling", "spawn", "--allow", firstRule)
	s.fails(1, "max_allow", "team", "set", "red", "--max-allow", "http://example.com/path")

	s.godel("team", "set", "red", "--max-allow", firstRule)
	red.godel("template", "build", "online", "--allow", firstRule, "--setup", "curl -sS "+first+" > ~/fetched")
	id := red.spawn("--template", "online")
	assert.Equal(t, "hellohello", red.sh(id, "cat ~/fetched; curl -sS "+first))
	red.fails(1, "ceiling", "allow", id, secondRule)
	red.fails(22, "--allow "+secondRule, "exec", id, "--", "curl", "-fsS", strings.Replace(second, "127.0.0.1", "host.godel.internal", 1))

	// A change to the team reaches the sandboxes that it has.
	s.godel("team", "set", "red", "--max-allow", "none", "--allow", secondRule)
	await(t, "the team's rule", func() bool { return red.try("exec", id, "--", "curl", "-sS", second).stdout == "hello" })
	assert.NotZero(t, red.try("exec", id, "--", "curl", "-sS", first).code)
	assert.Equal(t, []string{firstRule}, red.lines("allow", id))
	assert.Empty(t, red.lines("allow", id, "--remove", "*"))
}

// webApp echoes WebSocket text, and otherwise says what it was sent.
const webApp = `
import base64, hashlib, http.server
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        key = self.headers["Sec-WebSocket-Key"]
        if key:
            accept = base64.b64encode(hashlib.sha1((key + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11").encode()).digest())
            self.wfile.write(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: " + accept + b"\r\n\r\n")
            length, mask = self.rfile.read(2)[1] & 127, self.rfile.read(4)
            self.wfile.write(bytes([129, length]) + bytes(byte ^ mask[at % 4] for at, byte in enumerate(self.rfile.read(length))))
            return
        self.send_response(200)
        self.send_header("Set-Cookie", "own=1")
        self.send_header("Set-Cookie", "wide=1; Domain=localhost")
        self.end_headers()
        self.wfile.write(f"{self.path} {self.headers['Cookie']} {self.headers['Godel-Preview']}".encode())
server = http.server.ThreadingHTTPServer(("127.0.0.1", 3000), Handler)
open("listening", "w")
server.serve_forever()`

func (s *stack) serveWebApp(flags ...string) (id string) {
	s.t.Helper()
	needsConfinement(s.t)
	id = s.spawn(flags...)
	hosttest.Require(s.t, s.try("exec", id, "--", "python3", "-V").code == 0, "python3 in a sandbox", "install the package python3")
	s.godel("exec", id, "--", "sh", "-c", `python3 -c "$1" >/dev/null 2>&1 & until [ -e listening ]; do sleep 0.02; done`, "sh", webApp)
	return id
}

// browser takes every name for the loopback, as browsers do below localhost.
func browser(t *testing.T) *http.Client {
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		_, port, _ := net.SplitHostPort(address)
		return new(net.Dialer).DialContext(ctx, network, "127.0.0.1:"+port)
	}}
	return &http.Client{Jar: jar, Transport: transport}
}

func visit(t *testing.T, with *http.Client, address string, namesAndValues ...string) response {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
	require.NoError(t, err)
	for index := 0; index < len(namesAndValues); index += 2 {
		request.Header.Set(namesAndValues[index], namesAndValues[index+1])
	}
	answer, err := with.Do(request)
	require.NoError(t, err)
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	require.NoError(t, err)
	assert.NotContains(t, fmt.Sprint(answer.Header["Set-Cookie"]), "wide")
	return response{answer.StatusCode, string(body)}
}

func TestPortForwardsUntilTheSandboxEnds(t *testing.T) {
	t.Parallel()
	s := upStack(t)
	id := s.serveWebApp("--idle-timeout", "1s")
	forwarding := s.start("port", id, "0:3000")
	forwarding.until("its address", func() bool { return strings.HasSuffix(forwarding.stdout.String(), "\n") })
	s.awaitState(id, api.Paused)
	answer, err := browser(t).Get("http://" + strings.TrimSpace(forwarding.stdout.String()) + "/page")
	require.NoError(t, err)
	defer answer.Body.Close()
	assert.Equal(t, http.StatusOK, answer.StatusCode)
	s.fails(1, "not a port", "port", id, "70000")
	s.godel("rm", "-f", id)
	assert.Contains(t, forwarding.wait().stderr, "has ended")
}

func TestPreviewNeedsItsLinkAndHasItsOwnOrigin(t *testing.T) {
	t.Parallel()
	s := teamsStack(t)
	s.newTeam("red")
	maker := s.as("--team", "red")
	id := maker.serveWebApp()
	preview := parse[api.Preview](t, maker.godel("port", id, "3000", "--preview", "--json"))
	link, err := url.Parse(preview.URL)
	require.NoError(t, err)
	origin, user := "http://"+link.Host, browser(t)
	assert.Equal(t, "3000-"+id+".localhost", link.Hostname())
	assert.NotContains(t, s.access()["GODEL_URL"], ":"+link.Port())

	assert.Equal(t, 401, visit(t, user, origin+"/").status)
	assert.Equal(t, 401, visit(t, user, preview.URL+"x").status)
	assert.Equal(t, 401, visit(t, user, origin+"/v1/sandboxes", "Authorization", "Bearer "+s.access()["GODEL_TOKEN"]).status)
	assert.Equal(t, 401, visit(t, user, strings.Replace(preview.URL, "3000-", "3001-", 1)).status)
	assert.Equal(t, response{200, "/?a=%20;b None None"}, visit(t, browser(t), preview.URL+"&a=%20;b"))
	assert.Equal(t, response{200, "/ None None"}, visit(t, browser(t), origin+"/", api.PreviewHeader, preview.Token))
	assert.Equal(t, response{200, "/ None None"}, visit(t, user, preview.URL, "Sec-Fetch-Mode", "navigate"))
	assert.Equal(t, response{200, "/next own=1 None"}, visit(t, user, origin+"/next"))
	assert.Equal(t, 403, visit(t, user, origin+"/", "Origin", "http://3000-sb-other.localhost:"+link.Port()).status)

	socket, _, err := websocket.Dial(t.Context(), origin+"/socket", &websocket.DialOptions{HTTPClient: user, HTTPHeader: http.Header{"Origin": {origin}}}) //nolint:bodyclose // The library does.
	require.NoError(t, err)
	defer func() { _ = socket.CloseNow() }()
	require.NoError(t, socket.Write(t.Context(), websocket.MessageText, []byte("ping")))
	_, echoed, err := socket.Read(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "ping", string(echoed))

	brief := parse[api.Preview](t, maker.godel("port", id, "3000", "--preview", "--ttl", "1s", "--json"))
	// A visit that is under way when its link expires is cut off, so none is made before then.
	require.LessOrEqual(t, time.Until(brief.ExpiresAt), 2*time.Second)
	await(t, "the link to expire", func() bool { return time.Now().After(brief.ExpiresAt) })
	assert.Equal(t, 401, visit(t, browser(t), origin+"/", api.PreviewHeader, brief.Token).status)
	s.as("--team", "red", "--role", "viewer").fails(1, "viewer", "port", id, "3000", "--preview")
	s.godel("token", "revoke", maker.caller().Token)
	assert.Equal(t, 401, visit(t, user, origin+"/").status)
}

func TestLinksCrossNodesButNotTeams(t *testing.T) {
	t.Parallel()
	hosttest.RequireProgram(t, "curl", "curl")
	s := newSplit(t, false)
	server := s.serveWebApp("--label", "role=web")
	second := start(t, s.godeld("worktree-driver", "--node", "other", "--nats-url", "nats://"+s.natsAddress))
	second.says("serving")
	const fetch = "curl -fsS http://web.role.label.godel.internal:3000/linked"
	id := s.spawn("--allow", "label:role=web:3000")
	assert.NotEqual(t, s.get(server).Node, s.get(id).Node)
	assert.Equal(t, "/linked None None", s.sh(id, fetch))

	red := s.newTeam("red", "--max-allow", "sandbox:*")
	stranger := red.spawn("--allow", "sandbox:*")
	assert.NotZero(t, red.try("exec", stranger, "--", "sh", "-c", fetch).code)
	assert.NotZero(t, red.try("exec", stranger, "--", "curl", "-fsS", "http://"+server+".sandbox.godel.internal:3000/").code)
	s.godel("rm", "-f", id, stranger)
	second.signal(syscall.SIGTERM)
	assert.Zero(t, second.wait().code)
}
