package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

func TestAnMCPClientUsesSandboxesWithinItsScope(t *testing.T) {
	needsConfinement(t)
	t.Parallel()
	s, repo := upStack(t), gittest.New(t)
	others := s.spawn()
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.CommandTransport{Command: s.command("mcp", "--max-sandboxes", "2")}, nil)
	require.NoError(t, err)
	defer session.Close()
	type arguments = map[string]any
	type answer struct {
		ID, Stdout, Text, Snapshot, Error string
		ExitCode                          int `json:"exit_code"`
		Next                              int `json:"next_offset"`
		Sandboxes                         []struct{ ID string }
		Files                             []struct{ Path string }
	}
	try := func(tool string, given arguments) answer {
		result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: given})
		require.NoError(t, err)
		if text := result.Content[0].(*mcp.TextContent).Text; result.IsError {
			return answer{Error: text}
		}
		encoded, _ := json.Marshal(result.StructuredContent)
		return parse[answer](t, string(encoded))
	}
	use := func(tool string, given arguments) answer {
		answered := try(tool, given)
		require.Empty(t, answered.Error, tool)
		return answered
	}

	assert.Contains(t, try("exec", arguments{"sandbox": others, "command": "true"}).Error, "there is no sandbox")
	assert.NotEmpty(t, try("spawn", arguments{"repo": repo.Dir}).Error)
	s.godel("team", "set", "default", "--repo-root", repo.Dir)
	id := use("spawn", arguments{"repo": repo.Dir}).ID
	long := strings.Repeat("ä€", 10_000)
	use("write_file", arguments{"sandbox": id, "path": "notes/long", "content": long})
	first := use("read_file", arguments{"sandbox": id, "path": "notes/long"})
	assert.Equal(t, long, first.Text+use("read_file", arguments{"sandbox": id, "path": "notes/long", "offset": first.Next}).Text)
	assert.Len(t, use("list_files", arguments{"sandbox": id, "path": "notes"}).Files, 1)
	flood := use("exec", arguments{"sandbox": id, "command": "cat; seq 1000000; exit 3", "stdin": "in\n"})
	assert.Equal(t, 3, flood.ExitCode)
	assert.Less(t, len(flood.Stdout), 33<<10)
	assert.Regexp(t, `(?s)^in\n1\n.*bytes are left out.*\n1000000\n$`, flood.Stdout)

	snapshot := use("snapshot", arguments{"sandbox": id}).Snapshot
	use("exec", arguments{"sandbox": id, "command": "rm -r notes; echo short > new"})
	child := use("fork", arguments{"sandbox": id}).Sandboxes[0].ID
	use("restore", arguments{"sandbox": id, "snapshot": snapshot})
	assert.Equal(t, "long\n", use("exec", arguments{"sandbox": id, "command": "ls notes"}).Stdout)
	use("exec", arguments{"sandbox": child, "command": "true"})
	assert.Contains(t, try("spawn", arguments{}).Error, "quota")
	use("remove", arguments{"sandbox": child})
	assert.Contains(t, use("diff", arguments{"sandbox": child}).Text, "+short")
	assert.Len(t, use("list_sandboxes", arguments{}).Sandboxes, 1)

	require.NoError(t, session.Close())
	assert.Len(t, factsOf(s.events(), "token.revoked"), 1)
}

func TestRequestsComeByHTTPAndFactsFromACursor(t *testing.T) {
	needsConfinement(t)
	t.Parallel()
	s := upStack(t)
	token := s.access()["GODEL_TOKEN"]
	outcomeOf := func(body string, header ...string) (fact api.Event) {
		status, answer := s.call(token, "POST", "/v1/events", body, header...)
		require.Equal(t, http.StatusAccepted, status, answer)
		await(t, "the outcome", func() bool {
			for _, fact = range s.events("--after", parse[api.Accepted](t, answer).After) {
				if name := shortName(fact.Type); name == "sandbox.finished" || strings.HasPrefix(name, "request.") {
					return true
				}
			}
			return false
		})
		return fact
	}
	const structured = `{"specversion":"1.0","id":"1","source":"/ci","type":"dev.godel.spawn.v1","data":{"command":["echo","hello"]}}`
	assert.Equal(t, "hello\n", parse[api.Sandbox](t, string(outcomeOf(structured, "Content-Type", "application/cloudevents+json").Data)).Stdout)
	assert.Equal(t, "request.repeated", shortName(outcomeOf(structured).Type))
	binary := outcomeOf(`{"cpu":"many"}`, "Ce-Specversion", "1.0", "Ce-Id", "2", "Ce-Source", "/ci", "Ce-Type", "dev.godel.spawn.v1")
	assert.Equal(t, []string{"request.rejected", "2"}, []string{shortName(binary.Type), binary.RequestID})

	for kind, want := range map[string]int{"sandbox.running": http.StatusBadRequest, "spawn.v1 >": http.StatusBadRequest, "secret": http.StatusForbidden} {
		status, _ := s.call(token, "POST", "/v1/events", strings.Replace(structured, "spawn", kind, 1))
		assert.Equal(t, want, status, kind)
	}
}

// buildEnv is taken before the tests hide the home folder, which has Go's caches.
var buildEnv = os.Environ()

func TestTheExamples(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	needsConfinement(t)
	t.Parallel()
	s, repo := upStack(t), gittest.New(t)
	build := exec.Command("go", "build", "-o", s.dir+"/", "../../examples/upstream", "../../examples/analytics", "../../examples/best-of-n")
	build.Env = buildEnv
	start(t, build).succeed()
	for name, value := range s.access() {
		s = s.with(name + "=" + value)
	}
	example := func(name string, args ...string) *process {
		return start(t, s.program(filepath.Join(s.dir, name), args...))
	}

	table := filepath.Join(s.dir, "jobs.jsonl")
	for _, word := range []string{"one", "two"} {
		assert.Equal(t, word+"\n", example("upstream", "echo", word).succeed())
		assert.Equal(t, "jobs added: 1\n", example("analytics", table).succeed())
	}
	rows, err := os.ReadFile(table)
	require.NoError(t, err)
	assert.Equal(t, 2, strings.Count(string(rows), `"exit_code":0`))

	verdict := example("best-of-n", "-repo", repo.Dir, "-prepare", "echo 10 > base", "-score", "cat points",
		"-try", `test $GODEL_FORK_INDEX != 2 && echo $(($(cat base) + GODEL_FORK_INDEX)) > points`).succeed()
	branch, found := strings.CutPrefix(strings.TrimSpace(verdict), "try 1 wins with 11, and is the branch ")
	require.True(t, found, verdict)
	assert.Equal(t, "11", repo.Git("show", branch+":points"))
}
