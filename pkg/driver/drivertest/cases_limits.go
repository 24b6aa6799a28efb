package drivertest

import (
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

var limitCases = []Case{
	{Name: "SandboxReportsHowItsLimitsHold", Run: sandboxReportsHowItsLimitsHold},
	{Name: "NoSandboxIsLargerThanItsHost", Short: true, Run: noSandboxIsLargerThanItsHost},
	{Name: "OutOfMemoryIsReportedAndContained", Short: true, Run: func(t *T) {
		t.exhaust(t.Limits().Memory, api.Resources{Memory: 96 * api.MiB}, api.ReasonOutOfMemory, useMemory, "true")
	}},
	{Name: "ProcessLimitIsReportedAndContained", Run: func(t *T) {
		t.exhaust(t.Limits().Pids, api.Resources{Pids: 32}, api.ReasonProcessLimit, useProcesses, "true")
	}},
	{Name: "DiskLimitIsReportedAndContained", Run: func(t *T) {
		t.exhaust(t.Limits().Disk, api.Resources{Disk: 8 * api.MiB}, api.ReasonDiskLimit, useDisk, "rm -f /tmp/fill.*")
	}},
	{Name: "OneHugeFileMeetsTheDiskLimit", Run: oneHugeFileMeetsTheDiskLimit},
	{Name: "EndlessJobOutputMeetsTheDiskLimit", Run: endlessJobOutputMeetsTheDiskLimit},
}

// Each of these asks for several times its limit and no more, in case the limit does not hold.
const (
	useMemory    = "dd if=/dev/zero of=/dev/null bs=400000000 count=1"
	useProcesses = `perl -e 'for (1..128) { $pid = fork; last unless defined $pid; $pid or sleep(900), exit; push @all, $pid }
		kill 9, @all; 1 while wait > 0; exit(@all < 128)'`
	// The pace gives a limit that is only monitored the time to act.
	useDisk = `i=0; while [ $i -lt 400 ]; do i=$((i+1)); dd if=/dev/zero of=/tmp/fill.$i bs=1048576 count=1 2>/dev/null; sleep 0.05; done`
)

func sandboxReportsHowItsLimitsHold(t *T) {
	sandbox := t.Get(t.Spawn(api.Spawn{Resources: api.Resources{CPU: 500}}))
	assert.Equal(t, t.options.Isolation, sandbox.Isolation)
	assert.Equal(t, t.Limits(), sandbox.Limits)
	assert.Equal(t, api.Resources{CPU: 500}.Or(t.Node.Capabilities.DefaultResources()), sandbox.Resources)
	for _, enforcement := range []api.Enforcement{sandbox.Limits.CPU, sandbox.Limits.Memory, sandbox.Limits.Disk, sandbox.Limits.Pids} {
		assert.Contains(t, []api.Enforcement{api.Enforced, api.Monitored, api.Unenforced}, enforcement)
	}
}

func noSandboxIsLargerThanItsHost(t *T) {
	largest := t.Node.Capabilities.Largest
	t.SkipUnless(largest != api.Resources{}, "the size of its host")
	tooLarge := map[string]api.Resources{"cpu": {CPU: largest.CPU + api.Core}, "memory": {Memory: largest.Memory + api.MiB}, "disk": {Disk: largest.Disk + api.MiB}}
	if largest.Pids > 0 {
		tooLarge["pids"] = api.Resources{Pids: largest.Pids + 1}
	}
	for field, size := range tooLarge {
		_, err := t.TrySpawn(api.Spawn{Resources: size}, client.SpawnOptions{})
		assert.Contains(t, t.Refused(err, api.CodeInvalid, field), "is more than the host")
	}
}

// exhaust runs into a limit, once in a command and once in a job.
func (t *T) exhaust(enforcement api.Enforcement, limits api.Resources, reason api.Reason, script, tidyUp string) {
	t.SkipUnless(enforcement != api.Unenforced, "this limit")
	source, neighbour := gittest.New(t), t.Spawn(api.Spawn{Resources: limits})
	t.RequireProgram(neighbour, "perl", "perl")
	bystander := t.converse(t.ctx, neighbour, api.Exec{Command: Script("echo ready; " + untilGo)}, client.Streams{})
	bystander.expect("ready")

	id := t.Spawn(api.Spawn{Resources: limits})
	greedy := api.Exec{ID: "greedy", Command: Script(script)}
	result := t.Exec(id, greedy)
	assert.NotZero(t, result.Code)
	assert.Equal(t, reason, result.Reason, "%s", result.Stderr)
	assert.Equal(t, result.Exit, t.Exec(id, greedy).Exit, "a repeat gets the same outcome")
	t.await(id, tidyUp)
	// A monitor may still be acting on what it measured before.
	t.Until("a later failure is the command's own", func() bool { return t.Try(id, "exit 1").Exit == api.Exit{Code: 1} })

	job := t.Job(api.Spawn{Repo: source.Dir, Resources: limits, Command: Script(agentsWork + script)})
	assert.NotZero(t, job.ExitCode)
	assert.Equal(t, reason, job.Reason, job.Stderr)
	t.hasAgentsWork(job.ID, source)

	t.Sh(neighbour, "touch go")
	assert.Equal(t, api.Exit{}, bystander.wait())
}

func oneHugeFileMeetsTheDiskLimit(t *T) {
	t.SkipUnless(t.Limits().Disk != api.Unenforced, "a disk limit")
	job := t.Job(api.Spawn{Resources: api.Resources{Disk: 8 * api.MiB}, Command: Script("dd if=/dev/zero of=/tmp/huge bs=1048576 count=64")})
	assert.NotZero(t, job.ExitCode)
	assert.Equal(t, api.ReasonDiskLimit, job.Reason)
}

func endlessJobOutputMeetsTheDiskLimit(t *T) {
	job := t.Job(api.Spawn{Resources: api.Resources{Disk: 4 * api.MiB}, Command: Script("yes | head -c 33554432; " + idle)})
	assert.Equal(t, api.ReasonDiskLimit, job.Reason)
	require.LessOrEqual(t, job.Output.StdoutBytes, int64(4*api.MiB))
	stdout, _ := t.logs(job.ID, client.LogOptions{})
	assert.Len(t, stdout, int(job.Output.StdoutBytes))
}
