package drivertest

import (
	"bytes"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/pkg/events"
)

var jobCases = []Case{
	{Name: "JobEndsWithItsCodeAndOutput", Short: true, Run: jobEndsWithItsCodeAndOutput},
	{Name: "JobHasTailsAndWholeOutput", Run: jobHasTailsAndWholeOutput},
	{Name: "JobTakesStdin", Run: jobTakesStdin},
	{Name: "JobTimesOut", Run: jobTimesOut},
	{Name: "JobGetsSIGTERMAndAGraceAtItsTimeout", Run: jobGetsAGrace},
	{Name: "JobWithBadWorkdirFailsToStart", Run: jobWithBadWorkdirFailsToStart},
	{Name: "JobWithMissingProgramExits127", Run: jobWithMissingProgram},
	{Name: "JobEndsDespiteBackgroundChild", Run: jobEndsDespiteBackgroundChild},
}

// logs returns a job's whole output.
func (t *T) logs(id string, options client.LogOptions) (stdout, stderr string) {
	t.Helper()
	var out, errOut strings.Builder
	_, err := t.Client.Logs(t.ctx, id, options, client.Streams{Stdout: &out, Stderr: &errOut})
	require.NoError(t, err)
	return out.String(), errOut.String()
}

// history lists the facts about a sandbox's state, without their common prefix.
func (t *T) history(id string) (names []string) {
	t.Helper()
	for _, fact := range t.facts(id) {
		if name, found := strings.CutPrefix(events.ShortName(fact.Type), "sandbox."); found {
			names = append(names, name)
		}
	}
	return names
}

var jobHistory = []string{"queued", "starting", "running", "stopping", "stopped", "finished"}

func jobEndsWithItsCodeAndOutput(t *T) {
	job := t.Job(api.Spawn{Command: Script(awkwardScript)})
	assert.Equal(t, api.Stopped, job.State)
	assert.Equal(t, api.ReasonFinished, job.Reason)
	assert.Equal(t, &api.JobResult{
		ExitCode: 3, Stdout: strings.ToValidUTF8(awkwardStdout, "\uFFFD"), Stderr: strings.ToValidUTF8(awkwardStderr, "\uFFFD"),
		Output: api.Output{Path: api.LogsPath(job.ID), StdoutBytes: int64(len(awkwardStdout)), StderrBytes: int64(len(awkwardStderr))},
	}, job.JobResult)
	stdout, stderr := t.logs(job.ID, client.LogOptions{})
	assert.Equal(t, awkwardStdout, stdout)
	assert.Equal(t, awkwardStderr, stderr)
	assert.Equal(t, jobHistory, t.history(job.ID))
}

func jobHasTailsAndWholeOutput(t *T) {
	const blocks = 24
	id := t.Spawn(api.Spawn{Command: Script(untilGo + "; " + catBlock(blocks) + "; rm b; yes tail | head -n 20000 >&2")})
	t.repeatBlock(id, blocks)
	_, err := t.Client.Start(t.ctx, id, api.Exec{Command: []string{"touch", "go"}})
	require.NoError(t, err)
	wantStdout, wantStderr := string(bytes.Repeat(block(), blocks)), strings.Repeat("tail\n", 20000)
	followed, _ := t.logs(id, client.LogOptions{Follow: true})
	assert.True(t, followed == wantStdout, "the output while it runs")

	job := t.wait(id)
	assert.Equal(t, wantStderr[len(wantStderr)-int(api.TailSize):], job.Stderr)
	assert.EqualValues(t, len(wantStdout), job.Output.StdoutBytes)
	const offset = 1_234_567
	stdout, stderr := t.logs(id, client.LogOptions{Offset: offset})
	assert.True(t, stdout == wantStdout[offset:] && stderr == wantStderr, "the stored output")
}

func jobTakesStdin(t *T) {
	id := t.Spawn(api.Spawn{Command: []string{"cat"}, Stdin: true})
	var stdout strings.Builder
	exit, err := t.Client.Logs(t.ctx, id, client.LogOptions{Follow: true}, client.Streams{Stdin: strings.NewReader(awkwardStdout), Stdout: &stdout})
	require.NoError(t, err)
	assert.Equal(t, &api.Exit{}, exit)
	assert.Equal(t, awkwardStdout, stdout.String())
}

func jobTimesOut(t *T) {
	job := t.Job(api.Spawn{Command: Script(idle), Timeout: api.Duration(50 * time.Millisecond)})
	assert.Equal(t, api.ExitTimeout, job.ExitCode)
	assert.Equal(t, api.ReasonTimeout, job.Reason)
}

func jobGetsAGrace(t *T) {
	// The child's handler waits for its parent to be gone, so the grace must cover the whole tree.
	const script = `(trap 'while kill -0 $$ 2>/dev/null; do sleep 0.02; done; echo child; exit' TERM; sleep 900 & touch set; wait) &
		trap 'echo parent; exit 0' TERM; until [ -e set ]; do sleep 0.02; done; echo ready; wait`
	var job api.Sandbox
	var began time.Time
	// A slow backend may need a longer timeout to set the traps.
	for timeout := 250 * time.Millisecond; job.JobResult == nil || !strings.HasPrefix(job.Stdout, "ready"); timeout *= 4 {
		id := t.Spawn(api.Spawn{Command: Script(script), Timeout: api.Duration(timeout)})
		began = time.Now().Add(timeout)
		job = t.wait(id)
	}
	assert.Equal(t, "ready\nparent\nchild\n", job.Stdout)
	assert.Equal(t, api.ExitTimeout, job.ExitCode)
	assert.Equal(t, api.ReasonTimeout, job.Reason)
	assert.Less(t, time.Since(began), time.Duration(api.DefaultGrace), "it sat out the grace")
}

func jobWithBadWorkdirFailsToStart(t *T) {
	job, err := t.TrySpawn(api.Spawn{Command: []string{"true"}, Workdir: "missing"}, client.SpawnOptions{})
	t.Refused(err, api.CodeInvalid, "workdir")
	assert.Equal(t, api.ReasonStartFailed, job.Reason)
	assert.Equal(t, []string{"queued", "starting", "failed", "finished"}, t.history(job.ID))
}

func jobWithMissingProgram(t *T) {
	job := t.Job(api.Spawn{Command: []string{"no-such-program"}})
	assert.Equal(t, api.ExitNotFound, job.ExitCode)
	assert.Contains(t, job.Stderr, "no-such-program")
}

func jobEndsDespiteBackgroundChild(t *T) {
	job := t.Job(api.Spawn{Command: Script("trap '' TERM; sleep 900 & echo done")})
	assert.Equal(t, "done\n", job.Stdout)
	assert.Equal(t, api.ReasonFinished, job.Reason)
}
