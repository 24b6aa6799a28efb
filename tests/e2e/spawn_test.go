package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

func TestSpawn(t *testing.T) {
	t.Parallel()
	s := upStack(t)

	s.run("returns a running sandbox", func(t *testing.T, s *stack) {
		ended := s.try("spawn", "--cpu", "0.5", "--memory", "256Mi", "--ttl", "1h")
		assert.Empty(t, ended.stderr)
		sandbox := s.get(idIn(t, ended.stdout))
		assert.Equal(t, api.Running, sandbox.State)
		assert.Equal(t, api.Resources{CPU: 500, Memory: 256 * api.MiB}.Or(api.DefaultResources), sandbox.Resources)
		assert.NotZero(t, sandbox.ExpiresAt)
		assert.Equal(t, api.Running, parse[api.Sandbox](t, s.godel("spawn", "--json")).State)
	})

	s.run("a key gives one sandbox", func(t *testing.T, s *stack) {
		args := []string{"spawn", "--key", "nightly 7", "--label", "keyed", "--", "echo", "once"}
		racing := []*process{s.start(args...), s.start(args...), s.start(args...)}
		id := s.only("keyed")
		for _, spawn := range racing {
			assert.Equal(t, id+"\n", spawn.succeed())
		}
		args[0] = "run"
		assert.Equal(t, "once\n", s.godel(args...))
		s.fails(1, `key: "nightly 7" was used for a different request`, "spawn", "--key", "nightly 7", "--", "echo", "twice")
		assert.Equal(t, id, s.only("keyed"))
	})

	s.run("a failed start is on record", func(t *testing.T, s *stack) {
		s.fails(1, "no-such-ref", "spawn", "--label", "doomed", "--repo", gittest.New(t).Dir, "--ref", "no-such-ref")
		id := s.only("doomed")
		assert.Equal(t, api.Failed, s.get(id).State)
		assert.Equal(t, 125, s.try("wait", id).code)
		s.fails(125, "no-such-ref", "exec", id, "--", "true")
	})
}

func TestQueue(t *testing.T) {
	t.Parallel()
	s := upStack(t, "--max-sandboxes", "1")
	first := s.spawn()
	second := s.spawn("--no-wait", "--", "echo", "my turn")
	waiting := s.get(second)
	assert.Equal(t, api.Queued, waiting.State)
	assert.Equal(t, api.ReasonNoCapacity, waiting.Reason)
	assert.Empty(t, s.godel("logs", second))
	s.fails(124, "still waiting for "+second, "wait", "--timeout", "50ms", second)

	s.run("an interrupted spawn leaves nothing", func(t *testing.T, s *stack) {
		spawn := s.start("spawn", "--label", "impatient")
		id := s.only("impatient")
		spawn.signal(syscall.SIGINT)
		assert.Equal(t, result{code: 130}, spawn.wait())
		assert.Equal(t, api.Stopped, s.get(id).State)
	})

	s.run("an interrupted spawn with a key can be repeated", func(t *testing.T, s *stack) {
		args := []string{"spawn", "--key", "patient", "--label", "patient"}
		spawn := s.start(args...)
		id := s.only("patient")
		spawn.signal(syscall.SIGINT)
		assert.Equal(t, result{code: 130}, spawn.wait())
		assert.Equal(t, id, s.spawn(append(args[1:], "--no-wait")...))
		s.godel("rm", id)
	})

	s.run("the Ctrl-C key works while an interactive run is queued", func(t *testing.T, s *stack) {
		screen := s.onTerminal("run", "-it", "--label", "interactive", "--", "sh")
		screen.shows("is queued")
		id := s.only("interactive")
		screen.press("\x03")
		screen.exits(130)
		assert.Equal(t, api.Stopped, s.get(id).State)
	})

	s.run("a job removed from the queue did not succeed", func(t *testing.T, s *stack) {
		id := s.spawn("--no-wait", "--", "true")
		s.godel("rm", id)
		assert.Equal(t, 125, s.try("wait", id).code)
	})

	logs, third := s.start("logs", "--follow", second), s.start("spawn")
	s.godel("rm", first)
	assert.Equal(t, "my turn\n", logs.succeed())
	assert.Equal(t, []string{idIn(t, third.succeed())}, s.lines("ls", "-q"))
}

func TestTwentyJobsOvernight(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s, repo := upStack(t, "--max-sandboxes", "6"), gittest.New(t)
	s = s.in(repo.Dir)
	const agent = `echo "$1" >answer; git add answer; git commit -qm "Fix $1"; [ "$1" != fix-13 ] || exit 13`
	var branches []string
	for number := range 20 {
		branch := fmt.Sprint("fix-", number)
		s.spawn("--repo", ".", "--branch", branch, "--label", "night=1", "--no-wait", "--", "sh", "-ec", agent, "agent", branch)
		branches = append(branches, branch)
	}
	s.spawn("--repo", ".", "--label", "night=2", "--no-wait")

	waited := s.try("wait", "--label", "night=1", "--json")
	assert.Equal(t, 13, waited.code, waited.stderr)
	jobs := parse[[]api.Sandbox](t, waited.stdout)
	require.Len(t, jobs, len(branches))
	for _, job := range jobs {
		assert.Equal(t, job.Branch == "fix-13", job.ExitCode != 0, job.Branch)
	}

	assert.Equal(t, branches, s.lines("pull", "--label", "night=1"))
	for _, branch := range branches {
		assert.Equal(t, branch, repo.Git("show", branch+":answer"))
		assert.Equal(t, "Fix "+branch, repo.Git("log", "--format=%s", "main.."+branch))
	}
	assert.Len(t, strings.Fields(repo.Git("for-each-ref", "--format=%(refname)", "refs/heads")), len(branches)+1)
}
