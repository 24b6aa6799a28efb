package ledger

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func TestWhichHoursAreCharged(t *testing.T) {
	type step func(*history, *api.Sandbox)
	fact := func(kind events.Type[api.Sandbox]) step { return func(h *history, s *api.Sandbox) { h.fact(kind, *s) } }
	var (
		run, pause, resume      = fact(events.SandboxRunning), fact(events.SandboxPaused), fact(events.SandboxResumed)
		stopped, failed         = fact(events.SandboxStopped), fact(events.SandboxFailed)
		anHour             step = func(h *history, _ *api.Sandbox) { h.pass(time.Hour) }
		stopping           step = func(h *history, s *api.Sandbox) { h.stopping(*s) }
		silentForAnHour    step = func(h *history, s *api.Sandbox) { h.silence(s.Node, h.now.Add(-time.Hour)) }
		rejoin             step = func(h *history, s *api.Sandbox) { h.rejoin(s.Node) }
		lost               step = func(_ *history, s *api.Sandbox) { s.Reason = api.ReasonLost }
		dies               step = func(h *history, s *api.Sandbox) { s.LastAlive = h.now }
	)
	for name, test := range map[string]struct {
		steps []step
		hours api.Money
	}{
		"still running":            {[]step{run, anHour, anHour}, 2},
		"never started":            {[]step{fact(events.SandboxStarting), anHour, stopping, anHour, failed}, 0},
		"through stopping":         {[]step{run, anHour, stopping, anHour, stopped, fact(events.SandboxFinished), anHour}, 2},
		"paused for a while":       {[]step{run, anHour, pause, anHour, resume, anHour}, 2},
		"stopped while paused":     {[]step{run, anHour, pause, anHour, stopping, anHour, stopped}, 1},
		"running said twice":       {[]step{run, anHour, run, anHour, stopped}, 2},
		"its guest dies":           {[]step{run, anHour, lost, stopping, anHour, failed}, 1},
		"its host restarts":        {[]step{run, anHour, dies, anHour, lost, stopping, anHour, failed}, 1},
		"dies while stopping":      {[]step{run, stopping, anHour, dies, anHour, failed}, 1},
		"node is silent":           {[]step{run, anHour, anHour, silentForAnHour, anHour}, 1},
		"node returns with it":     {[]step{run, anHour, anHour, silentForAnHour, anHour, rejoin, anHour}, 4},
		"node returns without it":  {[]step{run, anHour, anHour, silentForAnHour, anHour, rejoin, lost, failed}, 1},
		"lost long after a return": {[]step{run, anHour, anHour, silentForAnHour, rejoin, anHour, lost, failed}, 3},
		"stopped on a silent node": {[]step{run, anHour, anHour, silentForAnHour, stopping, anHour, rejoin, stopped}, 1},
		"silent while stopping":    {[]step{run, anHour, stopping, anHour, silentForAnHour, anHour, rejoin, stopped}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			h, sandbox := newHistory(t, "2026-03-10"), sandboxOf("red", "ada")
			for _, step := range test.steps {
				step(h, &sandbox)
			}
			assert.Equal(t, test.hours*api.Dollar, h.total())
		})
	}
}

func TestARunIsCutAtAMonthsEndAndAtANewPrice(t *testing.T) {
	h, sandbox := newHistory(t, "2026-01-31T22:00:00Z"), sandboxOf("red", "ada")
	h.price(api.Price{Backend: "vm", CPUHour: 10 * api.Dollar, GiBHour: cent, Effective: date("2026-02-01T01:00:00Z")})
	h.fact(events.SandboxRunning, sandbox)
	h.pass(4 * time.Hour)
	wanted := map[string]api.Money{"2026-01": 2 * api.Dollar, "2026-02": 11*api.Dollar + 2*cent}
	assert.Equal(t, wanted, h.costs("month"))

	h.fact(events.SandboxStopped, sandbox)
	h.price(api.Price{Backend: "vm", CPUHour: 1000 * api.Dollar})
	h.pass(time.Hour)
	assert.Equal(t, wanted, h.costs("month"))
	thisMonth, err := h.ledger.Report(api.UsageQuery{}, tenancy.Operator, h.now)
	require.NoError(t, err)
	assert.Equal(t, []api.UsageRow{{
		Group: map[string]string{}, CPUSeconds: 7200, GiBSeconds: 14400, ComputeCost: wanted["2026-02"], Cost: wanted["2026-02"],
	}}, thisMonth)
}

func TestE2BHasItsPublishedRates(t *testing.T) {
	h, sandbox := newHistory(t, "2026-03-10"), sandboxOf("red", "ada")
	sandbox.Backend = "e2b"
	h.fact(events.SandboxRunning, sandbox)
	h.pass(time.Second)
	assert.Equal(t, "0.000023", h.total().String())
}

func TestStorageIsChargedWhileItIsKept(t *testing.T) {
	h, sandbox := newHistory(t, "2026-03-10"), sandboxOf("red", "ada")
	h.price(api.Price{Backend: "vm", GiBMonth: 30 * api.Dollar})
	sandbox.JobResult = &api.JobResult{Output: api.Output{StdoutBytes: int64(api.GiB)}}
	h.fact(events.SandboxFailed, sandbox)
	h.pass(24 * time.Hour)
	assert.Equal(t, api.Dollar, h.total())

	sandbox.Work = &api.Work{Bytes: int64(api.GiB), KeptUntil: h.now.Add(48 * time.Hour)}
	h.fact(events.SandboxSaved, sandbox)
	h.pass(30 * 24 * time.Hour)
	assert.Equal(t, 5*api.Dollar, h.total())
	h.spend("red", "ada", cent)
	assert.Empty(t, h.ledger.Storage)
	assert.Equal(t, map[string]api.Money{"storage": 5 * api.Dollar, "tokens": cent}, h.costs("item"))
}

func TestAReportHasWhatItsCallerSees(t *testing.T) {
	h := newHistory(t, "2026-03-10")
	h.spend("red", "ada", 1)
	h.spend("red", "ada/bot", 10)
	h.spend("red", "ada/bottle", 100)
	h.spend("blue", "ada/bot", 1000)
	for caller, wanted := range map[api.Caller]api.Money{
		tenancy.Operator: 1111, {Organisation: "acme"}: 1111, {Organisation: "other"}: 0, {Team: "red", Member: "bob"}: 111,
		{Team: "red", Member: "ada/bot", Agent: true}: 10,
	} {
		rows, err := h.ledger.Report(api.UsageQuery{}, caller, h.now)
		require.NoError(t, err)
		assert.Equal(t, wanted, rows[0].Cost, "%+v", caller)
	}
}

func TestLabelsSelectAndGroup(t *testing.T) {
	h := newHistory(t, "2026-03-10")
	for member, labels := range map[string]map[string]string{"a": {"x": "1", "y": "2"}, "b": {"x": "1,y=2"}, "c": nil} {
		sandbox := sandboxOf("red", member)
		sandbox.Member, sandbox.Labels = "ada", labels
		h.fact(events.SandboxRunning, sandbox)
	}
	h.pass(time.Hour)
	assert.Equal(t, map[string]api.Money{"x=1,y=2": api.Dollar, `"x=1,y=2"`: api.Dollar, "": api.Dollar}, h.costs("label"))
	assert.Equal(t, map[string]api.Money{"2": api.Dollar, "": 2 * api.Dollar}, h.costs("label:y"))
	rows, err := h.ledger.Report(api.UsageQuery{Labels: []string{"x"}}, tenancy.Operator, h.now)
	require.NoError(t, err)
	assert.Equal(t, 2*api.Dollar, rows[0].Cost)
}

func TestBadQueriesNameTheirField(t *testing.T) {
	for message, query := range map[string]api.UsageQuery{
		`from: "01/02/2026" is not a day`: {From: "01/02/2026"},
		`to: "2026-02-30" is not a day`:   {To: "2026-02-30"},
		"from: 2026-02-02 is after":       {From: "2026-02-02", To: "2026-02-01"},
		`by: "colour" is not one of`:      {By: []string{"colour"}},
		`by: "team" is there twice`:       {By: []string{"team", "team"}},
		`labels: "=x" is neither`:         {Labels: []string{"=x"}},
	} {
		_, err := Restore(nil).Report(query, tenancy.Operator, date("2026-03-10"))
		assert.ErrorContains(t, err, message)
	}
}

func TestHugeCostsDoNotWrapRound(t *testing.T) {
	h, sandbox := newHistory(t, "2026-03-10"), sandboxOf("red", "ada")
	h.price(api.Price{Backend: "vm", CPUHour: 1_000_000 * api.Dollar, GiBHour: 1_000_000 * api.Dollar})
	sandbox.Resources = api.Resources{CPU: 1e12, Memory: 1 << 60}
	h.fact(events.SandboxRunning, sandbox)
	h.pass(300 * 24 * time.Hour)
	assert.Equal(t, api.MaxMoney, h.total())
}

// settle makes facts of the notices that are due, as the scheduler does, and names them.
func (h *history) settle() (names []string) {
	for _, notice := range new(BudgetWatcher).Due(h.ledger, h.now) {
		kind := events.BudgetAlerted
		if notice.Exhausted {
			kind = events.BudgetExhausted
		}
		decide(h, kind, api.DefaultTeam, "", notice.BudgetNotice)
		names = append(names, notice.String()+": "+events.ShortName(kind.Name))
	}
	return names
}

func TestEachBudgetAlertsOnceAndEndsOnce(t *testing.T) {
	h, red := newHistory(t, "2026-03-31"), api.Scope{Team: "red"}
	h.budget(red, 10*api.Dollar)
	h.fact(events.SandboxRunning, sandboxOf("red", "ada"))
	h.pass(8*time.Hour - time.Millisecond)
	assert.Empty(t, h.settle())
	h.pass(time.Millisecond)
	assert.Equal(t, new(BudgetWatcher).Due(h.ledger, h.now)[0].ID, new(BudgetWatcher).Due(h.restarted(h.ledger), h.now.Add(time.Minute))[0].ID)
	assert.Equal(t, []string{"team red: budget.alerted"}, h.settle())
	h.budget(red, 10*api.Dollar)
	h.pass(2*time.Hour - time.Millisecond)
	assert.Empty(t, h.settle())
	h.pass(time.Millisecond)
	assert.Equal(t, []string{"team red: budget.exhausted"}, h.settle())
	assert.Empty(t, h.settle())

	h.budget(red, 20*api.Dollar)
	assert.Empty(t, h.settle())
	h.pass(6 * time.Hour)
	assert.Equal(t, []string{"team red: budget.alerted"}, h.settle())
	h.pass(23 * time.Hour)
	assert.Empty(t, h.settle(), "April has only 15 hours so far")
	h.pass(5 * time.Hour)
	assert.Equal(t, []string{"team red: budget.alerted", "team red: budget.exhausted"}, h.settle())
}

func TestBudgetsNest(t *testing.T) {
	h := newHistory(t, "2026-03-10")
	h.budget(api.Scope{Organisation: "acme"}, 20*api.Dollar)
	h.budget(api.Scope{Team: "red"}, 100*api.Dollar)
	h.budget(api.Scope{Team: "red", Member: "ada"}, 10*api.Dollar)
	h.spend("red", "ada/bot", 8*api.Dollar)
	assert.Equal(t, []string{"member red/ada: budget.alerted"}, h.settle())
	h.spend("blue", "ada", 8*api.Dollar)
	assert.Equal(t, []string{"organisation acme: budget.alerted"}, h.settle())
}
