package e2e

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func TestMigrationKeepsTheWorkAndWaitsForCommands(t *testing.T) {
	s := newTwoBackends(t)
	id := s.spawn("--repo", gittest.New(t).Dir, "--label", "batch")
	const state = "git log --format=%H; git status --porcelain; git stash list; cat ~/note"
	before := s.sh(id, "echo a > a; git add a; git commit -qm a; echo b > a; git stash -q; echo c > c; git add c; echo d > d; echo e > ~/note; "+state)

	assert.Equal(t, id+" would move from worktree to spare\n", s.godel("migrate", id, "--to", "spare", "--dry-run"))
	s.fails(1, `no node runs "cloud"`, "migrate", id, "--to", "cloud")
	s.failSpare(outage)
	s.fails(1, "stays where it is: the backend is out", "migrate", id, "--to", "spare")
	assert.Equal(t, before, s.sh(id, state))
	s.failSpare(nil)

	// The command waits for a request that comes after the migration has begun.
	waiting := s.start("exec", id, "--", "sh", "-c", "echo waiting; until [ -e go ]; do sleep 0.05; done; rm go; echo done > ~/late")
	waiting.says("waiting")
	s.fails(1, "--force ends them", "migrate", id, "--to", "spare", "--timeout", "100ms")
	migrating := s.start("migrate", id, "--to", "spare")
	s.awaitSandbox(id, "to be migrating", func(sandbox api.Sandbox) bool { return sandbox.IsMigrating() })
	s.sh(id, "touch go")
	waiting.succeed()
	assert.Equal(t, id+" moved from worktree to spare\n", migrating.succeed())
	assert.Equal(t, before, s.sh(id, state))
	assert.Contains(t, s.sh(id, "cat ~/late"), "done")

	job, paused := s.spawn("--label", "batch", "--backend", "spare", "--", "sleep", "900"), s.spawn("--label", "batch", "--backend", "spare")
	s.godel("pause", paused)
	endless := s.start("exec", id, "--", "sh", "-c", "echo ran >> ~/runs; echo waiting; exec sleep 900")
	endless.says("waiting")
	progress := s.godel("migrate", "--label", "batch", "--to", "worktree", "--force")
	assert.Contains(t, progress, job+" is a job, and finishes on spare")
	assert.Contains(t, progress, "[3/3]")
	assert.Equal(t, api.ExitGodelFailed, endless.wait().code)
	assert.Equal(t, "ran", s.sh(id, "printf %s $(cat ~/runs)"))
	assert.Equal(t, []any{api.Paused, "worktree"}, []any{s.get(paused).State, s.get(paused).Backend})
	await(t, "the sources to be gone", func() bool { return s.spareInstances() == 1 })
}

func TestNoRequestFailsOrIsLostWhileASandboxMoves(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	s := newTwoBackends(t)
	id, access := s.spawn(), s.access()
	server := client.New(access["GODEL_URL"], access["GODEL_TOKEN"])
	defer server.Close()
	// The gateway alone has to hide the moves.
	server.Patience = 0

	moving, stop := context.WithCancel(t.Context())
	var callers errgroup.Group
	counts := make([]int, 3)
	for caller := range counts {
		callers.Go(func() (err error) {
			for ; moving.Err() == nil && err == nil; counts[caller]++ {
				name := fmt.Sprint("file-", caller, "-", counts[caller])
				if caller == 0 {
					err = server.WriteFile(t.Context(), id, name, 0o644, bytes.NewReader(make([]byte, 100<<10)))
				} else {
					_, err = server.Output(t.Context(), id, api.Exec{Command: []string{"sh", "-c", "echo >> " + name}})
				}
			}
			return err
		})
	}
	for _, backend := range []string{"spare", "worktree", "spare", "worktree"} {
		_, err := server.Migrate(t.Context(), id, api.Migrate{To: backend})
		assert.NoError(t, err)
	}
	stop()
	require.NoError(t, callers.Wait())
	assert.Equal(t, fmt.Sprint(counts[0]*(100<<10)+counts[1]+counts[2]), strings.TrimSpace(s.sh(id, "cat file-* | wc -c")))
}

func TestDrainEmptiesANode(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	s := newTwoBackends(t)
	s.godel("team", "set", "default", "--backends", "spare,worktree")
	id, job := s.spawn(), s.spawn("--", "sh", "-c", untilReleased)
	s.sh(id, "echo work > file")
	s.fails(1, "there is no node", "node", "drain", "nowhere")

	draining := s.start("node", "drain", "spare")
	s.awaitSandbox(id, "to move", runsOn("worktree"))
	assert.Equal(t, "worktree", s.get(s.spawn()).Backend)
	s.release(job)
	draining.succeed()
	assert.Contains(t, s.sh(id, "cat file"), "work")

	s.godel("node", "undrain", "spare")
	assert.Equal(t, "spare", s.get(s.spawn()).Backend)
}

func (s *stack) awaitRollout(id string, state api.RolloutState) (rollout api.Rollout) {
	s.t.Helper()
	await(s.t, "the rollout to be "+string(state), func() bool {
		rollout = parse[api.Rollout](s.t, s.godel("rollout", "status", id, "--json"))
		return rollout.State == state
	})
	return rollout
}

func TestARolloutGoesThroughItsStagesAndBack(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	s := newTwoBackends(t)
	var ids []string
	for range 6 {
		ids = append(ids, s.spawn())
		s.sh(ids[len(ids)-1], "echo $GODEL_SANDBOX_ID > file")
	}
	pinned := s.spawn("--backend", "worktree")
	allOn := func(backend string) {
		for _, id := range ids {
			s.awaitSandbox(id, "to run on "+backend, runsOn(backend))
			assert.Contains(t, s.sh(id, "cat file"), id)
		}
	}
	flags := []string{"rollout", "start", "--from", "worktree", "--to", "spare", "--hold", "0", "--max-latency", "5m", "--min-sample", "2"}
	id := strings.TrimSpace(s.godel(append(flags, "--stages", "50,100", "--manual")...))
	s.fails(1, "finish it, or roll it back", flags...)
	rollout := parse[api.Rollout](t, s.godel("rollout", "status", id, "--json"))
	for agent, canaries := 0, 0; canaries < 2 || agent < 4; agent++ {
		sandbox := s.get(s.spawn("--label", fmt.Sprint("agent=", agent)))
		assert.Equal(t, rollout.SideOf(sandbox.Agent()), sandbox.Backend)
		if sandbox.Backend == "spare" {
			canaries++
		}
		s.godel("rm", "-f", sandbox.ID)
	}
	s.awaitRollout(id, api.RolloutAwaitingApproval)

	s.endDaemon(syscall.SIGKILL)
	s.godel("up")
	s.godel("rollout", "promote")
	allOn("spare")
	s.godel("run", "--", "true")
	s.godel("run", "--", "true")
	s.awaitRollout(id, api.RolloutDone)
	assert.Equal(t, "worktree", s.get(pinned).Backend)
	s.godel("rollout", "rollback")
	allOn("worktree")

	// Now the gate does it.
	id = strings.TrimSpace(s.godel(append(flags, "--stages", "100", "--hold", "1h")...))
	allOn("spare")
	s.failSpare(outage)
	s.godel("run", "--", "true")
	assert.Contains(t, s.awaitRollout(id, api.RolloutRolledBack).Reason, "the error gate failed at 100%")
	allOn("worktree")
}

func TestARolloutBetweenVersionsOfATemplate(t *testing.T) {
	needsConfinement(t)
	t.Parallel()
	s := upStack(t)
	s.godel("template", "build", "tools", "--setup", "echo 1 > ~/version")
	id := s.spawn("--template", "tools")
	s.sh(id, "echo work > file")
	s.godel("rollout", "start", "--template", "tools", "--from", "1", "--to", "2", "--stages", "100", "--max-latency", "5m")
	s.godel("rollout", "pause")
	s.godel("template", "build", "tools", "--setup", "echo 2 > ~/version")
	s.godel("rollout", "resume")
	s.awaitSandbox(id, "to have version 2", func(sandbox api.Sandbox) bool { return sandbox.Template == "tools:2" })
	assert.Equal(t, "2work", s.sh(id, "printf %s $(cat ~/version file)"))

	s.godel("rollout", "rollback")
	assert.Equal(t, "1work", s.sh(id, "printf %s $(cat ~/version file)"))
	assert.Equal(t, "1\n", s.godel("run", "-q", "--template", "tools", "--", "sh", "-c", "cat ~/version"))
}
