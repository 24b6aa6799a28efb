package drivertest

import (
	"bytes"
	"syscall"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
)

var pauseCases = []Case{
	{Name: "PausedCommandsStandStillAndGoOn", Short: true, Run: func(t *T) { pausedCommandsStandStill(t, func() {}) }},
	{Name: "PauseHoldsAcrossKill9", Alone: true, Run: func(t *T) { pausedCommandsStandStill(t, func() { t.Restart(syscall.SIGKILL) }) }},
	{Name: "PausedSandboxStopsWithItsWork", Run: pausedSandboxStopsWithItsWork},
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
