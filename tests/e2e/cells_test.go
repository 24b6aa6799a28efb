package e2e

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

// joinCell starts a service of another cell beside a whole stack.
func (s *stack) joinCell(cell string, args ...string) *process {
	s.t.Helper()
	address, err := os.ReadFile(s.home.Path("run", "bus.listening"))
	require.NoError(s.t, err)
	service := start(s.t, s.godeld(append(args, "--cell", cell, "--nats-url", string(address), "--nats-accounts")...))
	service.says("serving")
	return service
}

func TestTwoCellsServeBehindOneGateway(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s := pricedStack(t)
	s.godel("org", "set", "acme", "--cell", "east")
	red, green := s.newTeam("red"), s.newTeam("green", "--org", "acme")
	scheduler, node := s.joinCell("east", "scheduler"), s.joinCell("east", "worktree-driver", "--node", "far", "--warm-pool", "0")

	id := green.spawn()
	assert.Equal(t, []string{"far", "local"}, []string{s.get(id).Node, s.get(red.spawn()).Node})
	assert.Equal(t, "east\n", green.sh(id, "echo east"))
	s.tenant("green").runs("on-the-bus")

	// What one cell has only just decided holds in the other.
	assert.Equal(t, "late\n", s.newTeam("late", "--org", "acme").godel("run", "--", "echo", "late"))
	s.godel("team", "set", "green", "--max-sandboxes", "1")
	assert.Equal(t, api.ReasonNoQuota, s.get(green.spawn("--no-wait")).Reason)
	agent := green.as("--agent", "helper")
	s.godel("token", "revoke", agent.caller().Token)
	agent.fails(1, "revoked", "ls")

	s.godel("org", "set", "acme", "--budget", "0.01")
	assert.Equal(t, api.ReasonNoBudget, s.awaitState(id, api.Paused).Reason)

	s.fails(1, "must stay in the cell east", "org", "set", "acme", "--cell", "west")
	s.fails(1, "cannot leave the cell main", "team", "set", "red", "--org", "acme")
	s.fails(1, "always in the cell main", "org", "set", "default", "--cell", "east")

	s.godel("rm", "--grace", "0", "--team", "green")
	for _, service := range []*process{node, scheduler} {
		service.signal(syscall.SIGTERM)
		service.succeed()
	}
	assert.Equal(t, "alone\n", red.godel("run", "--", "echo", "alone"), "one cell serves without the other")
}
