package ledger

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// perSecond has a node that holds allowances, and a price at which a sandbox costs a dollar a second.
func perSecond(t *testing.T, start string) *history {
	h := newHistory(t, start)
	h.price(api.Price{Backend: "vm", CPUHour: 3600 * api.Dollar})
	h.joinAfter(time.Time{})
	return h
}

func (h *history) joinAfter(downSince time.Time) {
	decide(h, control.NodeJoined, "", "n1", control.Inventory{Node: api.Node{Name: "n1"}, DownSince: downSince, Allowances: true})
}

// left has each sandbox's allowance, to the nearest 10 ms.
func (h *history) left() map[string]time.Duration {
	watch, left := BudgetWatcher{Asked: map[string]time.Time{"n1": h.now}}, map[string]time.Duration{}
	for _, allowance := range watch.Allowances(h.ledger, h.now)["n1"] {
		for _, id := range allowance.Sandboxes {
			left[id] = (allowance.Left - grace*time.Millisecond).Round(10 * time.Millisecond)
		}
	}
	return left
}

// withinGrace checks an amount that is a budget and its grace.
func withinGrace(t *testing.T, budget, got api.Money) {
	t.Helper()
	assert.InDelta(t, int64(budget+25*cent), int64(got), float64(cent))
}

func TestAllowancesShareWhatTheTightestBudgetHasLeft(t *testing.T) {
	h := perSecond(t, "2026-03-31T23:00:00Z")
	h.budget(redScope, 100*api.Dollar)
	h.budget(ofRed("bob"), 15*api.Dollar)
	for _, sandbox := range []api.Sandbox{sandboxOf("red", "ada"), sandboxOf("red", "bob"), sandboxOf("blue", "cy")} {
		h.fact(events.SandboxRunning, sandbox)
	}
	h.pass(10 * time.Second)
	assert.Equal(t, map[string]time.Duration{"sb-redada": 40 * time.Second, "sb-redbob": 5 * time.Second}, h.left())
	h.fact(events.SandboxStopped, sandboxOf("red", "bob"))
	assert.Equal(t, map[string]time.Duration{"sb-redada": 80 * time.Second}, h.left())
	h.budget(redScope, 7200*api.Dollar)
	assert.Equal(t, map[string]time.Duration{"sb-redada": 3*time.Hour - 10*time.Second}, h.left(), "the next month has its own budget")
	h.price(api.Price{Backend: "vm"})
	assert.Empty(t, h.left())
}

func TestAnOverrunIsNotCharged(t *testing.T) {
	sandbox := sandboxOf("red", "ada")
	for name, outage := range map[string]func(*history){
		"the scheduler is down": func(h *history) { h.pass(time.Hour) },
		"the node is cut off": func(h *history) {
			h.pass(time.Second)
			h.silence("n1", h.now)
			h.pass(time.Hour)
			h.spend("blue", "cy", 0)
			decide(h, control.NodeChanged, "", "n1", api.Node{Name: "n1"})
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := perSecond(t, "2026-03-10")
			h.budget(redScope, 2*api.Dollar)
			h.fact(events.SandboxRunning, sandbox)
			outage(h)
			withinGrace(t, 2*api.Dollar, h.total())
			due := new(BudgetWatcher).Due(h.ledger, h.now)
			require.Len(t, due, 2)
			withinGrace(t, 2*api.Dollar, due[1].Spent)
			assert.LessOrEqual(t, h.left()[sandbox.ID], time.Duration(0))

			h.budget(redScope, 10*api.Dollar)
			h.ledger = h.restarted(h.ledger)
			h.pass(3 * time.Second)
			h.fact(events.SandboxPaused, sandbox)
			withinGrace(t, 5*api.Dollar, h.total())
		})
	}
}

func TestALoweredBudgetRefundsNothing(t *testing.T) {
	h := perSecond(t, "2026-03-10")
	h.fact(events.SandboxRunning, sandboxOf("red", "ada"))
	h.pass(time.Minute)
	h.budget(redScope, api.Dollar)
	h.pass(time.Minute)
	assert.Equal(t, 60*api.Dollar, h.total())
}

func TestANodesDowntimeIsFreeAndSpendsNoBudget(t *testing.T) {
	h, sandbox := perSecond(t, "2026-03-10"), sandboxOf("red", "ada")
	h.budget(redScope, 10*api.Dollar)
	h.fact(events.SandboxRunning, sandbox)
	h.pass(time.Second)
	killed := h.now
	h.pass(time.Hour)
	h.spend("blue", "cy", 0)
	for _, asked := range []map[string]time.Time{{}, {"n1": killed}} {
		watch := BudgetWatcher{Asked: asked}
		assert.Empty(t, watch.Due(h.ledger, h.now), "the node has yet to say what became of it")
		assert.Empty(t, watch.Allowances(h.ledger, h.now))
	}
	query := control.AllowanceQuery{Node: "n1", DownSince: killed}
	assert.False(t, h.ledger.Knows(query))
	h.joinAfter(killed)
	assert.True(t, h.ledger.Knows(query))
	h.pass(2 * time.Second)
	h.fact(events.SandboxStopped, sandbox)
	assert.Equal(t, 3*api.Dollar, h.total())
}

func TestANodesOwnPausesAreFree(t *testing.T) {
	h, sandbox := perSecond(t, "2026-03-10"), sandboxOf("red", "ada")
	h.fact(events.SandboxRunning, sandbox)
	began := h.now
	h.pass(100 * time.Second)
	for _, seconds := range [][2]time.Duration{{50, 60}, {10, 20}, {80, 90}, {55, 70}} {
		hold := control.Hold{Ref: control.Ref{ID: sandbox.ID}, From: began.Add(seconds[0] * time.Second), To: began.Add(seconds[1] * time.Second)}
		decide(h, control.SandboxHeld, "", sandbox.ID, hold)
	}
	assert.Equal(t, 60*api.Dollar, h.total())
}

func TestTheTimeAfterARestoredBackupIsFree(t *testing.T) {
	h, sandbox := newHistory(t, "2026-03-10"), sandboxOf("red", "ada")
	h.price(api.Price{Backend: "vm", CPUHour: api.Dollar, GiBMonth: 720 * api.Dollar})
	h.fact(events.SandboxRunning, sandbox)
	decide(h, events.StorageChanged, "red", "", api.Storage{Organisation: "acme", Team: "red", Backend: "vm", Bytes: int64(api.GiB)})
	h.pass(time.Hour)
	backup := h.now
	h.pass(72 * time.Hour)
	decide(h, control.LogRestored, "", "", control.RestoreReport{Until: backup})
	h.pass(time.Hour)
	h.fact(events.SandboxStopped, sandbox)
	assert.Equal(t, map[string]api.Money{"cpu": 2 * api.Dollar, "memory": 0, "storage": 2 * api.Dollar}, h.costs("item"))
}
