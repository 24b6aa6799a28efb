package e2e

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/internal/testkit/imagetest"
	"godel.dev/godel/internal/testkit/modeltest"
	"godel.dev/godel/pkg/api"
)

const (
	fixPrompt   = "fix the test"
	laterPrompt = "show the last commit"

	runTest   = "sh test.sh"
	commitFix = "git commit -qam 'Add, and do not subtract'"
	showLog   = "git log -1 --format=%s"
	showKey   = `echo "$ANTHROPIC_API_KEY$OPENAI_API_KEY$CLAUDE_CODE_OAUTH_TOKEN"`
)

// realAgent is a coding agent from npm, with the model's side of a task in the terms of its tools.
type realAgent struct {
	preset, key, host string
	// headless takes a prompt, and resume does so in the last conversation. reopen shows that in its interface.
	headless, resume, reopen []string
	// ready is on its screen once it takes a prompt.
	ready string
	shell func(command string) modeltest.ToolCall
	edit  []modeltest.ToolCall
}

func codexTool(name string, input any) modeltest.ToolCall {
	encoded, _ := json.Marshal(input)
	return modeltest.ToolCall{Tool: "exec", Input: fmt.Sprintf("text(await tools.%s(%s))", name, encoded)}
}

var realAgents = []realAgent{{
	preset: "claude", key: "ANTHROPIC_API_KEY", host: "api.anthropic.com",
	headless: []string{"claude", "-p"}, resume: []string{"claude", "--continue", "-p"},
	reopen: []string{"claude", "--continue"}, ready: "cycle)",
	shell: func(command string) modeltest.ToolCall {
		return modeltest.ToolCall{Tool: "Bash", Input: map[string]string{"command": command}}
	},
	edit: []modeltest.ToolCall{
		{Tool: "Read", Input: map[string]string{"file_path": "/workspace/add.sh"}},
		{Tool: "Edit", Input: map[string]string{"file_path": "/workspace/add.sh", "old_string": "$1 - $2", "new_string": "$1 + $2"}},
	},
}, {
	preset: "codex", key: "OPENAI_API_KEY", host: "api.openai.com",
	headless: []string{"codex", "exec"}, resume: []string{"codex", "exec", "resume", "--last"},
	reopen: []string{"codex", "resume", "--last"}, ready: "YOLO",
	shell: func(command string) modeltest.ToolCall {
		return codexTool("exec_command", map[string]string{"cmd": command})
	},
	edit: []modeltest.ToolCall{
		codexTool("apply_patch", "*** Begin Patch\n*** Update File: add.sh\n@@\n-echo $(($1 - $2))\n+echo $(($1 + $2))\n*** End Patch"),
	},
}}

func (a realAgent) model() *modeltest.Coder {
	fix := append([]modeltest.ToolCall{a.shell(runTest)}, a.edit...)
	return &modeltest.Coder{Scripts: map[string][]modeltest.ToolCall{
		fixPrompt:   append(fix, a.shell(runTest), a.shell(commitFix), a.shell(showKey)),
		laterPrompt: {a.shell(showLog)},
	}}
}

// installedAgents is the folder of the agents' programs, at the versions in tests/agents.
func installedAgents(t *testing.T) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	require.NoError(t, err)
	dir := filepath.Join(cache, "godel-ci", "agents")
	pinned, err := os.ReadFile("../agents/package-lock.json")
	require.NoError(t, err)
	installed, _ := os.ReadFile(filepath.Join(dir, "installed.json"))
	hosttest.Require(t, bytes.Equal(pinned, installed), "Claude Code and Codex", "run .ci/agents")
	hosttest.RequireProgram(t, "node", "nodejs")
	return filepath.Join(dir, "node_modules", ".bin")
}

// serve serves on the machine's loopback.
func (m *machine) serve(handler http.Handler) *httptest.Server {
	m.t.Helper()
	server, listened := httptest.NewUnstartedServer(handler), make(chan error)
	require.NoError(m.t, server.Listener.Close())
	go func() {
		// The thread is never unlocked, and so ends with this goroutine.
		runtime.LockOSThread()
		namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", m.pid))
		if err == nil {
			defer namespace.Close()
			err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
		}
		if err == nil {
			server.Listener, err = net.Listen("tcp", "127.0.0.1:0")
		}
		listened <- err
	}()
	require.NoError(m.t, <-listened)
	server.Start()
	m.t.Cleanup(server.Close)
	return server
}

// tunnels is a listener whose connections are those on which a proxy has been asked to CONNECT.
type tunnels struct {
	conns  chan net.Conn
	closed <-chan struct{}
}

func (l tunnels) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
		select {
		case l.conns <- conn:
		case <-l.closed:
			_ = conn.Close()
		}
	}
}

func (l tunnels) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (tunnels) Close() error   { return nil }
func (tunnels) Addr() net.Addr { return &net.TCPAddr{} }

// upWithModel is a stack with no network but a company proxy, behind which the model has the provider's name.
// So a preset is tested as it is, with TLS and the bound secret.
func upWithModel(t *testing.T, host string, model http.Handler) *stack {
	t.Helper()
	hosttest.Require(t, hostIsolation == api.IsolationProcess, "isolation process", "see `godel doctor`")
	programs, alone, authority := installedAgents(t), newMachine(t, ""), newAuthority(t, "the company")
	own := sign(t, &authority, &x509.Certificate{DNSNames: []string{host}, NotAfter: time.Now().Add(time.Hour)})
	proxy := tunnels{make(chan net.Conn), t.Context().Done()}
	certificates := []tls.Certificate{{Certificate: [][]byte{own.certificate.Raw}, PrivateKey: own.key}}
	go func() { _ = http.Serve(tls.NewListener(proxy, &tls.Config{Certificates: certificates}), model) }()
	s := alone.stack().with("PATH=" + programs + ":" + os.Getenv("PATH"))
	s.godel("up", "--", "--egress-proxy", alone.serve(proxy).URL, "--egress-ca", authority.certFile)
	return s
}

func brokenProject(t *testing.T) *gittest.Repo {
	repo := gittest.New(t)
	repo.Commit("add.sh", "echo $(($1 - $2))\n", "test.sh", `if [ "$(sh add.sh 2 3)" = 5 ]; then echo test-passed; else echo test-failed; exit 1; fi`+"\n")
	return repo
}

func lastConversation(t *testing.T, model *modeltest.Coder) modeltest.Conversation {
	t.Helper()
	conversations := model.Conversations()
	require.NotEmpty(t, conversations)
	return conversations[len(conversations)-1]
}

// hasFixed checks that the agent saw the test fail and pass, committed, and never had the key.
func (s *stack) hasFixed(label string, repo *gittest.Repo, model *modeltest.Coder) (id string) {
	s.t.Helper()
	id, results := s.only(label), strings.Join(lastConversation(s.t, model).Results, "\n")
	assert.Regexp(s.t, `(?s)test-failed.*test-passed.*godel-secret-`, results)
	assert.NotContains(s.t, results, modeltest.Key)
	branch := strings.TrimSpace(s.godel("pull", id))
	assert.Equal(s.t, "Ada Lovelace: Add, and do not subtract\n\nadd.sh", repo.Git("log", "--format=%an: %s", "--name-only", "HEAD.."+branch))
	assert.Equal(s.t, "echo $(($1 + $2))", repo.Git("show", branch+":add.sh"))
	return id
}

func TestRealAgents(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	for _, agent := range realAgents {
		t.Run(agent.preset, func(t *testing.T) {
			model, repo := agent.model(), brokenProject(t)
			s := upWithModel(t, agent.host, model)
			require.Zero(t, s.feed(modeltest.Key, "secret", "set", agent.key, "--host", agent.host).code)
			run := func(s *stack, command []string, prompt string, flags ...string) {
				s.t.Helper()
				ended := s.try(slices.Concat([]string{"run", "--preset", agent.preset}, flags, []string{"--"}, command, []string{prompt})...)
				require.Zero(s.t, ended.code, ended.stderr)
				assert.Contains(s.t, ended.stdout, modeltest.Finished)
				assert.NotContains(s.t, ended.stderr, "is not allowed")
			}

			s.run("headless, and then from where it ended", func(t *testing.T, s *stack) {
				run(s, agent.headless, fixPrompt, "--repo", repo.Dir, "--label", "first", "--allow", "example.com")
				run(s, agent.resume, laterPrompt, "--from", s.hasFixed("first", repo, model), "--label", "second")
				later := lastConversation(t, model)
				assert.Equal(t, []string{fixPrompt, laterPrompt}, later.Prompts)
				assert.Contains(t, later.Results[0], "do not subtract")
				assert.Contains(t, s.get(s.only("second")).Allow, "example.com")
			})

			s.run("its own interface asks nothing", func(t *testing.T, s *stack) {
				screen := s.onTerminal("spawn", "-it", "--preset", agent.preset, "--repo", repo.Dir, "--label", "typed")
				screen.shows(agent.ready)
				// A paste is not mistaken for typing, so the Enter after it sends the prompt.
				screen.press("\x1b[200~" + fixPrompt + "\x1b[201~")
				before := len(model.Conversations())
				await(t, "the script's end", func() bool {
					screen.press("\r")
					return len(model.Conversations()) > before
				})
				id := s.hasFixed("typed", repo, model)
				s.godel("rm", id)
				s.onTerminal(append([]string{"spawn", "-it", "--from", id, "--preset", agent.preset, "--"}, agent.reopen...)...).shows(modeltest.Finished)
			})

			s.run("in a fork", func(t *testing.T, s *stack) {
				hosttest.Slow(t, hosttest.All)
				parent := s.spawn("--preset", agent.preset, "--repo", repo.Dir)
				s.godel(slices.Concat([]string{"fork", parent, "--label", "forked", "--"}, agent.headless, []string{fixPrompt})...)
				s.godel("wait", "--label", "forked")
				s.hasFixed("forked", repo, model)
			})

			for user, tier := range map[string]hosttest.Tier{"root": hosttest.CI, "app": hosttest.All} {
				s.run("on an image, as "+user, func(t *testing.T, s *stack) {
					hosttest.Slow(t, tier)
					image := imagetest.New(t, imagetest.Config{User: user}, smallSystem(t))
					s.godel("template", "build", user, "--image", imagetest.Layout(t, map[string]v1.Image{"latest": image}))
					run(s, agent.headless, fixPrompt, "--repo", repo.Dir, "--label", user, "--template", user)
					s.hasFixed(user, repo, model)
				})
			}
		})
	}
}

// smallSystem has a shell, git and the libraries of C and C++, but neither Node nor an agent.
func smallSystem(t *testing.T) imagetest.Layer {
	root := imagetest.Base(t, "bash", "git", "node").With(imagetest.Layer{"usr/bin": {Link: "../bin"}})
	delete(root, "bin/node")
	if slices.ContainsFunc(slices.Collect(maps.Keys(root)), func(name string) bool { return strings.Contains(name, "libnode") }) {
		t.Skip("the distribution's Node cannot be shown to an image; put one from nodejs.org on PATH")
	}
	libraries, _ := filepath.Glob("/lib/*/librt.so.1")
	for _, library := range libraries {
		content, err := os.ReadFile(library)
		require.NoError(t, err)
		root[library[1:]] = imagetest.File{Content: string(content)}
	}
	return root
}
