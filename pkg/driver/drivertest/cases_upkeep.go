package drivertest

import (
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
)

var upkeepCases = []Case{
	{Name: "RestartKeepsTheIdAndTheWork", Run: restartKeepsTheWork},
	{Name: "ProbesFindAServerUnhealthyAndItIsRunAgain", Run: probesRestartAServer},
	{Name: "MigrationKeepsTheWorkAndSwapsTheTemplate", Run: migrationSwapsTheTemplate},
}

func (t *T) until(id, what string, condition func(api.Sandbox) bool) (sandbox api.Sandbox) {
	t.Helper()
	t.Until(what, func() bool {
		sandbox = t.Get(id)
		require.False(t, sandbox.State.Ended(), "it ended before %s: %v", what, sandbox.Error)
		return condition(sandbox)
	})
	return sandbox
}

func restartKeepsTheWork(t *T) {
	t.SkipUnless(t.Node.Capabilities.Snapshots, "snapshots")
	source := gittest.New(t)
	id := t.Spawn(api.Spawn{Repo: source.Dir, Upkeep: api.Upkeep{Restart: api.RestartOnFailure}})
	t.Sh(id, agentsWork)
	t.options.KillGuest(t, id)
	restarted := t.until(id, "it runs again", func(sandbox api.Sandbox) bool { return sandbox.Restarts == 1 && sandbox.State == api.Running })
	assert.Equal(t, t.options.KillReason, restarted.Previous.Reason)
	assert.Equal(t, "new", t.Sh(id, "cat untracked"))
	t.Stop(id)
	t.hasAgentsWork(id, source)
}

// ailingServer answers with the status 500 while the file "sick" exists.
const ailingServer = `rm -f sick; echo ran >> runs; exec perl -MIO::Socket::INET -e '$SIG{PIPE} = "IGNORE";
	$l = IO::Socket::INET->new(LocalAddr => "127.0.0.1:5000", Listen => 8, ReuseAddr => 1) or die;
	while ($c = $l->accept) { 1 while <$c> =~ /\S/; print $c "HTTP/1.0 ", (-e "sick" ? 500 : 200), " X\r\n\r\n"; close $c }'`

func probesRestartAServer(t *T) {
	t.SkipUnless(t.Node.Capabilities.Snapshots && t.isConfined(), "snapshots and ports")
	id := t.Spawn(api.Spawn{Command: Script(ailingServer), Upkeep: api.Upkeep{
		Restart: api.RestartAlways, MaxRestarts: 1, ProbeExec: []string{"test", "-e", "runs"}, ProbeTCP: 5000, ProbeHTTP: "5000/healthz",
		ProbeInterval: 3 * api.MinProbeInterval, ProbeDelay: api.Duration(patience), ProbeTimeout: api.Duration(patience), ProbeMisses: 2,
	}})
	for restarts := range 2 {
		t.until(id, "it is healthy", func(sandbox api.Sandbox) bool { return sandbox.Health == api.Healthy && sandbox.Restarts == restarts })
		assert.Equal(t, []string{"ran", "ran\nran"}[restarts], t.Sh(id, "cat runs"))
		_, err := t.Client.Start(t.ctx, id, api.Exec{Command: []string{"touch", "sick"}})
		require.NoError(t, err)
	}
	ended := t.wait(id)
	assert.Equal(t, api.ReasonUnhealthy, ended.Reason)
	assert.ErrorContains(t, ended.Error, "probe_http: status 500")
}

func migrationSwapsTheTemplate(t *T) {
	name, source := uniqueName(), gittest.New(t)
	t.build(api.Recipe{Name: name, Setup: []string{"echo 1 > ~/version; touch ~/old"}})
	id := t.Spawn(api.Spawn{Template: name, Repo: source.Dir})
	t.Sh(id, agentsWork+"echo own > ~/own")
	second := t.build(api.Recipe{Name: name, Setup: []string{"echo 2 > ~/version"}, Env: map[string]string{"ADDED": "added"}})

	moved, err := t.Client.Migrate(t.ctx, id, api.Migrate{Template: second.Ref()})
	require.NoError(t, err)
	assert.Equal(t, []any{second.Ref(), 2}, []any{moved.Template, moved.Generation})
	assert.Equal(t, "2 own added", t.Sh(id, "test ! -e ~/old; echo $(cat ~/version ~/own) $ADDED"))
	t.Stop(id)
	t.hasAgentsWork(id, source)
}
