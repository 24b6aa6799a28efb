package ledger

import (
	"maps"
	"math"
	"slices"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
)

// A budget ends when the runs under it, at their present rate, have spent it. A node pauses its sandboxes
// at that end by itself. The log learns of the pause only when the scheduler does, so the ledger works out
// the same end, and does not charge the overrun after it.
const (
	// grace comes after a budget is spent, so that the scheduler's pause usually comes first.
	grace = 250
	// settleInterval bounds how often a busy log walks over the runs.
	settleInterval = second
	// askedWithin is how long after its last query a node is taken to be there.
	askedWithin = 2 * second
	// longestAllowance keeps a tiny rate from overflowing.
	longestAllowance = 366 * day
)

// budgetEnds has the end of each budget that runs are spending, given what has been spent by now.
func (l *Ledger) budgetEnds(now int64, until horizon, spent map[api.Scope]api.Money) map[api.Scope]int64 {
	rates := map[api.Scope]float64{}
	// A sum of floats depends on its order, and a replay must get the same.
	for _, id := range slices.Sorted(maps.Keys(l.Runs)) {
		run := l.Runs[id]
		account := l.Accounts[run.Account]
		for _, scope := range account.scopes {
			if _, hasBudget := spent[scope]; hasBudget && until(run) == now {
				price, _ := l.Directory.PriceAt(account.Backend, utc(now+1).Add(-1))
				rates[scope] += (float64(run.MilliCPU)*float64(price.CPUHour)/float64(api.Core) + float64(run.KiB)*float64(price.GiBHour)/float64(kibPerGiB)) / hour
			}
		}
	}
	ends, nextMonth := map[api.Scope]int64{}, utc(monthStart(now)).AddDate(0, 1, 0).UnixMilli()
	for scope, rate := range rates {
		if rate == 0 {
			continue
		}
		lasts := func(left api.Money) int64 {
			// Each line's cost is rounded down, and the budget must be found spent at its end all the same.
			left += api.Money(2 * len(l.Runs))
			return int64(max(min(math.Ceil(float64(left)/rate), longestAllowance), -longestAllowance)) + grace
		}
		amount := l.Budgets[scope.String()].Amount
		if ends[scope] = now + lasts(amount-spent[scope]); ends[scope] >= nextMonth {
			ends[scope] = nextMonth + lasts(amount)
		}
	}
	return ends
}

// endOf is the first end among a run's budgets, or forever if its node would not pause it.
func (l *Ledger) endOf(r run, ends map[api.Scope]int64) int64 {
	first := int64(forever)
	if _, holds := l.Holders[r.Node]; holds && !r.Stopping {
		for _, scope := range l.Accounts[r.Account].scopes {
			if end, has := ends[scope]; has {
				first = min(first, end)
			}
		}
	}
	return first
}

// charged counts each run as far as until does, less its overrun.
func (l *Ledger) charged(now int64, until horizon) horizon {
	if len(l.Holders) == 0 || len(l.Budgets) == 0 || len(l.Runs) == 0 {
		return until
	}
	month := monthStart(now)
	spent := l.spend(now, false, l.addRuns(openSpans{}, until))
	for scope := range spent {
		spent[scope] = addMoney(spent[scope], l.booked[totalKey{scope, month, true}])
	}
	ends := l.budgetEnds(now, until, spent)
	// A budget that was lowered, or spent by a report, did not end before that.
	return func(r run) int64 { return min(until(r), max(l.endOf(r, ends), l.Settled, month)) }
}

// settle makes gaps of the overruns up to now. It comes before a fact changes the rates or the budgets.
func (l *Ledger) settle() {
	if len(l.Holders) == 0 {
		return
	}
	if len(l.Budgets) > 0 {
		heard := l.heard(l.Now)
		charged := l.charged(l.Now, heard)
		for id, run := range l.Runs {
			l.skip(id, gap{charged(run), heard(run)})
		}
	}
	l.Settled = l.Now
}

// horizon counts a node's runs only as far as its last query. If it was down since, that time will turn out
// to be free, and must not spend a budget meanwhile.
func (w *BudgetWatcher) horizon(l *Ledger, now int64) horizon {
	return func(r run) int64 {
		if _, holds := l.Holders[r.Node]; !holds || w.Asked == nil || l.isSilent(r.Node) || w.isThere(r.Node, now) {
			return l.heardUntil(r.Node, now)
		}
		return w.Asked[r.Node].UnixMilli()
	}
}

func (w *BudgetWatcher) isThere(node string, now int64) bool {
	return now-w.Asked[node].UnixMilli() <= askedWithin
}

// Knows reports whether the ledger has the inventory of the run of a node that the query comes from.
func (l *Ledger) Knows(query control.AllowanceQuery) bool {
	downSince, holds := l.Holders[query.Node]
	return holds && downSince == query.DownSince.UnixMilli()
}

// Allowances has an entry for each node that is there, which is empty if no budget bounds its sandboxes.
func (w *BudgetWatcher) Allowances(l *Ledger, now time.Time) map[string][]control.Allowance {
	at, byNode := l.readAt(now), map[string]map[int64][]string{}
	for node := range l.Holders {
		if w.isThere(node, at) && !l.isSilent(node) {
			byNode[node] = map[int64][]string{}
		}
	}
	if len(l.Budgets) > 0 && len(byNode) > 0 {
		until := w.horizon(l, at)
		ends := l.budgetEnds(at, until, w.addStorage(l, at, l.spend(at, false, l.addRuns(openSpans{}, until))))
		for id, run := range l.Runs {
			if end := l.endOf(run, ends); end != forever && byNode[run.Node] != nil {
				byNode[run.Node][end] = append(byNode[run.Node][end], id)
			}
		}
	}
	all := make(map[string][]control.Allowance, len(byNode))
	for node, byEnd := range byNode {
		all[node] = []control.Allowance{}
		for _, end := range slices.Sorted(maps.Keys(byEnd)) {
			all[node] = append(all[node], control.Allowance{Left: time.Duration(end-at) * time.Millisecond, Sandboxes: byEnd[end]})
		}
	}
	return all
}
