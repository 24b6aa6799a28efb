package drivertest

import (
	"bytes"
	"sync"
	"syscall"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

var restartCases = []Case{
	{Name: "SandboxesAreAdoptedAfterKill9", Short: true, Alone: true, Run: func(t *T) { sandboxesAreAdopted(t, syscall.SIGKILL) }},
	{Name: "SandboxesAreAdoptedAfterACleanExit", Alone: true, Run: func(t *T) { sandboxesAreAdopted(t, syscall.SIGTERM) }},
	{Name: "OutputIsExactAcrossKill9", Alone: true, Run: outputIsExactAcrossKill9},
	{Name: "Kill9InABurstDoublesNothingAndMovesNoStateBack", Alone: true, Run: kill9InABurst},
	{Name: "StartsAndStopsCarryOnAfterKill9", Alone: true, Run: startsAndStopsCarryOn},
	{Name: "GuestThatDiedWithTheStackIsSaved", Alone: true, Run: guestThatDiedWithTheStackIsSaved},
}

func sandboxesAreAdopted(t *T, signal syscall.Signal) {
	source := gittest.New(t)
	const script = "echo before; echo ran >> runs; " + untilGo + "; cat runs"
	id := t.Spawn(api.Spawn{Repo: source.Dir, Env: map[string]string{"KEPT": "yes"}})
	job := t.Spawn(api.Spawn{Command: Script(script)})
	t.awaitLogs(job, "before\n")
	background, instance := t.Sh(id, agentsWork+"sleep 900 & echo $!"), t.Instance(id)
	attached := t.converse(t.ctx, id, api.Exec{Command: Script(script)}, client.Streams{})
	attached.expect("before")

	t.Restart(signal)
	assert.Equal(t, "yes", t.Sh(id, `kill -0 "$1"; touch go; echo "$KEPT"`, background))
	assert.Equal(t, instance, t.Instance(id))
	assert.Equal(t, api.Exit{}, attached.wait())
	assert.Equal(t, "before\nran\n", attached.output.String())
	assert.Equal(t, []string{"queued", "starting", "running"}, t.history(id))

	_, err := t.Client.Start(t.ctx, job, api.Exec{Command: []string{"touch", "go"}})
	require.NoError(t, err)
	assert.Equal(t, "before\nran\n", t.wait(job).Stdout)
	assert.Equal(t, jobHistory, t.history(job))
	t.Stop(id)
	t.hasAgentsWork(id, source)
}

func outputIsExactAcrossKill9(t *T) {
	const blocks = 64
	id := t.Spawn(api.Spawn{Command: Script(untilGo + "; " + catBlock(blocks) + "; touch printed; " + idle)})
	script := "touch go; " + t.repeatBlock(id, blocks)
	output := &blockChecker{each: func(index int) {
		if index == 4 || index == 32 {
			t.Restart(syscall.SIGKILL)
		}
	}}
	exit, err := t.Client.Exec(t.ctx, id, api.Exec{Command: Script(script)}, client.Streams{Stdout: output})
	require.NoError(t, err)
	assert.Equal(t, api.Exit{}, exit)
	assert.Equal(t, blocks*len(block()), output.total)

	t.await(id, "test -e printed; rm b")
	t.Stop(id)
	stdout, _ := t.logs(id, client.LogOptions{})
	assert.True(t, stdout == string(bytes.Repeat(block(), blocks)), "the job's %d bytes differ", len(stdout))
}

func kill9InABurst(t *T) {
	workers, each := 6, t.scaled(6)
	source := gittest.New(t)
	type outcome struct {
		api.Sandbox
		err error
	}
	outcomes := make(chan outcome, workers*each)
	var spawning sync.WaitGroup
	for range workers {
		spawning.Go(func() {
			for range each {
				job, err := t.TrySpawn(api.Spawn{Repo: source.Dir, Command: Script("echo ran >> runs; cat runs")}, client.SpawnOptions{})
				if err == nil {
					job, err = t.Client.Wait(t.ctx, job.ID)
				}
				outcomes <- outcome{job, err}
			}
		})
	}
	for index := range workers * each {
		job := <-outcomes
		// The other workers' jobs are at any point of their lives just now.
		if index%8 == 1 {
			t.Restart(syscall.SIGKILL)
		}
		require.NoError(t, job.err)
		require.Nil(t, job.Error)
		assert.Equal(t, "ran\n", job.Stdout)
		assert.Equal(t, api.ReasonFinished, job.Reason)
		assert.True(t, job.Work.Changed)
		assert.Equal(t, jobHistory, t.history(job.ID))
	}
	spawning.Wait()
	all, err := t.Client.List(t.ctx, t.own())
	require.NoError(t, err)
	assert.Len(t, all, workers*each)
}

func startsAndStopsCarryOn(t *T) {
	stopping := t.stubbornJob()
	starting, calls := t.stuckStart()
	t.Restart(syscall.SIGKILL)
	assert.Equal(t, api.Starting, t.Get(starting).State)
	assert.Equal(t, api.Stopping, t.Get(stopping).State)
	assert.Equal(t, api.Stopped, t.Stop(starting).State)
	assert.Equal(t, "SIGKILL", t.Stop(stopping).Signal)
	assert.Equal(t, jobHistory, t.history(stopping))
	t.Until("no git is left", func() bool { return calls.Load() == 0 })
}

// This is what a restart of the whole host leaves.
func guestThatDiedWithTheStackIsSaved(t *T) {
	source := gittest.New(t)
	id := t.Spawn(api.Spawn{Repo: source.Dir})
	t.Sh(id, agentsWork)
	require.NoError(t, t.end(syscall.SIGKILL))
	t.options.KillGuest(t, id)
	require.NoError(t, t.start())
	assert.Equal(t, t.options.KillReason, t.wait(id).Reason)
	t.hasAgentsWork(id, source)
}
