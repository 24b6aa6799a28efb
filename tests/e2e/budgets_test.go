package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

func TestAWrongReportStopsOnlyItsReporterAndCanBeVoided(t *testing.T) {
	t.Parallel()
	s := teamsStack(t)
	s.godel("org", "set", "acme", "--budget", "100")
	ada := s.newTeam("red", "--org", "acme", "--budget", "50")
	bot, bystander := ada.as("--agent", "bot", "--budget", "1"), ada.spawn()
	id := bot.spawn()
	ada.godel("usage", "add", "tokens", "--cost", "2")
	bot.godel("usage", "add", "tokens", "--cost", "0.25")
	bot.godel("usage", "add", "tokens", "--cost", "12000")
	bot.awaitState(id, api.Paused)
	require.Len(t, factsOf(s.events(), "budget.exhausted"), 1)
	assert.Equal(t, api.Running, ada.get(bystander).State)
	ada.godel("run", "--", "true")

	void := []string{"usage", "void", "tokens", "--team", "red", "--reason", "cents taken for dollars"}
	s.as("--team", "red", "--role", "admin").fails(1, "whole installation", void...)
	s.fails(1, "name the member", void...)
	s.fails(1, "no such charge", append(void, "--member", "bob")...)
	s.fails(1, "more than the $12000.25", append(void, "--member", "ada/bot", "--cost", "13000")...)
	assert.Equal(t, "voided $12000 of tokens for member red/ada/bot\n", s.godel(append(void, "--member", "ada/bot", "--cost", "12000")...))
	bot.godel("resume", id)
	assert.Equal(t, api.Dollar*9/4, parse[[]api.UsageRow](t, s.godel("usage", "--by", "", "--json"))[0].OtherCost)
	voids := factsOf(ada.events(), "usage.voided")
	require.Len(t, voids, 1)
	assert.Equal(t, api.AdminMember, voids[0].Actor)
	assert.Contains(t, string(voids[0].Data), "cents taken for dollars")

	bot.godel("usage", "add", "tokens", "--cost", "1")
	bot.awaitState(id, api.Paused)
}

func TestATimeoutGoesOnAfterABudgetsPause(t *testing.T) {
	t.Parallel()
	hosttest.Slow(t, hosttest.CI)
	s := teamsStack(t)
	red := s.newTeam("red", "--budget", "1")
	id := red.spawn("--timeout", "6s", "--", "sleep", "600")
	red.godel("usage", "add", "tokens", "--cost", "1")
	red.awaitState(id, api.Paused)
	// The node learns from its record alone that timeouts may be resting.
	red.godel("pause", id)
	s.endDaemon(syscall.SIGKILL)
	s.godel("up")
	s.godel("team", "set", "red", "--budget", "unlimited")
	red.godel("resume", id)
	red.try("wait", id)
	assert.Equal(t, api.ReasonTimeout, red.get(id).Reason)
}

func TestABudgetHoldsWhileServicesAreDown(t *testing.T) {
	t.Parallel()
	hosttest.Slow(t, hosttest.CI)
	hosttest.Require(t, hostIsolation == api.IsolationProcess, "process isolation", "`godel doctor` says how to get it")
	s := newSplit(t, false)
	kill := func(name string) {
		s.running[name].signal(syscall.SIGKILL)
		s.running[name].wait()
	}
	s.godel("price", "set", "worktree", "--cpu-hour", "3600")
	kill("billing")
	s.godel("team", "set", "default", "--budget", "1")
	first := s.spawn()
	assert.Equal(t, api.ReasonNoBudget, s.awaitState(first, api.Paused).Reason)
	s.fails(1, "has spent its budget", "spawn")

	// With the scheduler gone too, only the node is left to pause it.
	s.godel("team", "set", "default", "--budget", "8")
	second := s.spawn("--isolation", "none")
	pid := strings.TrimSpace(s.sh(second, "sleep 600 >/dev/null 2>&1 & echo $!"))
	isStill := func() bool {
		return strings.HasPrefix(strings.TrimSpace(start(t, s.program("ps", "-o", "stat=", "-p", pid)).succeed()), "T")
	}
	kill("scheduler")
	await(t, "the node's own pause", isStill)
	s.startMissing()
	assert.Equal(t, api.ReasonNoBudget, s.awaitState(second, api.Paused).Reason)
	assert.GreaterOrEqual(t, s.charged(), 8*time.Second)

	s.godel("team", "set", "default", "--budget", "unlimited")
	s.godel("resume", second)
	assert.False(t, isStill())
}

func TestTheTimeInWhichGodelWasDownIsNotCharged(t *testing.T) {
	t.Parallel()
	hosttest.Slow(t, hosttest.CI)
	s := pricedStack(t)
	began, over := time.Now(), filepath.Join(s.dir, "over")
	id := s.spawn("--isolation", "none", "--", "sh", "-c", "sleep 5; touch "+over+"; sleep 600")
	s.endDaemon(syscall.SIGKILL)
	killed := time.Now()
	await(t, "the job to run on by itself", func() bool {
		_, err := os.Stat(over)
		return err == nil
	})
	down := time.Since(killed)
	s.godel("up")
	s.godel("rm", "-f", id)
	// A node is taken to have lived for a second after its last heartbeat.
	assert.LessOrEqual(t, s.charged(), time.Since(began)-down+time.Second)
}
