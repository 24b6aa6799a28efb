package drivertest

import (
	"cmp"
	"context"
	"crypto/rand"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// T is a running case. Its methods fail the case unless they return an error.
type T struct {
	*testing.T
	*Stack
	ctx context.Context
	// label marks the sandboxes that are stopped when the case ends.
	label string
}

const caseLabel = "case"

func newT(t *testing.T, stack *Stack) *T {
	require.True(t, stack.running(), "the stack has died")
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	c := &T{T: t, Stack: stack, ctx: ctx, label: rand.Text()}
	t.Cleanup(func() {
		if !stack.running() {
			require.NoError(t, stack.start())
		}
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		sandboxes, err := stack.Client.List(ctx, c.own())
		require.NoError(t, err)
		for _, sandbox := range sandboxes {
			if !sandbox.State.Ended() {
				stopped, err := stack.Client.Stop(ctx, sandbox.ID, atOnce)
				assert.NoError(t, err)
				assert.Nil(t, stopped.Error)
			}
		}
	})
	return c
}

// Context ends with the case, or when the case has hung.
func (t *T) Context() context.Context { return t.ctx }

func (t *T) own() api.Selector {
	return api.Selector{Labels: []string{caseLabel + "=" + t.label}, All: true}
}

// scaled is how much of something a case asks for.
func (t *T) scaled(full int) int {
	if t.options.Emulated {
		return (full + 3) / 4
	}
	return full
}

// Limits are those that the node declares for the suite's isolation.
func (t *T) Limits() api.Limits { return t.Node.Capabilities.Isolations[t.options.Isolation] }

// SkipUnless skips a case that is about something which the node does not declare.
func (t *T) SkipUnless(declared bool, what string) {
	t.Helper()
	if !declared {
		t.Skipf("the node does not declare %s at isolation %s", what, t.options.Isolation)
	}
}

// RequireProgram skips the case if the sandbox lacks a program.
func (t *T) RequireProgram(id, program, debianPackage string) {
	t.Helper()
	hosttest.Require(t, t.Try(id, `command -v "$1"`, program).Code == 0, program+" in a sandbox", "install the package "+debianPackage)
}

// TrySpawn asks for a sandbox, which is stopped when the case ends.
func (t *T) TrySpawn(request api.Spawn, options client.SpawnOptions) (api.Sandbox, error) {
	request.Isolation, request.Label = cmp.Or(request.Isolation, t.options.Isolation), map[string]string{caseLabel: t.label}
	return t.Client.Spawn(t.ctx, request, options)
}

// Spawn returns the id of a sandbox that has started.
func (t *T) Spawn(request api.Spawn) string {
	t.Helper()
	sandbox, err := t.TrySpawn(request, client.SpawnOptions{})
	require.NoError(t, err)
	return sandbox.ID
}

// Job runs a spawn's command to its end.
func (t *T) Job(request api.Spawn) api.Sandbox {
	t.Helper()
	ended := t.wait(t.Spawn(request))
	require.NotNil(t, ended.JobResult, "%+v", ended.Error)
	return ended
}

// Stop ends a sandbox without grace.
func (t *T) Stop(id string) api.Sandbox {
	t.Helper()
	stopped, err := t.Client.Stop(t.ctx, id, atOnce)
	require.NoError(t, err)
	return stopped
}

// Get returns a sandbox as it is now.
func (t *T) Get(id string) api.Sandbox {
	t.Helper()
	sandbox, err := t.Client.Get(t.ctx, id)
	require.NoError(t, err)
	return sandbox
}

func (t *T) wait(id string) api.Sandbox {
	t.Helper()
	ended, err := t.Client.Wait(t.ctx, id)
	require.NoError(t, err)
	return ended
}

// Instance is the name under which the driver knows a running sandbox.
func (t *T) Instance(id string) string {
	t.Helper()
	records, _ := filepath.Glob(filepath.Join(t.home().NodeDir(nodeName), "sandboxes", id+".*"))
	require.Len(t, records, 1)
	return strings.TrimPrefix(filepath.Ext(records[0]), ".")
}

// Script is the command that runs a shell script, which ends at its first failure.
func Script(script string, arguments ...string) []string {
	return append([]string{"sh", "-ec", script, "sh"}, arguments...)
}

// Exec runs a command to its end, whatever its exit code.
func (t *T) Exec(id string, command api.Exec) api.ExecResult {
	t.Helper()
	result, err := t.Client.Output(t.ctx, id, command)
	require.NoError(t, err)
	return result
}

// Try runs a script, whatever its exit code.
func (t *T) Try(id, script string, arguments ...string) api.ExecResult {
	t.Helper()
	return t.Exec(id, api.Exec{Command: Script(script, arguments...)})
}

// Sh runs a script that must succeed, and returns its stdout without the last newline.
func (t *T) Sh(id, script string, arguments ...string) string {
	t.Helper()
	result := t.Try(id, script, arguments...)
	require.Equal(t, api.Exit{}, result.Exit, "%s\n%s%s", script, result.Stdout, result.Stderr)
	return strings.TrimSuffix(string(result.Stdout), "\n")
}

// Until waits for a condition.
func (t *T) Until(what string, condition func() bool) {
	t.Helper()
	for !condition() {
		select {
		case <-t.ctx.Done():
			t.Fatalf("gave up waiting until %s", what)
		case <-time.After(poll):
		}
	}
}

// await waits until a script succeeds.
func (t *T) await(id, script string) {
	t.Helper()
	t.Until(script, func() bool { return t.Try(id, script).Code == 0 })
}

// Restart ends the stack with a signal and starts it again. Only a case that is Alone may call it.
func (t *T) Restart(signal syscall.Signal) {
	t.Helper()
	require.NoError(t, t.end(signal))
	require.NoError(t, t.start())
}

// Refused checks an error's code and field, and returns its message.
func (t *T) Refused(err error, code api.Code, field string) string {
	t.Helper()
	require.Error(t, err)
	fault := api.AsError(err)
	assert.Equal(t, code, fault.Code, fault.Message)
	assert.Equal(t, field, fault.Field, fault.Message)
	return fault.Message
}

// pull brings a sandbox's work into a repository, and returns the branch.
func (t *T) pull(id string, into *gittest.Repo) string {
	t.Helper()
	pulled, err := t.Client.Pull(t.ctx, id, client.PullOptions{Repo: into.Dir})
	require.NoError(t, err)
	return pulled.Branch
}

// facts returns what the log says about a sandbox so far.
func (t *T) facts(id string) (facts []api.Event) {
	t.Helper()
	require.NoError(t, t.Client.Events(t.ctx, client.EventOptions{Sandbox: id}, func(fact api.Event) error {
		facts = append(facts, fact)
		return nil
	}))
	return facts
}
