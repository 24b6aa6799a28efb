package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

// teamsStack serves teams other than the administrator's, which get no sandbox without isolation.
func teamsStack(t *testing.T) *stack {
	t.Helper()
	hosttest.Require(t, hostIsolation == api.IsolationProcess, "process isolation", "`godel doctor` says how to get it")
	return upStack(t)
}

// as is the stack as the bearer of a new token uses it.
func (s *stack) as(tokenFlags ...string) *stack {
	s.t.Helper()
	return s.with("GODEL_TOKEN=" + strings.TrimSpace(s.godel(append([]string{"token", "create"}, tokenFlags...)...)))
}

// newTeam returns the stack as the team's user "ada" uses it.
func (s *stack) newTeam(name string, flags ...string) *stack {
	s.t.Helper()
	s.godel(append([]string{"team", "set", name}, flags...)...)
	return s.as("--team", name, "--user", "ada")
}

func (s *stack) caller() api.Caller {
	s.t.Helper()
	return parse[api.Caller](s.t, s.godel("whoami", "--json"))
}

func (s *stack) awaitState(id string, state api.State) (sandbox api.Sandbox) {
	s.t.Helper()
	await(s.t, id+" to be "+string(state), func() bool {
		sandbox = s.get(id)
		return sandbox.State == state
	})
	return sandbox
}

func TestTeamTokens(t *testing.T) {
	t.Parallel()
	s := teamsStack(t)
	const ended = "expired or was revoked"

	s.run("roles", func(t *testing.T, s *stack) {
		member := s.newTeam("roles")
		admin := s.as("--team", "roles", "--user", "lead", "--role", "admin")
		viewer := admin.as("--user", "auditor", "--role", "viewer")
		id := member.spawn()
		assert.Equal(t, "ada", viewer.get(id).Member)
		viewer.fails(1, "can only read", "spawn")
		viewer.fails(125, "can only read", "exec", id, "true")
		viewer.fails(1, "can only read", "rm", id)
		viewer.fails(1, "cannot make that one", "token", "create", "--agent", "bot", "--role", "member")
		member.fails(1, "only an admin may make a user's token", "token", "create", "--user", "bob")
		member.fails(1, "there is no token", "token", "revoke", admin.caller().Token)
		admin.fails(1, "whole installation", "team", "set", "roles", "--budget", "1000")
		admin.fails(1, "whole installation", "price", "set", "worktree", "--cpu-hour", "0")
		assert.NotContains(t, member.access(), "NATS_URL")
		assert.Contains(t, admin.access(), "NATS_URL")
	})

	s.run("an organisation's token spans its teams", func(t *testing.T, s *stack) {
		s.godel("org", "set", "acme")
		inside, outside := s.newTeam("inside", "--org", "acme").spawn(), s.newTeam("outside").spawn()
		boss := s.as("--org", "acme", "--role", "admin")
		assert.Equal(t, []string{inside}, boss.lines("ls", "-q"))
		boss.fails(1, "no sandbox", "get", outside)
		boss.fails(1, "name one of its teams", "spawn")
		s.fails(1, `godel: organisation: there is no organisation "nowhere"`, "team", "set", "inside", "--org", "nowhere")
	})

	s.run("a token ends when it expires", func(t *testing.T, s *stack) {
		brief := s.as("--ttl", "300ms")
		await(t, "the token's end", func() bool { return strings.Contains(brief.try("ls").stderr, ended) })
		child := parse[api.Token](t, s.as("--ttl", "1h").godel("token", "create", "--agent", "bot", "--ttl", "7d", "--json"))
		assert.LessOrEqual(t, child.ExpiresAt.Sub(child.CreatedAt).Hours(), 1.0)
	})

	s.run("revoking ends children and streams", func(t *testing.T, s *stack) {
		parent := s.newTeam("revoked")
		child := parent.as("--agent", "bot")
		stream := child.start("exec", child.spawn(), "sh", "-c", counting)
		stream.saysMore()
		s.godel("token", "revoke", parent.caller().Token)
		parent.fails(1, ended, "ls")
		child.fails(1, ended, "ls")
		assert.Contains(t, stream.wait().stderr, ended)
		for _, token := range parse[[]api.Token](t, s.godel("token", "ls", "--team", "revoked", "--json")) {
			assert.NotZero(t, token.RevokedAt)
		}
	})

	s.run("rotating ends the service token", func(t *testing.T, s *stack) {
		s.godel("team", "set", "rotated")
		service := func() *stack {
			return s.with("GODEL_TOKEN=" + parse[map[string]string](t, s.godel("env", "--team", "rotated", "--json"))["GODEL_TOKEN"])
		}
		old := service()
		child := old.as("--agent", "bot")
		s.godel("team", "set", "rotated", "--rotate-credentials")
		old.fails(1, "token", "ls")
		child.fails(1, ended, "ls")
		assert.Equal(t, api.ServiceMember, service().caller().Member)
	})

	s.run("an agent has its own caps and sees its own", func(t *testing.T, s *stack) {
		ada := s.newTeam("agents")
		hers, bot := ada.spawn(), ada.as("--agent", "bot", "--max-sandboxes", "1", "--max-cpu", "2")
		its := bot.spawn()
		bot.fails(1, "whole quota of member agents/ada/bot", "spawn", "--cpu", "3")
		nested := bot.as("--agent", "child", "--max-sandboxes", "9").spawn("--no-wait")
		assert.Equal(t, api.ReasonNoQuota, bot.get(nested).Reason)
		assert.Equal(t, []string{its, nested}, bot.lines("ls", "-q"))
		assert.Equal(t, []string{hers, its, nested}, ada.lines("ls", "-q"))
		bot.fails(1, "no sandbox", "rm", hers)
		assert.NotContains(t, bot.godel("events", "--json"), hers)
	})

	s.run("only a token's hash is stored", func(t *testing.T, s *stack) {
		token := parse[api.Token](t, s.godel("token", "create", "--json"))
		search := func(text string) int {
			return start(t, s.program("grep", "-rqF", text, s.home.Path("nats"), s.home.LogFile())).wait().code
		}
		assert.Equal(t, 0, search(token.Token))
		assert.NotEqual(t, 0, search(token.Secret))
	})
}

func TestTeamsAreApart(t *testing.T) {
	t.Parallel()
	s := teamsStack(t)
	red, _ := s.newTeam("red"), s.newTeam("blue")
	id, redToken := red.spawn("--", "sh", "-c", forever), red.caller().Token
	red.godel("usage", "add", "tokens", "--cost", "1")
	blue := s.as("--team", "blue", "--role", "admin")
	curl := blue.gateway()

	const missing = "sb-000000000000"
	for _, route := range append(promisedRoutes(t), "GET /v1/sandboxes/{}?wait=ended", "GET /v1/sandboxes/{}/held", "GET /v1/sandboxes/{}/policy") {
		method, path, _ := strings.Cut(route, " ")
		if rest, isAboutOne := strings.CutPrefix(path, "/v1/sandboxes/{}"); isAboutOne {
			rest = strings.NewReplacer("processes/{}", "processes/job", "ports/{}", "ports/80").Replace(rest)
			never := curl.call(method, "/v1/sandboxes/"+missing+rest, "{}")
			assert.Equal(t, response{404, strings.ReplaceAll(never.body, missing, id)}, curl.call(method, "/v1/sandboxes/"+id+rest, "{}"), route)
		}
	}
	spend := `{"item":"x","cost":1,"sandbox":"` + id + `"}`
	for request, status := range map[string]int{
		"GET /v1/sandboxes?team=red": 404, "POST /v1/sandboxes?team=red {}": 404, "GET /v1/events?team=red": 404, "GET /v1/bus?team=red": 404,
		"GET /v1/teams/red": 404, "GET /v1/organisations/default": 404, "GET /v1/usage?team=red": 404, "GET /v1/tokens?team=red": 404,
		`POST /v1/usage?team=red {"item":"x"}`: 404, "POST /v1/usage " + spend: 404, "POST /v1/usage?team=blue " + spend: 404,
		`POST /v1/tokens {"team":"red","user":"x"}`: 404, `POST /v1/tokens {"team":"default","user":"x"}`: 404, "DELETE /v1/tokens/" + redToken: 404,
		"PATCH /v1/teams/red {}": 403, "PATCH /v1/teams/blue {}": 403, "PATCH /v1/organisations/default {}": 403, "POST /v1/config {}": 403,
	} {
		parts := append(strings.Fields(request), "")
		assert.Equal(t, status, curl.call(parts[0], parts[1], parts[2]).status, request)
	}
	for _, path := range []string{"sandboxes?all", "teams", "organisations", "tokens", "usage?by=team", "events", "health"} {
		answer := curl.call("GET", "/v1/"+path, "")
		assert.Equal(t, 200, answer.status, path)
		assert.NotContains(t, answer.body, `"red"`, path)
	}
	assert.Equal(t, api.Running, red.get(id).State)
}

func TestTeamRepositories(t *testing.T) {
	t.Parallel()
	s := teamsStack(t)
	granted, private := gittest.New(t), gittest.New(t)
	head := granted.Commit("shared", "yes\n")
	granted.Symlink("out", private.Dir)
	red := s.newTeam("red", "--repo-root", granted.Dir, "--repo-url", "http://127.0.0.1:1/acme")

	assert.Equal(t, head, red.get(red.spawn("--repo", granted.Dir)).Commit)
	for _, repo := range []string{private.Dir, private.URL(), granted.Path("out")} {
		red.fails(1, "repo_roots", "spawn", "--repo", repo)
	}
	for _, url := range []string{"/other/app.git", "/acme-evil/app.git", "/acme/../other/app.git"} {
		red.fails(1, "repo_urls", "spawn", "--repo", "http://127.0.0.1:1"+url)
	}
	red.fails(1, "needs the host grant", "spawn", "--mount", private.Dir)
	assert.Equal(t, api.IsolationProcess, red.get(red.spawn("--isolation", "none")).Isolation)
	s.as("--agent", "bot").fails(1, "repo_roots", "spawn", "--repo", private.Dir)
}

func TestTeamsFromAFile(t *testing.T) {
	t.Parallel()
	s := teamsStack(t)
	example, err := filepath.Abs("../../examples/teams.yaml")
	require.NoError(t, err)
	assert.Contains(t, s.godel("apply", "-f", example), "set team research\n")
	assert.Equal(t, "nothing changed\n", s.godel("apply", "-f", example))
	resources := s.get(s.spawn("--team", "support")).Resources
	assert.Equal(t, []any{api.Core / 2, 512 * api.MiB}, []any{resources.CPU, resources.Memory})
	s.fails(1, "may use only worktree", "spawn", "--team", "support", "--backend", "e2b")

	require.NoError(t, os.WriteFile(filepath.Join(s.dir, "bad.yaml"), []byte("teams:\n- name: fine\n- name: lost\n  organisation: nowhere\n"), 0o644))
	s.fails(1, "bad.yaml:4: ", "apply", "-f", "bad.yaml")
	s.fails(1, "no team", "team", "get", "fine")

	s.godel("team", "set", "support", "--weight", "3")
	s.godel("down", "--grace", "0")
	assert.Equal(t, "set team support\n", s.godel("apply", "-f", example))
}

func TestTeamQuotas(t *testing.T) {
	t.Parallel()
	s := teamsStack(t)

	s.run("what does not fit waits its turn", func(t *testing.T, s *stack) {
		red := s.newTeam("red", "--max-sandboxes", "1", "--max-memory", "4Gi")
		red.fails(1, "whole quota of team red", "spawn", "--memory", "5Gi")
		first, second, urgent := red.spawn(), red.spawn("--no-wait"), red.spawn("--no-wait", "--priority", "5")
		assert.Contains(t, red.godel("get", second), "position 2, waiting for room in the quota of team red, whose max_sandboxes is 1")
		assert.Equal(t, 1, red.get(urgent).Queue.Position)
		red.godel("rm", first)
		red.awaitState(urgent, api.Running)
		assert.Equal(t, 1, red.get(second).Queue.Position)
		s.godel("team", "set", "red", "--max-sandboxes", "unlimited")
		red.awaitState(second, api.Running)
	})

	s.run("forks start in the order shown", func(t *testing.T, s *stack) {
		team := s.newTeam("forkers", "--max-sandboxes", "1")
		running := team.spawn()
		forks := team.lines("fork", running, "-n", "5", "--no-wait")
		for index, id := range forks {
			assert.Equal(t, index+1, team.get(id).Queue.Position)
		}
		for _, id := range forks {
			team.godel("rm", running)
			running = team.awaitState(id, api.Running).ID
		}
	})

	s.run("a flood is refused, and harms no other team", func(t *testing.T, s *stack) {
		calm := s.newTeam("calm")
		curl := s.newTeam("loud").gateway()
		s.godel("team", "set", "loud", "--max-rate", "1")
		for _, request := range [][]string{{"POST", "/v1/usage", `{"item":"x"}`}, {"GET", "/v1/caller", ""}} {
			var answer response
			await(t, "a refusal", func() bool {
				answer = curl.call(request[0], request[1], request[2])
				return answer.status >= 300
			})
			fault := decode[api.ErrorResponse](t, 429, answer).Error
			assert.Equal(t, &api.Error{Code: api.CodeRateLimited, Message: fault.Message, Retryable: true}, fault)
		}
		calm.spawn()
	})
}
