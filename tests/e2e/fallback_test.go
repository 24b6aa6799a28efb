package e2e

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

var outage = api.Errorf(api.CodeUnavailable, "the backend is out")

func TestAFailingBackendIsPassedOverAndThenSpared(t *testing.T) {
	s := newTwoBackends(t)
	s.godel("team", "set", "default", "--backends", "spare,worktree")
	assert.Equal(t, "spare", s.get(s.spawn()).Backend)

	s.failSpare(api.Invalidf("template", "the image is bad"))
	for range 6 {
		s.fails(api.ExitGodelFailed, "the image is bad", "run", "--", "true")
	}
	assert.NotContains(t, s.godel("node", "ls"), "open")

	s.failSpare(outage)
	for range 6 {
		assert.Equal(t, "once\n", s.godel("run", "-q", "--", "sh", "-c", "echo once >> runs; cat runs"))
	}
	var hops []api.Hop
	for _, fact := range factsOf(s.events(), "fallback.taken") {
		hops = append(hops, parse[api.Hop](t, string(fact.Data)))
	}
	require.Len(t, hops, 6)
	assert.Equal(t, api.Hop{Sandbox: hops[0].Sandbox, Generation: 2, From: "spare", To: "worktree", Reason: api.ReasonStartFailed, Error: outage}, hops[0])
	assert.Equal(t, api.Hop{Sandbox: hops[5].Sandbox, Generation: 1, From: "spare", To: "worktree", Reason: api.ReasonBreakerOpen}, hops[5])
	assert.Contains(t, s.godel("node", "ls"), "open for default")
	assert.Contains(t, s.godel("get", s.spawn("--backend", "spare", "--no-wait")), "the spare backend to recover")
}

func TestALostNodesSandboxesRestartElsewhereAndItsOwnAreFenced(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	s := newTwoBackends(t, "--node-timeout", "1s")
	s.godel("team", "set", "default", "--backends", "spare,worktree")
	kept, plain := s.spawn("--restart", "on-failure", "--checkpoint-interval", "1s"), s.spawn()
	job := s.spawn("--", "sh", "-c", "echo ran; "+untilReleased)
	s.sh(kept, "echo work > file")
	s.sh(plain, "echo work > file")
	// The first after the write may have begun before it.
	for range 2 {
		before := s.get(kept).Snapshot
		s.awaitSandbox(kept, "to have a checkpoint", func(sandbox api.Sandbox) bool { return sandbox.Snapshot != before })
	}

	s.node.signal(syscall.SIGSTOP)
	moved := s.awaitSandbox(kept, "to run elsewhere", runsOn("worktree"))
	assert.Equal(t, []any{2, 1, api.ReasonLost}, []any{moved.Generation, moved.Restarts, moved.Previous.Reason})
	assert.Equal(t, "work", s.sh(kept, "printf %s $(cat file)"))
	assert.Contains(t, s.godel("node", "ls"), "lost")

	s.node.signal(syscall.SIGCONT)
	await(t, "the old generation to be fenced", func() bool { return s.spareInstances() == 2 })
	assert.Equal(t, "work", s.sh(plain, "printf %s $(cat file)"))
	s.release(job)
	s.godel("wait", job)
	assert.Equal(t, []any{1, "ran\n"}, []any{s.get(job).Generation, s.get(job).Stdout})

	// The operator gives up on a node, which then comes back after all.
	s.node.kill()
	s.godel("node", "drain", "spare", "--force")
	assert.Equal(t, api.ReasonLost, s.get(plain).Reason)
	s.startSpare()
	s.awaitSandbox(plain, "to have its work saved", func(sandbox api.Sandbox) bool { return sandbox.Work != nil })
	assert.Contains(t, s.godel("diff", plain), "+work")
}

func TestRunFollowsAJobThroughItsRestarts(t *testing.T) {
	t.Parallel()
	s := upStack(t)
	const script = "echo x >> runs; wc -l < runs | tr -d ' '; [ $(wc -l < runs) -gt 1 ]"
	assert.Equal(t, "1\n2\n", s.godel("run", "--isolation", string(s.isolation), "--restart", "on-failure", "--", "sh", "-c", script))
	s.fails(api.ExitGodelFailed, "not one of never, on-failure and always", "run", "--restart", "sometimes", "--", "true")
}

func TestTheOutputOfARunThatHasEndedIsReadByItsGeneration(t *testing.T) {
	t.Parallel()
	s := upStack(t)
	const script = "if [ ! -e ran ]; then touch ran; echo first; exit 3; fi; echo second; " + untilReleased
	id := s.spawn("--restart", "on-failure", "--", "sh", "-c", script)
	access := s.access()
	server := client.New(access["GODEL_URL"], access["GODEL_TOKEN"])
	defer server.Close()
	logs := func(generation int) (string, *api.Exit, error) {
		var output strings.Builder
		exit, err := server.Logs(t.Context(), id, client.LogOptions{Follow: true, Generation: generation}, client.Streams{Stdout: &output})
		return output.String(), exit, err
	}
	require.Eventually(t, func() bool { return s.get(id).Generation == 2 }, time.Minute, 20*time.Millisecond)

	output, exit, err := logs(1)
	require.NoError(t, err)
	assert.Equal(t, "first\n", output)
	assert.Equal(t, 3, exit.Code)

	s.release(id)
	s.godel("wait", id)
	output, _, err = logs(2)
	require.NoError(t, err)
	assert.Equal(t, "second\n", output)
	for generation, code := range map[int]api.Code{1: api.CodeOutputGone, 3: api.CodeNotFound, -1: api.CodeInvalid} {
		_, _, err = logs(generation)
		assert.True(t, api.HasCode(err, code), "generation %d: %v", generation, err)
	}
}

func TestAGenerationThatNeverStartedHasNoOutput(t *testing.T) {
	t.Parallel()
	s := upStack(t)
	id := s.spawn("--restart", "on-failure", "--", "sh", "-c", "echo first; "+untilReleased+"; exit 3")
	access := s.access()
	server := client.New(access["GODEL_URL"], access["GODEL_TOKEN"])
	defer server.Close()
	// With its only node drained, the restart stays queued.
	_, err := server.Drain(t.Context(), api.Drain{Node: s.get(id).Node})
	require.NoError(t, err)
	s.release(id)
	require.Eventually(t, func() bool { return s.get(id).Generation == 2 }, time.Minute, 20*time.Millisecond)
	s.godel("rm", id)

	var output strings.Builder
	_, err = server.Logs(t.Context(), id, client.LogOptions{Follow: true, Generation: 2}, client.Streams{Stdout: &output})
	require.NoError(t, err)
	assert.Empty(t, output.String())
	assert.Equal(t, "first\n", s.godel("logs", id))
}
