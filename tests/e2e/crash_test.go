package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
)

// busy is a user in the middle of everything that streams.
type busy struct {
	*stack
	upstream            *upstream
	repo                *gittest.Repo
	jobID, idleID       string
	job, exec, follower *process
}

func getBusy(s *stack) *busy {
	b := &busy{stack: s, upstream: s.upstream(), repo: gittest.New(s.t), follower: s.start("events", "--follow", "--json")}
	b.job = s.start("run", "--repo", b.repo.Dir, "--label", "busy", "--", "sh", "-c", "echo once >>starts; "+counting)
	b.jobID, b.idleID = s.only("busy"), s.spawn()
	b.exec = s.start("exec", b.idleID, "--", "sh", "-c", counting)
	b.follower.says("exec.started")
	b.goesOn()
	return b
}

func (b *busy) goesOn() {
	b.t.Helper()
	b.job.saysMore()
	b.exec.saysMore()
}

// finish checks that no line, start or fact was lost or doubled.
func (b *busy) finish() {
	t := b.t
	b.release(b.idleID)
	b.release(b.jobID)
	assertCounted(t, b.exec.succeed())
	assertCounted(t, b.job.succeed())
	assert.Equal(t, b.job.stdout.String(), b.godel("logs", b.jobID))
	assert.Equal(t, "once", b.repo.Git("show", b.lines("pull", b.jobID)[0]+":starts"))
	b.godel("rm", b.idleID)

	// Exec facts come from a spool and may be later still, so the logs are compared up to this job's end.
	b.upstream.publish(spawnSubject, b.upstream.event("last", "true"))
	last, _ := b.upstream.answer("last", "sandbox.finished")
	assert.Equal(t, append(slices.Clone(jobFacts), "sandbox.pulled"), b.upstream.story(b.jobID))
	b.follower.says(last.ID() + `"`)
	b.follower.kill()
	var copied []string
	for _, fact := range b.upstream.facts {
		copied = append(copied, fact.ID())
	}
	for name, lines := range map[string]string{"the log": b.godel("events", "--json"), "the follower": b.follower.stdout.String()} {
		var ids []string
		for _, fact := range parseEvents(t, lines) {
			if ids = append(ids, fact.ID); fact.ID == last.ID() {
				break
			}
		}
		assert.Equal(t, copied, ids, "%s and the team's stream differ", name)
	}
}

func assertCounted(t *testing.T, output string) {
	t.Helper()
	var wanted strings.Builder
	count := strings.Count(output, "\n") - 1
	for number := range count {
		fmt.Fprintln(&wanted, number+1)
	}
	fmt.Fprintln(&wanted, "counted", count)
	assert.Equal(t, wanted.String(), output)
}

func TestKillingEachPartLosesNothing(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	for name, accounts := range map[string]bool{"with accounts": true, "on plain NATS": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSplit(t, accounts)
			b := getBusy(s.stack)
			for _, part := range parts {
				s.running[part].kill()
				// A request made meanwhile waits: in its stream, or in the publisher's buffer.
				if part == natsServer {
					await(t, "the upstream system to notice", b.upstream.conn.IsReconnecting)
					b.goesOn()
				}
				require.NoError(t, b.upstream.conn.Publish(spawnSubject, b.upstream.event("without-"+part, "echo "+part)))
				var run *process
				if part != "gateway" {
					run = s.start("run", "--", "echo", part)
				}
				s.startMissing()
				if run != nil {
					assert.Equal(t, part+"\n", run.succeed())
				}
				_, job := b.upstream.answer("without-"+part, "sandbox.finished")
				assert.Equal(t, part+"\n", job.Stdout)
				assert.Equal(t, jobFacts, b.upstream.story(job.ID))
				b.goesOn()
			}
			b.finish()
			assert.Len(t, s.lines("ls", "-aq"), len(parts)+(len(parts)-1)+3, "a job for each part, a run for each but the gateway, and three of busy's")
		})
	}
}

func TestRestartingGodeldLosesNothing(t *testing.T) {
	t.Parallel()
	s := upStack(t)
	b := getBusy(s)
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		s.endDaemon(signal)
		s.godel("up")
		b.goesOn()
	}
	b.finish()
}
