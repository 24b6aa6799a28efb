package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
)

func TestTheHostIsAnExplicitGrant(t *testing.T) {
	t.Parallel()
	s := teamsStack(t)
	private := filepath.Join(s.dir, "private")
	require.NoError(t, os.WriteFile(private, []byte("the host's"), 0o600))
	ada, granted, boss := s.as("--user", "ada"), s.as("--user", "root", "--host"), s.as("--user", "boss", "--role", "admin")
	const refused = "needs the host grant"

	assert.Equal(t, "the host's", granted.godel("run", "--isolation", "none", "--", "cat", private))
	assert.Contains(t, ada.try("run", "--isolation", "none", "--", "cat", private).stderr, "No such file")
	ada.fails(1, refused, "spawn", "--mount", private+":/private")

	unconfined, mounted, plain := s.spawn("--isolation", "none"), s.spawn("--mount", private+":/private"), s.spawn()
	for _, id := range []string{unconfined, mounted} {
		ada.fails(125, refused, "exec", id, "true")
		ada.fails(1, refused, "cp", id+":"+private, "-")
		boss.fails(125, refused, "exec", id, "true")
		granted.godel("exec", id, "true")
	}
	assert.Equal(t, 403, ada.gateway().call("POST", "/v1/sandboxes/"+unconfined+"/ports/1/preview", "").status)
	ada.fails(1, refused, "restore", mounted, parse[api.Snapshot](t, ada.godel("snapshot", "create", plain, "--json")).ID)
	ada.fails(1, refused, "fork", mounted)
	ada.fails(1, refused, "spawn", "--from", parse[api.Snapshot](t, s.godel("snapshot", "create", mounted, "--json")).ID)
	ada.godel("exec", plain, "true")

	boss.fails(1, "only a token that has the host grant", "token", "create", "--host")
	boss.fails(1, refused, "team", "set", "red", "--repo-root", "/")
	assert.NotContains(t, boss.access(), "NATS_URL", "the team's own systems have the grant")
	assert.Contains(t, s.access(), "NATS_URL")
}

func TestCapsChangeOnlyAsNamed(t *testing.T) {
	t.Parallel()
	s := upStack(t)
	assert.Contains(t, s.try("team", "set", "red", "--budget", "50", "--max-sandboxes", "3").stderr, "godel price set worktree")
	assert.Contains(t, s.godel("team", "get", "red"), "none of its backends has a price")
	s.fails(1, `did you mean "worktree"`, "price", "set", "worktre", "--cpu-hour", "1")
	s.godel("price", "set", "worktree", "--cpu-hour", "1")
	team := func() api.TeamStatus { return parse[api.TeamStatus](t, s.godel("team", "get", "red", "--json")) }
	assert.Empty(t, team().BudgetWarning)

	s.godel("team", "set", "red", "--member", "ada", "--budget", "10", "--max-sandboxes", "2")
	lead := s.as("--team", "red", "--user", "lead", "--role", "admin")
	lead.as("--user", "ada", "--max-cpu", "100")
	assert.Equal(t, api.Caps{MaxSandboxes: 2, MaxCPU: 100 * api.Core, Budget: 10 * api.Dollar}, team().Members[0].Caps)
	lead.fails(1, "can only lower", "token", "create", "--user", "ada", "--budget", "unlimited")
	lead.as("--user", "ada", "--max-cpu", "unlimited")
	assert.Equal(t, api.Caps{MaxSandboxes: 2, Budget: 10 * api.Dollar}, team().Members[0].Caps)

	for _, command := range [][]string{{"team", "set", "red"}, {"org", "set", "acme"}, {"token", "create"}, {"rlm", "run", "why"}} {
		assert.Contains(t, s.try(append(command, "--budget", "0")...).stderr, "0 is ambiguous")
	}
	assert.Equal(t, 400, s.gateway().call("PATCH", "/v1/teams/red", `{"max_sandboxes":0}`).status)
	assert.Equal(t, 200, s.gateway().call("PATCH", "/v1/teams/red", `{"max_sandboxes":"unlimited"}`).status)
	assert.Equal(t, api.Caps{Budget: 50 * api.Dollar}, team().Caps)

	printed := s.godel("team", "get", "red", "--json")
	assert.Equal(t, response{200, `{"changed":[]}` + "\n"}, s.gateway().call("PATCH", "/v1/teams/red", printed))
	file := `{"teams":[` + printed + `],"organisations":` + s.godel("org", "ls", "--json") + `}`
	assert.Equal(t, "nothing changed\n", s.feed(file, "apply", "-f", "-").stdout)
}

func TestANestedJailNeedsAGrant(t *testing.T) {
	t.Parallel()
	needsConfinement(t)
	s := upStack(t)
	s.godel("team", "set", "red")
	ada, boss := s.as("--team", "red", "--user", "ada"), s.as("--user", "boss", "--role", "admin")
	ada.fails(1, "godel team set red --nested", "spawn", "--nested")
	assert.Contains(t, ada.try("run", "--", "unshare", "--user", "true").stderr, "add --nested")
	boss.fails(1, "needs the host grant", "team", "set", "red", "--nested")

	s.godel("team", "set", "red", "--nested")
	id := ada.spawn("--nested")
	ada.godel("exec", idIn(t, ada.godel("fork", id)), "--", "unshare", "--user", "true")
	s.godel("team", "set", "red", "--nested=false")
	ada.fails(1, "needs a grant", "fork", id)
}
