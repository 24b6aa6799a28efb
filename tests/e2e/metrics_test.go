package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

const monitoring = "../../deploy/monitoring"

// call returns the status and the body of one call with that token.
func (s *stack) call(token, method, path, body string, header ...string) (int, string) {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.access()["GODEL_URL"]+path, strings.NewReader(body))
	require.NoError(s.t, err)
	for request.Header.Set("Authorization", "Bearer "+token); len(header) > 0; header = header[2:] {
		request.Header.Set(header[0], header[1])
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(s.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	return response.StatusCode, string(answer)
}

func promtool(t *testing.T, stdin string, args ...string) {
	command := exec.Command("promtool", args...)
	command.Stdin = strings.NewReader(stdin)
	output, err := command.CombinedOutput()
	assert.NoError(t, err, "%s", output)
}

func TestTheRulesAndDashboardsNameMetricsThatExist(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	needsConfinement(t)
	hosttest.RequireProgram(t, "promtool", "prometheus")
	t.Parallel()
	s := upStack(t, "--log-format=json")
	s.godel("team", "set", "red", "--budget", "5", "--max-sandboxes", "1")
	id := s.spawn("--team", "red")
	s.spawn("--team", "red", "--no-wait")
	status, _ := s.call(parse[map[string]string](t, s.godel("env", "--team", "red", "--json"))["GODEL_TOKEN"], "GET", "/v1/metrics", "")
	assert.Equal(t, http.StatusForbidden, status)
	var scraped string
	await(t, "the spawn to be counted", func() bool {
		_, scraped = s.call(s.access()["GODEL_TOKEN"], "GET", "/v1/metrics", "")
		return strings.Contains(scraped, `godel_spawns_total{backend="worktree",outcome="ran"} 1`) && strings.Contains(scraped, `godel_budget_dollars{team="red"} 5`)
	})
	assert.Contains(t, scraped, `godel_sandboxes{backend="worktree",state="running",team="red"} 1`)
	assert.Contains(t, scraped, `godel_queue_length{team="red"} 1`)
	assert.NotContains(t, scraped, id, "no label is a sandbox's")
	promtool(t, scraped, "check", "metrics")
	promtool(t, "", "test", "rules", monitoring+"/rules_test.yaml")

	// As rules, the panels' queries are parsed too.
	rules, err := os.ReadFile(monitoring + "/rules.yaml")
	require.NoError(t, err)
	all := string(rules) + "  - name: panels\n    rules:\n"
	dashboards, _ := filepath.Glob(monitoring + "/*.json")
	require.NotEmpty(t, dashboards)
	var panels strings.Builder
	for _, path := range dashboards {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		for _, panel := range parse[struct {
			Panels []struct{ Targets []struct{ Expr string } }
		}](t, string(content)).Panels {
			for _, target := range panel.Targets {
				quoted, _ := json.Marshal(target.Expr)
				panels.WriteString("      - {record: panel, labels: {query: " + string(quoted) + "}, expr: " + string(quoted) + "}\n")
			}
		}
	}
	all += panels.String()
	require.NoError(t, os.WriteFile(filepath.Join(s.dir, "all.yaml"), []byte(all), 0o600))
	promtool(t, "", "check", "rules", filepath.Join(s.dir, "all.yaml"))
	for _, name := range regexp.MustCompile(`godel[_:][\w:]+`).FindAllString(all, -1) {
		assert.True(t, regexp.MustCompile(`(?m)^`+name+`[{ ]`).MatchString(scraped) || strings.Contains(all, "record: "+name+"\n"), "there is no %s", name)
	}

	log, err := os.ReadFile(s.home.LogFile())
	require.NoError(t, err)
	for line := range strings.Lines(string(log)) {
		assert.True(t, json.Valid([]byte(line)), line)
	}
}

func TestTopShowsWhatASandboxUses(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	needsConfinement(t)
	hosttest.RequireProgram(t, "curl", "curl")
	t.Parallel()
	const size = 3 << 20
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, size)) }))
	defer origin.Close()
	s := upStack(t)
	s.spawn()
	busy := s.spawn("--allow", origin.Listener.Addr().String(), "--", "sh", "-c", `curl -sS --noproxy '' -o file "$0"; echo fetched; while :; do :; done`, origin.URL)
	s.start("logs", "-f", busy).says("fetched")
	type load struct {
		ID    string
		Cores float64
		api.Sample
	}
	var loads []load
	await(t, "the loop to show", func() bool {
		loads = parse[[]load](t, s.godel("top", "--json"))
		return len(loads) == 2 && loads[0].ID == busy && loads[0].Cores > 0
	})
	assert.InDelta(t, size, loads[0].ReceivedBytes, 1000)
	assert.InDelta(t, 500, loads[0].SentBytes, 499)
	assert.GreaterOrEqual(t, loads[0].DiskBytes, int64(size))
	assert.Zero(t, loads[1].ReceivedBytes)
	assert.Equal(t, 2, strings.Count(s.godel("top", busy), "\n"))
}
