package e2e

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/csv"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
)

// pricedStack charges a dollar for each second of a CPU, so that a cost reads as a time.
func pricedStack(t *testing.T) *stack {
	t.Helper()
	s := teamsStack(t)
	s.godel("price", "set", "worktree", "--cpu-hour", "3600")
	return s
}

func (s *stack) charged() time.Duration {
	s.t.Helper()
	return time.Duration(parse[[]api.UsageRow](s.t, s.godel("usage", "--from", "2020-01-01", "--by", "", "--json"))[0].ComputeCost)
}

func factsOf(facts []api.Event, kind string) []api.Event {
	return slices.DeleteFunc(slices.Clone(facts), func(fact api.Event) bool { return shortName(fact.Type) != kind })
}

func TestBudgetPausesAndResumes(t *testing.T) {
	t.Parallel()
	s := pricedStack(t)
	var posts transcript
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(&posts, "%s %s.%s.%s\n", r.Header.Get("webhook-signature"), r.Header.Get("webhook-id"), r.Header.Get("webhook-timestamp"), body)
	}))
	defer hook.Close()
	red, blue := s.newTeam("red", "--budget", "1", "--webhook", hook.URL), s.newTeam("blue")
	bystander, id := blue.spawn(), red.spawn("--", "sh", "-c", "echo kept >notes; "+counting+"; cat notes")

	assert.Equal(t, api.ReasonNoBudget, red.awaitState(id, api.Paused).Reason)
	facts := red.events()
	late := factsOf(facts, "sandbox.paused")[0].Time.Sub(factsOf(facts, "sandbox.running")[0].Time) - time.Second
	t.Logf("paused %s after the crossing", late)
	assert.InDelta(t, 1, late.Seconds(), 1.001, "it must be paused at the crossing, or within 2 s of it")
	assert.Len(t, factsOf(facts, "budget.alerted"), 1)
	assert.Empty(t, factsOf(facts, "observed.budget"))
	red.fails(1, "has spent its budget of $1", "spawn")
	red.fails(1, "has spent its budget of $1", "resume", id)
	assert.Equal(t, api.Running, blue.get(bystander).State)

	await(t, "both webhooks", func() bool { return strings.Contains(posts.String(), "dev.godel.budget.exhausted.v1") })
	secret := parse[api.TeamStatus](t, s.godel("team", "get", "red", "--json")).WebhookSecret
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
	require.NoError(t, err)
	for post := range strings.Lines(posts.String()) {
		signature, signed, _ := strings.Cut(strings.TrimSuffix(post, "\n"), " ")
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(signed))
		assert.Equal(t, "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)), signature)
	}
	assert.NotContains(t, red.godel("team", "get", "red", "--json"), secret)

	// This returns once the node has acted.
	red.godel("pause", id)
	charged, output := red.charged(), red.godel("logs", id)
	assert.GreaterOrEqual(t, charged, time.Second)
	assert.LessOrEqual(t, charged, time.Second+late+time.Millisecond)
	s.endDaemon(syscall.SIGKILL)
	s.godel("up")
	assert.Equal(t, charged, red.charged(), "neither a pause nor a crash costs anything")
	assert.Equal(t, output, red.godel("logs", id), "the job ran on")

	s.godel("team", "set", "red", "--budget", "1000")
	red.godel("resume", id)
	red.release(id)
	red.godel("wait", id)
	assert.Regexp(t, `counted \d+\nkept\n$`, red.godel("logs", id))
	assert.Len(t, factsOf(red.events(), "budget.exhausted"), 1)
}

func TestBillMatchesTheClock(t *testing.T) {
	t.Parallel()
	s := pricedStack(t)
	began := time.Now()
	id := s.spawn()
	running := time.Now()
	// Its commands go on through their grace, so that is charged too.
	lingering := s.start("exec", id, "sh", "-c", "trap 'sleep 2; exit' TERM; echo ready; while :; do sleep 0.05; done")
	lingering.says("ready")
	least := time.Since(running) + 2*time.Second
	s.godel("rm", id)
	most, charged := time.Since(began), s.charged()
	t.Logf("charged %s for what took from %s to %s", charged, least, most)
	assert.GreaterOrEqual(t, charged, least-time.Millisecond)
	assert.LessOrEqual(t, charged, most+time.Millisecond)
}

func TestBillReports(t *testing.T) {
	t.Parallel()
	s := upStack(t)
	red := s.newTeam("red")
	const formula = `=HYPERLINK("x",1)`
	for range 2 {
		red.godel("usage", "add", formula, "--cost", "1.25", "--quantity", "100", "--label", "project=-2+3", "--key", "once")
	}
	s.as("--user", "@bob").godel("usage", "add", "naïve, \"quoted\"", "--cost", "0.000000001")
	report := func(flags ...string) string {
		return s.godel(append([]string{"usage", "--from", "2020-01-01"}, flags...)...)
	}

	assert.Equal(t, `TEAM     CPU-HOURS  GIB-HOURS  COMPUTE  STORAGE  OTHER    COST
default  0.000      0.000      $0.0000  $0.0000  $0.0000  $0.0000
red      0.000      0.000      $0.0000  $0.0000  $1.2500  $1.2500
TOTAL    0.000      0.000      $0.0000  $0.0000  $1.2500  $1.2500
`, report())
	records, err := csv.NewReader(strings.NewReader(report("--by", "member,item,label:project", "--csv"))).ReadAll()
	require.NoError(t, err)
	assert.Equal(t, [][]string{
		strings.Fields("member item label:project cpu_seconds gib_seconds storage_gib_hours quantity compute_cost storage_cost other_cost cost"),
		{"'@bob", `naïve, "quoted"`, "", "0", "0", "0", "0", "0", "0", "0.000000001", "0.000000001"},
		{"ada", "'" + formula, "'-2+3", "0", "0", "0", "100", "0", "0", "1.25", "1.25"},
	}, records)
	assert.Equal(t, []api.UsageRow{{Group: map[string]string{"item": formula}, Quantity: 100, OtherCost: 125e7, Cost: 125e7}},
		parse[[]api.UsageRow](t, report("--by", "item", "--label", "project", "--json")))
	assert.Equal(t, "[]\n", s.godel("usage", "--month", "2020-02", "--json"))
	assert.Equal(t, response{200, "[]\n"}, s.gateway().call("GET", "/v1/usage?to=2020-02-01&by=team", ""))
	s.fails(1, "year first", "usage", "--from", "01/02/2026")
	s.fails(1, "is not one of", "usage", "--by", "colour")
}
