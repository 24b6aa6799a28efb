package ledger

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

var acmeScope, redScope = api.Scope{Organisation: "acme"}, api.Scope{Team: "red"}

func ofRed(member string) api.Scope { return api.Scope{Team: "red", Member: member} }

func (h *history) reportAs(reporter, member string, cost api.Money) {
	decide(h, events.UsageRecorded, "red", "", api.Spent{
		Scope: api.Scope{Organisation: "acme", Team: "red", Member: member}, Spend: api.Spend{Item: "tokens", Cost: cost}, Reporter: reporter,
	})
}

func (h *history) void(void api.Void) {
	if void.From == "" {
		void.From, void.To = "2026-01-01", h.now.Format(time.DateOnly)
	}
	decide(h, events.UsageVoided, "red", "", api.Voided{Void: void, Organisation: "acme", Team: "red"})
}

// counted is what counts towards a budget, which a checkpoint must keep.
func (h *history) counted(scope api.Scope) api.Money {
	spent := new(BudgetWatcher).Spend(h.ledger, h.now)
	require.Equal(h.t, spent, new(BudgetWatcher).Spend(h.restarted(h.ledger), h.now))
	return spent[scope]
}

func TestAReportCountsAgainstOthersOnlyWithinTheReportersBudget(t *testing.T) {
	h := newHistory(t, "2026-03-10")
	h.budget(acmeScope, 10_000*api.Dollar)
	h.budget(redScope, 100*api.Dollar)
	h.budget(ofRed("sam/bot"), api.Dollar)
	h.reportAs("sam/bot", "sam/bot", 25*cent)
	h.reportAs("sam/bot", "sam/bot", 12_000*api.Dollar)
	h.reportAs("sam/bot/helper", "sam/bot/helper", 500*api.Dollar)
	assert.Equal(t, 12_500*api.Dollar+25*cent, h.total())
	assert.Equal(t, h.total(), h.counted(ofRed("sam/bot")))
	assert.Equal(t, api.Dollar, h.counted(redScope))
	assert.Equal(t, api.Dollar, h.counted(acmeScope))

	h.reportAs("sam", "sam", 50_000*api.Dollar)
	assert.Equal(t, 50_001*api.Dollar, h.counted(redScope), "the team's budget is the nearest that sam has")
	assert.Equal(t, 100*api.Dollar, h.counted(acmeScope))

	h.spend("red", "sam/bot", 7*api.Dollar)
	assert.Equal(t, 107*api.Dollar, h.counted(acmeScope), "what Godel has counted itself counts whole")
}

func TestAReportOnAnothersSandboxSpendsTheReportersBudget(t *testing.T) {
	h := newHistory(t, "2026-03-10")
	h.budget(ofRed("eve"), api.Dollar)
	h.budget(ofRed("bob"), 50*api.Dollar)
	for range 3 {
		h.reportAs("eve", "bob", 100*api.Dollar)
	}
	assert.Equal(t, api.Dollar, h.counted(ofRed("bob")))
	assert.Equal(t, 300*api.Dollar, h.counted(ofRed("eve")))
	assert.Equal(t, map[string]api.Money{"eve": 300 * api.Dollar}, h.costs("reporter"))

	h.void(api.Void{Item: "tokens", Member: "bob", Cost: api.Dollar})
	assert.Equal(t, 300*api.Dollar, h.total(), "bob has reported nothing")
	h.void(api.Void{Item: "tokens", Member: "bob", Reporter: "eve", Cost: 300 * api.Dollar})
	assert.Zero(t, h.counted(ofRed("bob"))+h.counted(ofRed("eve")))
}

func TestTheOwnersBudgetHidesNoneOfAnothersReport(t *testing.T) {
	h := newHistory(t, "2026-03-10")
	h.budget(redScope, 1000*api.Dollar)
	h.budget(ofRed("bob"), api.Dollar)
	h.reportAs("service", "bob", 300*api.Dollar)
	assert.Equal(t, 300*api.Dollar, h.counted(redScope))
}

func TestAVoidLeavesTheHonestPartAndBudgetsBeginAnew(t *testing.T) {
	h, bot := newHistory(t, "2026-03-10"), ofRed("sam/bot")
	h.budget(redScope, 100*api.Dollar)
	h.budget(bot, api.Dollar)
	h.reportAs("sam/bot", "sam/bot", 25*cent)
	h.pass(24 * time.Hour)
	h.reportAs("sam/bot", "sam/bot", 25*cent)
	h.reportAs("sam/bot", "sam/bot", 12_000*api.Dollar)
	var watch BudgetWatcher
	before := watch.Due(h.ledger, h.now)
	require.Len(t, before, 2)
	decide(h, events.BudgetExhausted, "red", "", before[1].BudgetNotice)

	h.void(api.Void{Item: "tokens", Member: "sam/bot", Cost: api.Dollar, From: "2026-02-01", To: "2026-02-28"})
	h.void(api.Void{Item: "tokens", Member: "sam/bot", Cost: api.Dollar, From: "soon"})
	assert.True(t, h.ledger.Directory.Exhausted(bot, h.now), "neither is about this month")
	h.void(api.Void{Item: "tokens", Member: "sam/bot", Cost: 12_000 * api.Dollar})
	assert.False(t, h.ledger.Directory.Exhausted(bot, h.now))
	assert.Empty(t, watch.Due(h.ledger, h.now))
	assert.Equal(t, map[string]api.Money{"2026-03-10": 25 * cent, "2026-03-11": 25 * cent}, h.costs("day"))
	assert.Equal(t, 12_000*api.Dollar, h.report(h.ledger)[0].Voided)
	assert.Equal(t, 50*cent, h.counted(redScope))

	h.reportAs("sam/bot", "sam/bot", api.Dollar)
	again := watch.Due(h.ledger, h.now)
	require.Len(t, again, 2)
	assert.NotEqual(t, before[1].ID, again[1].ID)
	h.void(api.Void{Item: "tokens", Member: "sam/bot", Cost: 1000 * api.Dollar})
	assert.Zero(t, h.total(), "no more is taken back than was charged")
	assert.Zero(t, h.counted(redScope))
}

func TestMeasuredChargesCanBeVoidedWhileTheyRun(t *testing.T) {
	h := newHistory(t, "2026-03-10")
	h.price(api.Price{Backend: "vm", CPUHour: api.Dollar, GiBMonth: 720 * api.Dollar})
	h.fact(events.SandboxRunning, sandboxOf("red", "ada"))
	decide(h, events.StorageChanged, "red", "", api.Storage{Organisation: "acme", Team: "red", Backend: "vm", Bytes: int64(api.GiB)})
	h.pass(3 * time.Hour)
	h.void(api.Void{Item: api.ItemCPU, Member: "ada", Cost: 2 * api.Dollar})
	h.void(api.Void{Item: api.ItemStorage, Cost: 3 * api.Dollar})
	h.pass(time.Hour)
	assert.Equal(t, map[string]api.Money{"cpu": 2 * api.Dollar, "memory": 0, "storage": api.Dollar}, h.costs("item"))
}
