package drivertest

import (
	"bytes"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

var pauseCases = []Case{
	{Name: "PausedCommandsStandStillAndGoOn", Short: true, Run: func(t *T) { pausedCommandsStandStill(t, func() {}) }},
	{Name: "PauseHoldsAcrossKill9", Alone: true, Run: func(t *T) { pausedCommandsStandStill(t, func() { t.Restart(syscall.SIGKILL) }) }},
	{Name: "PausedSandboxStopsWithItsWork", Run: pausedSandboxStopsWithItsWork},
	{Name: "TimeoutRestsDuringABudgetsPause", Run: timeoutRestsDuringABudgetsPause},
}

// counter writes ever longer files, from a process that has left its command's session.
const counter = `setsid perl -e 'while (1) { open F, ">>count"; print F "x"; close F; select undef, undef, undef, 0.002 }' >/dev/null 2>&1 &`

func (t *T) read(id, path string) string {
	t.Helper()
	var content bytes.Buffer
	require.NoError(t, t.Client.ReadFile(t.ctx, id, path, &content))
	return content.String()
}

func (t *T) pause(id string) {
	t.Helper()
	t.SkipUnless(t.Node.Capabilities.Pause, "pausing")
	paused, err := t.Client.Pause(t.ctx, id)
	require.NoError(t, err)
	require.Equal(t, api.Paused, paused.State)
}

func pausedCommandsStandStill(t *T, meanwhile func()) {
	id, clock := t.Spawn(api.Spawn{}), t.Spawn(api.Spawn{})
	t.Sh(id, counter)
	t.Sh(clock, counter)
	t.await(id, "test -s count")
	for range 2 {
		t.pause(id)
		before := t.read(id, "count")
		meanwhile()
		// The same loop in another sandbox shows that there has been time to run.
		t.Sh(clock, ": > count")
		t.await(clock, "test $(wc -c < count) -gt 20")
		assert.Equal(t, before, t.read(id, "count"))
		_, err := t.Client.Output(t.ctx, id, api.Exec{Command: []string{"true"}})
		assert.Contains(t, t.Refused(err, api.CodeNotRunning, ""), "godel resume")

		_, err = t.Client.Resume(t.ctx, id)
		require.NoError(t, err)
		t.Until("the loop goes on", func() bool { return len(t.read(id, "count")) > len(before) })
	}
}

func pausedSandboxStopsWithItsWork(t *T) {
	source := gittest.New(t)
	id := t.Spawn(api.Spawn{Repo: source.Dir})
	t.Sh(id, agentsWork+"sleep 900 >/dev/null 2>&1 &")
	t.pause(id)
	assert.Equal(t, api.Stopped, t.Stop(id).State)
	t.hasAgentsWork(id, source)
}

func timeoutRestsDuringABudgetsPause(t *T) {
	hosttest.Slow(t, hosttest.CI)
	t.SkipUnless(t.Node.Capabilities.Pause, "pausing")
	wanted := api.NewToken{Team: api.DefaultTeam, User: "b" + strings.ToLower(uniqueName()), Host: true, Caps: api.Caps{Budget: api.Dollar}}
	token, err := t.Client.CreateToken(t.ctx, wanted)
	require.NoError(t, err)
	member := client.New(t.Client.URL, token.Secret)
	member.HTTP = t.Client.HTTP
	job := api.Spawn{
		Command: Script("until test -e go; do sleep 0.1; done"), Timeout: api.Duration(10 * time.Second),
		Isolation: t.options.Isolation, Label: map[string]string{caseLabel: t.label},
	}
	sandbox, err := member.Spawn(t.ctx, job, client.SpawnOptions{})
	require.NoError(t, err)
	require.NoError(t, member.ReportSpend(t.ctx, api.Spend{Item: "tokens", Cost: api.Dollar}, client.SpendOptions{}))
	t.Until("the budget's pause", func() bool { return t.Get(sandbox.ID).State == api.Paused })
	// The same job, begun later, shows that the time is over.
	require.Equal(t, api.ReasonTimeout, t.Job(job).Reason)

	wanted.Budget, wanted.Unlimited = 0, []string{"budget"}
	_, err = t.Client.CreateToken(t.ctx, wanted)
	require.NoError(t, err)
	_, err = member.Resume(t.ctx, sandbox.ID)
	require.NoError(t, err)
	// The job's end may cut the command short.
	_, _ = member.Output(t.ctx, sandbox.ID, api.Exec{Command: Script(": > go")})
	assert.Equal(t, api.ReasonFinished, t.wait(sandbox.ID).Reason)
}
