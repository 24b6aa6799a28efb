package egress_test

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/base/relay"
	"godel.dev/godel/internal/node/egress"
	"godel.dev/godel/internal/testkit/imagetest"
	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

func (n *node) withTools(t *testing.T, policy egress.Policy, hooks egress.Hooks) *box {
	b := n.spawn(policy, hooks)
	b.require(t, "type curl python3", "curl and python3")
	return b
}

func python(program string) string {
	return "python3 - <<'END'\nimport errno, socket\n" + program + "\nEND\n"
}

func TestGuestCarriesPlainTCP(t *testing.T) {
	overBothCarriers(t, func(t *testing.T, n *node) {
		b := n.withTools(t, allow("a.example.test", publicAddress+":7", "["+publicAddress6+"]:7"), n.hooks())
		assert.Equal(t, "welcome", b.sh("head -1 < /dev/tcp/a.example.test/22"))
		assert.Equal(t, "True\nTrue\nTrue\nTrue", b.sh(python(`
import os
data = os.urandom(3 << 20)
for host, timeout in ("a.example.test", 30), ("`+publicAddress+`", None), ("::ffff:`+publicAddress+`", 30), ("`+publicAddress6+`", 30):
    if ":" in host and not open("/proc/net/if_inet6").read():
        host = "a.example.test"
    s = socket.create_connection((host, 7), timeout)
    s.sendall(data)
    s.shutdown(socket.SHUT_WR)
    print(s.makefile("rb").read() == data)`)))
	})
}

func TestGuestTellsWhichRuleIsMissing(t *testing.T) {
	overBothCarriers(t, func(t *testing.T, n *node) {
		b := n.withTools(t, allow("a.example.test:80", "missing.example.test"), n.hooks())
		for script, rule := range map[string]string{
			"curl -sS https://b.example.test":                                   "b.example.test:443",
			"curl -sSf http://b.example.test":                                   "b.example.test:80",
			direct + "curl -sS https://b.example.test":                          "b.example.test",
			direct + "curl -sS https://a.example.test":                          "a.example.test:443",
			direct + "curl -sS http://" + publicAddress:                         publicAddress + ":80",
			direct + "curl -sS http://host.godel.internal:1":                    "127.0.0.1:1",
			"getent hosts b.example.test":                                       "b.example.test",
			"curl -sS https://c.example.test 2> log || { head -1 log; false; }": "c.example.test:443",
		} {
			assert.Regexp(t, `^godel: .*; the sandbox needs --allow `+rule+`(\n|$)`, b.fails(script), script)
		}
		assert.Empty(t, b.fails("curl -sS https://b.example.test 2> /dev/null"))
		assert.Empty(t, b.fails("getent hosts missing.example.test"))
		assert.Equal(t, "godel: 44.0.0.1:80 is not allowed; the sandbox needs --allow 44.0.0.1:80\nEACCES EACCES", b.sh(python(
			`print(*[errno.errorcode[socket.socket().connect_ex(("`+publicAddress+`", 80))] for _ in range(2)])`)))
		assert.Equal(t, "0", b.sh(python(`
import os
os.close(2)
database = open("database", "w+")
socket.socket().connect_ex(("`+publicAddress+`", 80))
print(os.path.getsize("database"))`)))
	})
}

func TestGuestReportsAHostThatRefuses(t *testing.T) {
	overBothCarriers(t, func(t *testing.T, n *node) {
		b := n.withTools(t, allow("internet"), n.hooks())
		assert.Contains(t, b.fails("true < /dev/tcp/a.example.test/1"), "Connection refused")
		output := b.start(python(`
s = socket.create_connection(("a.example.test", 9), 30)
print("connected", flush=True)
s.recv(1)`))
		b.until(output, "connected")
		close(n.release)
		assert.Regexp(t, `(?s)^godel: a.example.test:9 is allowed, but cannot be reached.*ConnectionResetError`, b.until(output, ""))
	})
}

func TestGuestReachesTheHostsLoopbackOnlyByRule(t *testing.T) {
	overBothCarriers(t, func(t *testing.T, n *node) {
		b := n.withTools(t, egress.Policy{}, n.hooks())
		onHost := n.ports[80]
		_, port, _ := strings.Cut(onHost, ":")
		assert.NotContains(t, b.fails("curl -sS http://"+onHost+"/hello"), "godel")

		require.NoError(t, b.egress.SetPolicy(allow("localhost:"+port)))
		require.NoError(t, b.ServeEgress(t.Context(), b.egress))
		for _, host := range []string{onHost, "localhost:" + port, "host.godel.internal:" + port} {
			assert.Equal(t, "hello from "+host, b.sh("curl -sS http://"+host+"/hello"))
		}
		assert.NotContains(t, b.fails("curl -sS https://"+n.ports[443]), "godel")
		assert.Equal(t, "its own", b.sh(python(`
server = socket.create_server(("127.0.0.1", `+port+`))
socket.create_connection(("127.0.0.1", `+port+`)).sendall(b"its own")
print(server.accept()[0].recv(9).decode())`)))
	})
}

func TestGuestWaitsForItsDriverToReturn(t *testing.T) {
	overBothCarriers(t, func(t *testing.T, n *node) {
		b := n.withTools(t, allow("internet"), n.hooks())
		output := b.start("read; echo trying; curl -sS http://a.example.test/hello; " + direct + "curl -sS http://b.example.test/hello")
		require.NoError(t, b.Close())
		b.connect()
		output, err := b.Attach(t.Context(), output.Process.ID, 0)
		require.NoError(t, err)
		defer output.Close()
		require.NoError(t, b.Stdin(t.Context(), output.Process.ID, strings.NewReader("\n"), true))
		b.until(output, "trying")
		require.NoError(t, b.ServeEgress(t.Context(), b.egress))
		assert.Equal(t, "hello from a.example.test\nhello from b.example.test", b.until(output, ""))
	})
}

func TestGuestServesManyAtOnce(t *testing.T) {
	overBothCarriers(t, func(t *testing.T, n *node) {
		b := n.withTools(t, allow("internet"), n.hooks())
		// More in all than the limit, so a connection that was not given back would show.
		const fetches = "curl --no-progress-meter --parallel --parallel-immediate --parallel-max 100 -H Connection:close 'http://a.example.test/hello?[1-650]' | grep -c hello"
		assert.Equal(t, "650\n650", b.sh(fetches+"; "+direct+fetches))
	})
}

func TestGuestEndsWhatEitherSideDrops(t *testing.T) {
	overBothCarriers(t, func(t *testing.T, n *node) {
		dropped := make(chan struct{})
		n.ports[19] = listen(t, func(conn net.Conn) {
			_, _ = io.Copy(conn, rand.Reader)
			close(dropped)
		})
		b := n.withTools(t, allow("internet"), n.hooks())
		assert.Equal(t, "1000000", b.sh("head -c 1000000 < /dev/tcp/a.example.test/19 | wc -c"))
		<-dropped

		output := b.start("cat 2>&1 < /dev/tcp/a.example.test/22 || true; echo ended")
		b.until(output, "welcome")
		require.NoError(t, b.egress.SetPolicy(egress.Policy{}))
		assert.Contains(t, b.until(output, "ended"), "Connection reset")
	})
}

func TestGuestPortsAndLinks(t *testing.T) {
	overBothCarriers(t, func(t *testing.T, n *node) {
		server := n.withTools(t, egress.Policy{}, n.hooks())
		server.until(server.start(python(`
server = socket.create_server(("127.0.0.1", 5432))
print("ready", flush=True)
while True:
    client = server.accept()[0]
    client.sendall(client.makefile("rb").read().upper())
    client.close()`)), "ready")
		_, err := server.DialPort(t.Context(), 5433)
		assert.ErrorContains(t, err, "nothing in the sandbox listens on port 5433")
		var clients sync.WaitGroup
		for index := range 50 {
			clients.Go(func() {
				conn, err := server.DialPort(t.Context(), 5432)
				require.NoError(t, err)
				defer conn.Close()
				fmt.Fprintln(conn, "client", index)
				require.NoError(t, relay.CloseWrite(conn))
				assert.Equal(t, fmt.Sprint("CLIENT ", index), readLine(t, bufio.NewReader(conn)))
			})
		}
		clients.Wait()

		hooks := n.hooks()
		hooks.Link = func(ctx context.Context, link netrule.Link, port uint16) (net.Conn, error) {
			if link != (netrule.Link{Label: "role=db"}) {
				return nil, api.Errorf(api.CodeNotFound, "the team has no %s", link)
			}
			return server.DialPort(ctx, port)
		}
		b := n.spawn(allow("internet", "label:role=db:5432", "sandbox:gone:1"), hooks)
		assert.Equal(t, "SELECT", b.sh(python(`
s = socket.create_connection(("db.role.label.godel.internal", 5432))
s.sendall(b"select")
s.shutdown(socket.SHUT_WR)
print(s.makefile().read())`)))
		assert.Contains(t, b.fails("true < /dev/tcp/db.role.label.godel.internal/22"), "--allow label:role=db:22")
		assert.Contains(t, b.fails("curl -sSf http://other.sandbox.godel.internal:5432"), "--allow sandbox:other:5432")
		assert.Contains(t, b.fails("true < /dev/tcp/gone.sandbox.godel.internal/1"), "the team has no sandbox:gone")
	})
}

func TestGuestKeepsPrivateFilesOnTmpfs(t *testing.T) {
	overBothCarriers(t, func(t *testing.T, n *node) {
		b := n.spawn(egress.Policy{}, n.hooks())
		for _, value := range []string{"old", planted} {
			path, err := b.WritePrivate(t.Context(), "secrets/KEY", []byte(value))
			require.NoError(t, err)
			assert.Equal(t, "tmpfs\n400\n"+value, b.sh("set -- "+path+"; stat -f -c %T $1; stat -c %a $1; cat $1"))
		}
		_, err := b.WritePrivate(t.Context(), "../KEY", nil)
		assert.True(t, api.HasCode(err, api.CodeInvalid))
		b.sh("rm -rf /dev/shm/godel/secrets; ln -s /workspace /dev/shm/godel/secrets")
		_, err = b.WritePrivate(t.Context(), "secrets/KEY", []byte(planted))
		assert.Error(t, err)
		assert.Empty(t, b.sh("ls -A /workspace"))
	})
}

// layer is a driver.Tree of one folder.
type layer string

func (l layer) Layers(context.Context) ([]string, error)  { return []string{string(l)}, nil }
func (layer) Write(context.Context, string, string) error { return errors.ErrUnsupported }

func TestGuestInAnImage(t *testing.T) {
	overBothCarriers(t, func(t *testing.T, n *node) {
		root := t.TempDir()
		require.NoError(t, imagetest.Base(t, "bash").Write(root, n.driver.Describe().LayerOwner))
		n.shape.Image, n.workspace.Trees = true, map[string]driver.Tree{"/": layer(root)}
		for _, n.shape.User = range []int{0, 1234} {
			b := n.spawn(allow("a.example.test:22"), n.hooks())
			assert.Equal(t, "welcome", b.sh("read line < /dev/tcp/a.example.test/22; echo $line; test -s $SSL_CERT_FILE"))
			assert.Contains(t, b.fails("true < /dev/tcp/b.example.test/22"), "--allow b.example.test")
		}
	})
}
