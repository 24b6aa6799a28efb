package e2e

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/base/home"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	worktree "godel.dev/godel/services/worktree-driver"
)

// stack is one user's installation: a GODEL_HOME, a clean environment and a working folder.
type stack struct {
	t         *testing.T
	home      home.Home
	dir       string
	env       []string
	user      *syscall.Credential
	isolation api.Isolation
	// launcher is the command, if any, through which every program is started.
	launcher []string
}

const gitConfig = "[user]\n\tname = Ada Lovelace\n\temail = ada@example.com\n"

// newStack starts nothing, but stops whatever the test starts in its home.
func newStack(t *testing.T) *stack {
	t.Helper()
	// Unlike t.TempDir, this can be given to another user.
	dir, err := os.MkdirTemp("", "godel-e2e-")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, hosttest.RemoveAll(dir)) })
	dir, err = filepath.EvalSymlinks(dir)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, ".gitconfig"), []byte(gitConfig), 0o644))
	s := &stack{t: t, home: home.Home(filepath.Join(dir, "state")), dir: dir, isolation: hostIsolation}
	s.env = []string{
		"GODEL_HOME=" + string(s.home), "HOME=" + dir, "PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GODEL_WARM_POOL=1",
	}
	t.Cleanup(s.sweep)
	t.Cleanup(func() {
		// `make race` builds godeld with the race detector, which reports to the log.
		if log, _ := os.ReadFile(s.home.LogFile()); strings.Contains(string(log), "DATA RACE") {
			t.Errorf("godeld has a data race:\n%s", log)
		}
	})
	t.Cleanup(func() {
		if log, _ := os.ReadFile(s.home.LogFile()); t.Failed() {
			t.Logf("godeld.log:\n%s", log)
		}
		startUnowned(t, s.command("down", "--grace", "0")).succeed()
	})
	return s
}

// upStack is a stack that serves, with flags for godeld.
func upStack(t *testing.T, flags ...string) *stack {
	t.Helper()
	s := newStack(t)
	s.godel(append([]string{"up", "--"}, flags...)...)
	return s
}

// sweep reports what `godel down` left, and removes it without needing a working godeld.
func (s *stack) sweep() {
	ctx := context.Background()
	if left, running := s.home.Stack(); !assert.False(s.t, running, "godeld is left") {
		assert.NoError(s.t, left.Process.End(ctx, syscall.SIGKILL))
	}
	left := s.instances()
	assert.Empty(s.t, left, "instances are left")
	for _, instance := range left {
		settings := driver.Settings{Dir: filepath.Dir(filepath.Dir(instance)), Guest: filepath.Join(programs, "godel-guest")}
		if backend, err := worktree.Open(ctx, settings); assert.NoError(s.t, err) {
			assert.NoError(s.t, backend.Destroy(ctx, filepath.Base(instance)))
			assert.NoError(s.t, backend.Close())
		}
	}
}

func (s *stack) instances() []string {
	found, _ := filepath.Glob(filepath.Join(s.home.NodeDir("*"), "driver", "instances", "*"))
	return found
}

// run is t.Run with the stack bound to the subtest.
func (s *stack) run(name string, test func(*testing.T, *stack)) {
	s.t.Run(name, func(t *testing.T) {
		bound := *s
		bound.t = t
		test(t, &bound)
	})
}

// in is the same stack, used from another folder.
func (s *stack) in(dir string) *stack {
	moved := *s
	moved.dir = dir
	return &moved
}

// with is the same stack, used with further variables.
func (s *stack) with(variables ...string) *stack {
	changed := *s
	changed.env = slices.Concat(s.env, variables)
	return &changed
}

func (s *stack) program(path string, args ...string) *exec.Cmd {
	words := slices.Concat(s.launcher, []string{path}, args)
	command := exec.Command(words[0], words[1:]...)
	command.Dir, command.Env, command.SysProcAttr = s.dir, s.env, &syscall.SysProcAttr{Credential: s.user}
	return command
}

// command is godel with those arguments, asking for no isolation where the host has none.
func (s *stack) command(args ...string) *exec.Cmd {
	if s.isolation == api.IsolationNone && len(args) > 0 && slices.Contains([]string{"run", "spawn", "adopt"}, args[0]) {
		args = slices.Insert(slices.Clone(args), 1, "--isolation", "none")
	}
	return s.program(filepath.Join(programs, "godel"), args...)
}

func (s *stack) godeld(args ...string) *exec.Cmd {
	return s.program(filepath.Join(programs, "godeld"), args...)
}

func (s *stack) start(args ...string) *process {
	s.t.Helper()
	return start(s.t, s.command(args...))
}

func (s *stack) try(args ...string) result {
	s.t.Helper()
	return s.start(args...).wait()
}

// feed is try with a standard input.
func (s *stack) feed(stdin string, args ...string) result {
	s.t.Helper()
	command := s.command(args...)
	command.Stdin = strings.NewReader(stdin)
	return start(s.t, command).wait()
}

// godel returns the stdout of a command that must succeed.
func (s *stack) godel(args ...string) string {
	s.t.Helper()
	return s.start(args...).succeed()
}

func (s *stack) lines(args ...string) []string {
	s.t.Helper()
	return strings.Fields(s.godel(args...))
}

// fails checks a command's exit code, and that it names the cause on stderr alone.
func (s *stack) fails(code int, cause string, args ...string) {
	s.t.Helper()
	ended := s.try(args...)
	assert.Equal(s.t, code, ended.code, "godel %q: %s", args, ended.stderr)
	assert.Contains(s.t, ended.stderr, cause, "godel %q", args)
	assert.Empty(s.t, ended.stdout, "godel %q", args)
}

func idIn(t *testing.T, stdout string) string {
	t.Helper()
	require.Regexp(t, `^sb-[0-9a-f]+\n$`, stdout, "stdout must be the id alone")
	return strings.TrimSpace(stdout)
}

func (s *stack) spawn(args ...string) string {
	s.t.Helper()
	return idIn(s.t, s.godel(append([]string{"spawn"}, args...)...))
}

// sh runs a script in a sandbox.
func (s *stack) sh(id, script string) string {
	s.t.Helper()
	return s.godel("exec", id, "--", "sh", "-ec", script)
}

func parse[T any](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

func (s *stack) get(id string) api.Sandbox {
	s.t.Helper()
	return parse[api.Sandbox](s.t, s.godel("get", id, "--json"))
}

// only waits for the one sandbox that has the label.
func (s *stack) only(label string) string {
	s.t.Helper()
	var ids []string
	await(s.t, "a sandbox labelled "+label, func() bool {
		ids = strings.Fields(s.try("ls", "-aq", "--label", label).stdout)
		return len(ids) > 0
	})
	require.Len(s.t, ids, 1)
	return ids[0]
}

func (s *stack) events(args ...string) []api.Event {
	s.t.Helper()
	return parseEvents(s.t, s.godel(append([]string{"events", "--json"}, args...)...))
}

func parseEvents(t *testing.T, lines string) (facts []api.Event) {
	t.Helper()
	for line := range strings.Lines(lines) {
		facts = append(facts, parse[api.Event](t, line))
	}
	return facts
}

// access is what `godel env` gives to clients.
func (s *stack) access() map[string]string {
	s.t.Helper()
	return parse[map[string]string](s.t, s.godel("env", "--json"))
}

// endDaemon ends the godeld that `godel up` started, and leaves its sandboxes running.
func (s *stack) endDaemon(signal syscall.Signal) {
	s.t.Helper()
	daemon, running := s.home.Stack()
	require.True(s.t, running)
	require.NoError(s.t, daemon.Process.End(s.t.Context(), signal))
}

// Scripts for sandboxes. A test ends untilReleased and counting with release.
const (
	untilReleased = "until [ -e released ]; do sleep 0.02; done"
	counting      = "i=0; until [ -e released ]; do i=$((i+1)); echo $i; sleep 0.02; done; echo counted $i"
	forever       = "while :; do sleep 1; done"
)

func (s *stack) release(id string) {
	s.t.Helper()
	// The job's end may overtake the answer, so only the file counts and not the exit code.
	ended := s.try("exec", id, "--", "touch", "released")
	require.NotContains(s.t, ended.stderr, "no sandbox")
}
