package billing

import (
	"maps"
	"slices"
	"sync"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/ledger"
)

// allowanceLifetime is how long allowances are handed out if the checks that renew them are held up.
const allowanceLifetime = time.Second

// allowances answers the nodes from what the last check of the budgets has worked out.
type allowances struct {
	view *ledgerView

	mutex  sync.Mutex
	asked  map[string]time.Time
	byNode map[string][]control.Allowance
	asOf   time.Time
}

// renew also tells the watcher which nodes are there.
func (a *allowances) renew(watch *ledger.BudgetWatcher) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	watch.Asked, a.asOf = maps.Clone(a.asked), time.Now()
	a.view.Read(func(l *ledger.Ledger) { a.byNode = watch.Allowances(l, a.asOf) })
}

func (a *allowances) answer(query control.AllowanceQuery) (answer []control.Allowance, known bool) {
	a.view.Read(func(l *ledger.Ledger) { known = l.Knows(query) })
	if !known {
		return nil, false
	}
	a.mutex.Lock()
	defer a.mutex.Unlock()
	a.asked[query.Node] = time.Now()
	answer, known = a.byNode[query.Node]
	answer, age := slices.Clone(answer), time.Since(a.asOf)
	for index := range answer {
		answer[index].Left -= age
	}
	return answer, known && age < allowanceLifetime
}
