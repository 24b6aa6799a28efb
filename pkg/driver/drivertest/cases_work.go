package drivertest

import (
	"errors"
	"io"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/pkg/events"
)

var workCases = []Case{
	{Name: "WorkIsKeptAfterAJob", Run: workIsKeptAfterAJob},
	{Name: "WorkIsKeptAfterAStop", Run: workIsKeptAfterAStop},
	{Name: "WorkIsKeptAfterATTL", Run: workIsKeptAfterATTL},
	{Name: "WorkIsKeptAfterDown", Run: workIsKeptAfterDown, Alone: true},
	{Name: "WorkIsKeptAfterTheGuestIsKilled", Short: true, Run: workIsKeptAfterTheGuestIsKilled},
	{Name: "WorkWithoutARepositoryIsKept", Run: workWithoutARepositoryIsKept},
	{Name: "FailedSaveKeepsTheFiles", Run: failedSaveKeepsTheFiles, Alone: true},
	{Name: "UnchangedWorkExpiresUnpulled", Run: unchangedWorkExpires},
	{Name: "PushMakesABranch", Run: pushMakesABranch},
	{Name: "RefusedPushKeepsTheWork", Run: refusedPushKeepsTheWork},
}

// agentsWork leaves a commit, a change to a tracked file and an untracked file.
const agentsWork = "echo first > committed; git add committed; git commit -qm 'By the agent'; echo second >> committed; echo new > untracked\n"

func (t *T) hasAgentsWork(id string, into *gittest.Repo) {
	t.Helper()
	t.isAgentsWork(into, t.pull(id, into))
}

func (t *T) isAgentsWork(repo *gittest.Repo, branch string) {
	t.Helper()
	assert.Equal(t, "By the agent", repo.Git("log", "-1", "--format=%s", branch+"^"))
	assert.Equal(t, "first\nsecond", repo.Git("show", branch+":committed"))
	assert.Equal(t, "new", repo.Git("show", branch+":untracked"))
}

func workIsKeptAfterAJob(t *T) {
	source := gittest.New(t)
	job := t.Job(api.Spawn{Repo: source.Dir, Command: Script(agentsWork + "exit 1")})
	require.NotNil(t, job.Work)
	assert.True(t, job.Work.Changed)
	assert.True(t, job.Unpulled())
	assert.Zero(t, t.snapshotOf(job).ExpiresAt)
	finished := t.lastFact(job.ID, events.SandboxFinished)
	assert.Equal(t, job.Work, finished.Work)
	t.hasAgentsWork(job.ID, source)
	assert.Equal(t, job.Work.Commit, source.Git("rev-parse", job.Branch))

	pulled := t.lastFact(job.ID, events.SandboxPulled)
	assert.WithinRange(t, pulled.Work.KeptUntil, job.EndedAt.Add(api.Retention), time.Now().Add(api.Retention))
	assert.Equal(t, pulled.Work.KeptUntil, t.snapshotOf(job).ExpiresAt)
	_, err := t.Client.Stop(t.ctx, job.ID, client.StopOptions{Discard: true})
	require.NoError(t, err)
	_, err = t.Client.Pull(t.ctx, job.ID, client.PullOptions{})
	assert.ErrorContains(t, err, "discarded")
	assert.ErrorContains(t, t.Client.ReadFile(t.ctx, job.ID, "committed", io.Discard), "discarded")
}

func (t *T) snapshotOf(sandbox api.Sandbox) api.Snapshot {
	t.Helper()
	snapshot, err := t.Client.Snapshot(t.ctx, "", sandbox.Snapshot)
	require.NoError(t, err)
	return snapshot
}

func (t *T) lastFact(id string, kind events.Type[api.Sandbox]) (sandbox api.Sandbox) {
	t.Helper()
	for _, fact := range t.facts(id) {
		if fact.Type == kind.Name {
			sandbox, _ = events.SandboxOf(fact)
		}
	}
	require.NotEmpty(t, sandbox.ID, "there is no %s", kind.Name)
	return sandbox
}

func workIsKeptAfterAStop(t *T) {
	source := gittest.New(t)
	id := t.Spawn(api.Spawn{Repo: source.Dir})
	t.Sh(id, agentsWork)
	t.hasAgentsWork(id, source.Clone())
	assert.Equal(t, " M committed\n?? untracked", t.Sh(id, "git status --porcelain"), "a pull changes nothing in the sandbox")
	var live, stored strings.Builder
	require.NoError(t, t.Client.Diff(t.ctx, id, &live))

	assert.Equal(t, api.ReasonRequested, t.Stop(id).Reason)
	t.hasAgentsWork(id, source)
	require.NoError(t, t.Client.Diff(t.ctx, id, &stored))
	assert.Contains(t, stored.String(), "+first\n+second\n")
	assert.Equal(t, live.String(), stored.String())
}

func workIsKeptAfterATTL(t *T) {
	source := gittest.New(t)
	// On a busy host a short life ends before the work is done.
	for ttl := 500 * time.Millisecond; ; ttl *= 2 {
		job := t.Job(api.Spawn{Repo: source.Dir, TTL: api.Duration(ttl), Command: Script(agentsWork + "echo done; " + idle)})
		require.Equal(t, api.ReasonExpired, job.Reason, job.Stderr)
		if job.Stdout == "done\n" {
			t.hasAgentsWork(job.ID, source)
			return
		}
	}
}

func workIsKeptAfterDown(t *T) {
	source := gittest.New(t)
	id := t.Spawn(api.Spawn{Repo: source.Dir})
	t.Sh(id, agentsWork)
	require.NoError(t, stopAll(t.ctx, t.Client))
	t.Restart(syscall.SIGTERM)
	t.hasAgentsWork(id, source)
}

func workIsKeptAfterTheGuestIsKilled(t *T) {
	source := gittest.New(t)
	id := t.Spawn(api.Spawn{Repo: source.Dir, Command: Script(agentsWork + "echo done; " + idle)})
	t.awaitLogs(id, "done\n")
	// In a VM it is on the disk when any command has ended, or else within 3 s.
	t.Sh(id, "true")
	t.options.KillGuest(t, id)
	lost := t.wait(id)
	assert.Equal(t, api.Failed, lost.State)
	assert.Equal(t, t.options.KillReason, lost.Reason)
	require.NotNil(t, lost.JobResult)
	assert.Equal(t, api.ExitGodelFailed, lost.ExitCode)
	assert.Equal(t, "done\n", lost.Stdout)
	t.hasAgentsWork(id, source)
}

func (t *T) awaitLogs(id, want string) {
	t.Helper()
	t.Until("the job has printed "+want, func() bool {
		stdout, _ := t.logs(id, client.LogOptions{})
		return stdout == want
	})
}

func workWithoutARepositoryIsKept(t *T) {
	into, job := gittest.Empty(t), t.Job(api.Spawn{Command: Script("echo result > file")})
	assert.Equal(t, "result", into.Git("show", t.pull(job.ID, into)+":file"))
}

func failedSaveKeepsTheFiles(t *T) {
	source := gittest.New(t)
	id := t.Spawn(api.Spawn{Repo: source.Dir, Command: Script(agentsWork + "echo done; " + idle)})
	t.awaitLogs(id, "done\n")
	unwanted := t.Spawn(api.Spawn{Command: Script("echo draft > file; echo done; " + idle)})
	t.awaitLogs(unwanted, "done\n")
	_, err := t.Client.Stop(t.ctx, unwanted, client.StopOptions{Discard: true})
	assert.True(t, api.HasCode(err, api.CodeConflict), "a live sandbox is not discarded: %v", err)
	// A file in place of the blob store's folder stops root as well.
	store := t.home().Path("blobs", "v1")
	require.NoError(t, errors.Join(os.Rename(store, store+".away"), os.WriteFile(store, nil, 0o600)))
	mend := sync.OnceFunc(func() { assert.NoError(t, errors.Join(os.Remove(store), os.Rename(store+".away", store))) })
	defer mend()

	failed := t.Stop(id)
	assert.Equal(t, api.Failed, failed.State)
	require.True(t, failed.Unsaved())
	assert.Contains(t, failed.Error.Message, "godel rm "+id)
	if t.Node.Capabilities.Snapshots {
		t.hasAgentsWork(id, source.Clone())
	}

	// The sweep after the suite finds the files if they stay.
	require.Equal(t, api.ReasonSaveFailed, t.Stop(unwanted).Reason)
	discarded, err := t.Client.Stop(t.ctx, unwanted, client.StopOptions{Discard: true})
	require.NoError(t, err)
	assert.Equal(t, api.ReasonDiscarded, discarded.Reason)
	_, err = t.Client.Pull(t.ctx, unwanted, client.PullOptions{})
	assert.ErrorContains(t, err, "discarded")

	mend()
	t.Stop(id)
	t.Until("the work is saved", func() bool { return t.Get(id).Work != nil })
	t.hasAgentsWork(id, source)
	stdout, _ := t.logs(id, client.LogOptions{})
	assert.Equal(t, "done\n", stdout)
}

func unchangedWorkExpires(t *T) {
	source := gittest.New(t)
	for _, script := range []string{"true", "git status; touch README.md"} {
		job := t.Job(api.Spawn{Repo: source.Dir, Command: Script(script)})
		require.NotNil(t, job.Work)
		assert.False(t, job.Work.Changed, script)
		assert.WithinRange(t, t.snapshotOf(job).ExpiresAt, job.StartedAt.Add(api.Retention), time.Now().Add(api.Retention))
		assert.Equal(t, source.Head(), source.Git("rev-parse", t.pull(job.ID, source)))
	}
}

func pushMakesABranch(t *T) {
	local, remote := gittest.New(t), gittest.New(t).Clone("--bare")
	for repo, source := range map[string]*gittest.Repo{local.Dir: local, remote.URL(): remote} {
		job := t.Job(api.Spawn{Repo: repo, Branch: "feature", Push: true, Command: Script(agentsWork)})
		require.NotNil(t, job.Work)
		require.True(t, job.Work.Pushed, job.Work.PushError)
		t.isAgentsWork(source, "feature")
	}
}

func refusedPushKeepsTheWork(t *T) {
	source := gittest.New(t)
	id := t.Spawn(api.Spawn{Repo: source.Dir, Branch: "feature", Push: true})
	t.Sh(id, agentsWork)
	theirs := source.Commit("theirs", "1")
	source.Git("branch", "feature")
	stopped := t.Stop(id)
	assert.Equal(t, api.Stopped, stopped.State)
	assert.False(t, stopped.Work.Pushed)
	assert.NotEmpty(t, stopped.Work.PushError)
	t.hasAgentsWork(id, source)
	assert.Equal(t, theirs, source.Git("rev-parse", "feature"))
}
