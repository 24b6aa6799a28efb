package egress_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"godel.dev/godel/internal/node/egress"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	worktree "godel.dev/godel/services/worktree-driver"
)

var programs string

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "fetch" {
		fetch(os.Args[2:])
		return
	}
	var remove func()
	var err error
	if programs, remove, err = hosttest.BuildPrograms("godel-guest"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		remove()
		os.Exit(code)
	}))
}

// node is a worktree driver and its proxy.
type node struct {
	*world
	driver driver.Driver
	proxy  *egress.Proxy
	// remote hides that the guests' connections are Unix sockets, as on other backends.
	remote    bool
	shape     driver.Shape
	workspace driver.Workspace
}

func newNode(t testing.TB, remote bool) *node {
	n := &node{world: newWorld(t), remote: remote, shape: driver.Shape{Isolation: api.IsolationProcess, Resources: api.DefaultResources}}
	n.workspace.GitConfig = "[user]\nname = a\nemail = a@example.test\n"
	var err error
	n.driver, err = worktree.Open(t.Context(), driver.Settings{Dir: t.TempDir(), Guest: filepath.Join(programs, "godel-guest")})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, n.driver.Close()) })
	missing := n.driver.Describe().Capabilities.Missing[api.IsolationProcess]
	hosttest.Require(t, missing == "", "confinement", missing)
	n.proxy, err = egress.New(n.config())
	require.NoError(t, err)
	return n
}

// overBothCarriers runs a test with descriptors passed, and with bytes copied.
func overBothCarriers(t *testing.T, test func(*testing.T, *node)) {
	for name, remote := range map[string]bool{"Local": false, "Remote": true} {
		t.Run(name, func(t *testing.T) { test(t, newNode(t, remote)) })
	}
}

// box is a jailed sandbox.
type box struct {
	*node
	*guestclient.Client
	egress *egress.Sandbox
	name   string
	key    []byte
}

func (n *node) spawn(policy egress.Policy, hooks egress.Hooks) *box {
	t, ctx := n.t, n.t.Context()
	b := &box{node: n, name: strings.ToLower(rand.Text()), key: []byte(rand.Text())}
	t.Cleanup(func() { assert.NoError(t, n.driver.Destroy(context.Background(), b.name)) })
	require.NoError(t, n.driver.Create(ctx, b.name, b.key, n.shape))
	binding, err := n.driver.Bind(ctx, b.name, n.workspace)
	require.NoError(t, err)
	b.egress, err = n.proxy.Sandbox(policy, hooks)
	require.NoError(t, err)
	t.Cleanup(b.egress.Close)
	b.connect()

	maps.Copy(binding.Env, egress.Environment())
	if n.proxy.NeedsTrust(policy) {
		maps.Copy(binding.Env, egress.TrustEnvironment())
		files, err := n.proxy.TrustFiles()
		require.NoError(t, err)
		for name, content := range files {
			_, err := b.WritePrivate(ctx, name, content)
			require.NoError(t, err)
		}
	}
	binding.Env["KEY"] = placeholder
	require.NoError(t, b.Claim(ctx, guestclient.Identity{SandboxID: b.name, Env: binding.Env, Egress: b.egress}))
	return b
}

func (b *box) connect() {
	conn, err := b.driver.Dial(b.t.Context(), b.name)
	require.NoError(b.t, err)
	if b.remote {
		conn = struct{ net.Conn }{conn}
	}
	client, err := guestclient.New(b.t.Context(), conn, b.key)
	require.NoError(b.t, err)
	b.t.Cleanup(func() { _ = client.Close() })
	b.Client = client
}

// direct takes the proxy's variables away from the rest of a script.
const direct = "unset HTTP_PROXY HTTPS_PROXY http_proxy https_proxy; "

func (b *box) start(script string) *guestclient.Output {
	output, err := b.Exec(b.t.Context(), api.Exec{Command: []string{"bash", "-ec", script}, Timeout: api.Duration(2 * patience), Stdin: true})
	require.NoError(b.t, err)
	b.t.Cleanup(func() { _ = output.Close() })
	return output
}

// until returns stdout and stderr together, up to marker or else to the end.
func (b *box) until(output *guestclient.Output, marker string) string {
	var all strings.Builder
	for marker == "" || !strings.Contains(all.String(), marker) {
		_, data, err := output.Next()
		if errors.Is(err, io.EOF) && marker == "" {
			break
		}
		require.NoError(b.t, err, all.String())
		all.Write(data)
	}
	return strings.TrimSpace(all.String())
}

func (b *box) run(script string, succeeds bool) string {
	b.t.Helper()
	output := b.start(script)
	text := b.until(output, "")
	assert.Equal(b.t, succeeds, output.Exit().Code == 0, "%s\n%s", script, text)
	return text
}

func (b *box) sh(script string) string {
	b.t.Helper()
	return b.run(script, true)
}

func (b *box) fails(script string) string {
	b.t.Helper()
	return b.run(script, false)
}

func (b *box) require(t testing.TB, check, debianPackage string) {
	output := b.start(check)
	b.until(output, "")
	hosttest.Require(t, output.Exit().Code == 0, check+" in a sandbox", "install the package "+debianPackage)
}

// publicCopy puts this test's program where every user can run it.
func publicCopy(t testing.TB) string {
	dir, err := os.MkdirTemp("", "godel-egress-")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	require.NoError(t, os.Chmod(dir, 0o755))
	self, err := os.Executable()
	require.NoError(t, err)
	// A program copies it, because a fork here while it was open for writing would make it busy.
	require.NoError(t, exec.Command("install", "-m", "755", self, dir+"/egress.test").Run())
	return dir + "/egress.test"
}

// TestAsOrdinaryUser repeats the tests of the guest's part, since without root the jail differs.
func TestAsOrdinaryUser(t *testing.T) {
	hosttest.Require(t, os.Geteuid() == 0, "root, to become another user", "run the tests with sudo")
	const user = 39_871
	program := publicCopy(t)
	home := filepath.Dir(program)
	hosttest.Require(t, os.Chown(home, user, user) == nil, "a second user id", "run the tests outside a user namespace")
	command := exec.Command(program, "-test.v", "-test.run=^TestGuest/Local", "-test.timeout=3m")
	command.Dir, command.Env = home, append(os.Environ(), "HOME="+home, "TMPDIR="+home)
	command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}}
	output, err := command.CombinedOutput()
	t.Log(strings.ReplaceAll(string(output), "\n", "\n| "))
	require.NoError(t, err)
}
