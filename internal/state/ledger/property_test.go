package ledger

import (
	"flag"
	"fmt"
	"math/big"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func TestMain(m *testing.M) {
	// Defaults that the command line still overrides.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

// cluster makes random histories. Beside the ledger it meters compute in the plainest way there is:
// whenever time passes, each sandbox that is alive and not paused owes for it, in exact fractions.
type cluster struct {
	*history
	live    []*tenant
	spawned int
	rates   api.Price
	owed    *big.Rat
	spent   api.Money
}

type tenant struct {
	api.Sandbox
	metered bool
}

var budgetScopes = []api.Scope{{Organisation: "acme"}, {Team: "red"}, {Team: "blue"}, {Team: "red", Member: "ada"}}

func randomCluster(t *rapid.T) *cluster {
	c := &cluster{history: newHistory(t, "2026-01-30T23:59:59Z"), rates: api.Price{CPUHour: api.Dollar}, owed: new(big.Rat)}
	actions := []func(*rapid.T){c.spawn, c.spawn, c.move, c.move, c.move, c.wait, c.wait, c.reprice, c.buy, c.rebudget, c.outage}
	for range rapid.IntRange(1, 80).Draw(t, "steps") {
		actions[rapid.IntRange(0, len(actions)-1).Draw(t, "action")](t)
	}
	return c
}

func drawOwner(t *rapid.T) (team, member string) {
	return rapid.SampledFrom([]string{"red", "blue"}).Draw(t, "team"), rapid.SampledFrom([]string{"ada", "ada/bot", "bob"}).Draw(t, "member")
}

func drawMoney(t *rapid.T) api.Money { return api.Money(rapid.Int64Range(0, 3e9).Draw(t, "money")) }

func (c *cluster) spawn(t *rapid.T) {
	sandbox := sandboxOf(drawOwner(t))
	c.spawned++
	sandbox.ID, sandbox.State, sandbox.Node = fmt.Sprint("sb-", c.spawned), api.Running, fmt.Sprint("n", c.spawned%2)
	sandbox.Labels = map[string]string{"batch": fmt.Sprint(c.spawned % 3)}
	sandbox.Resources = api.Resources{CPU: api.CPU(rapid.IntRange(1, 8000).Draw(t, "cpu")), Memory: api.Size(rapid.IntRange(16, 9999).Draw(t, "memory")) * api.MiB}
	c.live = append(c.live, &tenant{sandbox, true})
	c.fact(events.SandboxRunning, sandbox)
}

func (c *cluster) move(t *rapid.T) {
	if len(c.live) == 0 {
		return
	}
	index := rapid.IntRange(0, len(c.live)-1).Draw(t, "sandbox")
	switch moved := c.live[index]; {
	case moved.State == api.Stopping:
		moved.Work = &api.Work{Bytes: rapid.Int64Range(0, 1<<32).Draw(t, "bytes")}
		c.fact(events.SandboxStopped, moved.Sandbox)
		c.fact(events.SandboxFinished, moved.Sandbox)
		c.live = slices.Delete(c.live, index, index+1)
	case rapid.Bool().Draw(t, "stop"):
		moved.State = api.Stopping
		c.stopping(moved.Sandbox)
	case moved.State == api.Running:
		moved.State, moved.metered = api.Paused, false
		c.fact(events.SandboxPaused, moved.Sandbox)
	default:
		moved.State, moved.metered = api.Running, true
		c.fact(events.SandboxResumed, moved.Sandbox)
	}
}

func (c *cluster) wait(t *rapid.T) {
	longest := rapid.SampledFrom([]int64{5, 5 * second, 5 * hour, 9 * day}).Draw(t, "longest")
	milliseconds := rapid.Int64Range(1, longest).Draw(t, "milliseconds")
	c.pass(time.Duration(milliseconds) * time.Millisecond)
	for _, each := range c.live {
		if each.metered {
			hourly := big.NewRat(int64(each.Resources.CPU)*int64(c.rates.CPUHour), int64(api.Core))
			hourly.Add(hourly, big.NewRat(int64(each.Resources.Memory/api.MiB)*int64(c.rates.GiBHour), 1024))
			c.owed.Add(c.owed, hourly.Mul(hourly, big.NewRat(milliseconds, hour)))
		}
	}
}

func (c *cluster) reprice(t *rapid.T) {
	c.rates = api.Price{Backend: "vm", CPUHour: drawMoney(t), GiBHour: drawMoney(t), GiBMonth: drawMoney(t)}
	c.price(c.rates)
}

func (c *cluster) buy(t *rapid.T) {
	team, member := drawOwner(t)
	cost := drawMoney(t)
	c.spent += cost
	c.spend(team, member, cost)
}

func (c *cluster) rebudget(t *rapid.T) {
	c.budget(rapid.SampledFrom(budgetScopes).Draw(t, "scope"), drawMoney(t))
	c.settle()
}

// outage silences a node. Its sandboxes die at once, or live through it.
func (c *cluster) outage(t *rapid.T) {
	node, heard := rapid.SampledFrom([]string{"n0", "n1"}).Draw(t, "node"), c.now
	var dead []*tenant
	for _, each := range c.live {
		if each.Node == node && each.State == api.Stopping {
			each.metered = false
		} else if each.Node == node && rapid.Bool().Draw(t, "dies") {
			each.metered, dead = false, append(dead, each)
		}
	}
	c.wait(t)
	c.silence(node, heard)
	c.wait(t)
	c.rejoin(node)
	for _, each := range dead {
		if each.Reason = api.ReasonLost; rapid.Bool().Draw(t, "has a record") {
			each.LastAlive = heard
			c.stopping(each.Sandbox)
		}
		c.fact(events.SandboxFailed, each.Sandbox)
	}
	c.live = slices.DeleteFunc(c.live, func(each *tenant) bool { return slices.Contains(dead, each) })
}

var finest = []string{"organisation", "team", "member", "backend", "label", "item", "day"}

func TestTheLedgerAgreesWithPlainMetering(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := randomCluster(t)
		total := c.report(c.ledger)[0]
		require.Equal(t, c.spent, total.OtherCost)
		// Each line is rounded down, and there is at most one for each row and price.
		lines := len(c.report(c.ledger, finest...)) * len(c.ledger.Directory.Prices["vm"])
		owed := new(big.Int).Quo(c.owed.Num(), c.owed.Denom()).Int64()
		require.LessOrEqual(t, int64(total.ComputeCost), owed)
		require.GreaterOrEqual(t, int64(total.ComputeCost), owed-int64(lines))
	})
}

func TestDuplicatesAndRestartsChangeNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c, replayed := randomCluster(t), Restore(nil)
		for index, event := range c.log {
			require.NoError(t, replayed.Apply(event))
			if rapid.IntRange(0, 9).Draw(t, "restart") == 0 {
				replayed = c.restarted(replayed)
			}
			for _, again := range rapid.SliceOfN(rapid.IntRange(0, index), 0, 3).Draw(t, "duplicates") {
				require.NoError(t, replayed.Apply(c.log[index-again]))
			}
		}
		require.Equal(t, c.checkpoint(c.ledger), c.checkpoint(replayed))
		require.Equal(t, c.report(c.ledger, finest...), c.report(replayed, finest...))
		require.Equal(t, new(BudgetWatcher).Due(c.ledger, c.now), new(BudgetWatcher).Due(replayed, c.now))
	})
}

func TestEveryGroupingAndBudgetHasTheSameTotals(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := randomCluster(t)
		for _, by := range append([]string{"month", "label:batch"}, finest...) {
			var sum api.Money
			for _, cost := range c.costs(by) {
				sum += cost
			}
			require.Equal(t, c.total(), sum, by)
		}
		for scope, spent := range new(BudgetWatcher).Spend(c.ledger, c.now) {
			owner := api.Caller{Organisation: scope.Organisation, Team: scope.Team, Member: scope.Member, Agent: scope.Member != ""}
			rows, err := c.ledger.Report(api.UsageQuery{}, owner, c.now)
			require.NoError(t, err)
			require.Equal(t, rows[0].Cost, spent, "%s", scope)
		}
	})
}

func TestWhatComesLaterLeavesPastDaysAlone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := randomCluster(t)
		past := api.UsageQuery{From: "2026-01-01", To: c.now.AddDate(0, 0, -1).Format(time.DateOnly), By: finest}
		before, err := c.ledger.Report(past, tenancy.Operator, c.now)
		require.NoError(t, err)
		for len(c.live) > 0 {
			c.reprice(t)
			c.wait(t)
			c.fact(events.SandboxStopped, c.live[0].Sandbox)
			c.live = c.live[1:]
		}
		after, err := c.ledger.Report(past, tenancy.Operator, c.now)
		require.NoError(t, err)
		require.Equal(t, before, after)
	})
}
