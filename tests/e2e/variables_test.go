package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func TestNoVariablesValueIsShownOrStored(t *testing.T) {
	t.Parallel()
	s := teamsStack(t)
	const own, forked, built = "planted-own-71c2a9f0", "planted-forked-0b6e44d3", "planted-built-c95d18e7"
	long := strings.Repeat("planted-long-3fa0", 5000)
	s.godel("template", "build", "built", "-e", "BUILT="+built, "--setup", `test -n "$BUILT"`)
	s.godel("template", "build", "built", "-e", "BUILT="+built, "--setup", `test -n "$BUILT"`)
	assert.Len(t, parse[[]api.Template](t, s.godel("template", "ls", "--json")), 1, "the same recipe is not built again")
	parent := s.spawn("--template", "built", "-e", "OWN="+own, "-e", "LONG="+long)
	child := idIn(t, s.godel("fork", parent, "-e", "FORKED="+forked))
	const show = `printf %s "$BUILT $OWN $FORKED $LONG"`
	wanted := strings.Join([]string{built, own, forked, long}, " ")
	assert.Equal(t, wanted, s.sh(child, show))
	s.godel("snapshot", "create", child, "--name", "kept")

	s.godel("audit", "head")
	for _, reading := range [][]string{{"events", "--json"}, {"audit", "export"}, {"template", "get", "built", "--json"}, {"template", "ls", "--json"}, {"template", "get", "built"}} {
		shown := s.godel(reading...)
		assert.Contains(t, shown, "BUILT", reading)
		assert.NotContains(t, shown, "planted", reading)
		assert.NotContains(t, shown, `\u0000`, reading)
	}
	await(t, "the answered requests to leave their stream", func() bool {
		return len(s.whereStored(own))+len(s.whereStored(forked))+len(s.whereStored(built))+len(s.whereStored(long[:40])) == 0
	})

	s.endDaemon(syscall.SIGTERM)
	require.NoError(t, os.Remove(s.home.Path("secret")))
	s.godel("up")
	assert.Equal(t, wanted, s.sh(s.spawn("--from", "kept"), show), "a new secret loses no value")
}

func TestAViewerReadsNoVariableInAJobsResult(t *testing.T) {
	t.Parallel()
	s := teamsStack(t)
	viewer := s.as("--team", "default", "--user", "auditor", "--role", "viewer")
	id, plain := s.spawn("-e", "KEY=planted-value", "--", "sh", "-c", "echo $KEY; echo $KEY >&2"), s.spawn("--", "echo", "plain")
	s.godel("wait", id, plain)
	assert.Equal(t, "planted-value\n", s.get(id).Stdout)
	assert.Equal(t, "plain\n", viewer.get(plain).Stdout)
	for _, reading := range [][]string{{"get", id, "--json"}, {"ls", "-a", "--json"}, {"events", "--json"}, {"audit", "export"}} {
		shown := viewer.godel(reading...)
		assert.Contains(t, shown, `"exit_code"`, reading)
		assert.NotContains(t, shown, "planted", reading)
	}
}

func TestALongCommandIsStoredOnce(t *testing.T) {
	t.Parallel()
	s := upStack(t)
	const ending = "the-end-of-the-prompt"
	command := []string{"sh", "-c", `printf %s "$0" | wc -c`, strings.Repeat("é", 50_000) + ending}
	id := s.spawn(append([]string{"--key", "once", "--"}, command...)...)
	s.godel("wait", id)
	job := s.get(id)
	assert.Equal(t, fmt.Sprint(len(command[3])), strings.TrimSpace(job.Stdout))
	assert.Equal(t, command, job.Command)

	assert.Equal(t, id, s.spawn(append([]string{"--key", "once", "--"}, command...)...))
	s.fails(1, "different request", "spawn", "--key", "once", "--", command[0], command[1], command[2], command[3]+"!")
	for _, fact := range s.events(id) {
		assert.Less(t, len(fact.Data), 4<<10, fact.Type)
		if sandbox, carries := events.SandboxOf(fact); carries {
			assert.Equal(t, command[:3], sandbox.Command[:3])
			assert.NotZero(t, sandbox.CommandEntry)
		}
	}
}
