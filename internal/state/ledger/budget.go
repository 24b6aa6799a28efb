package ledger

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

type budget struct {
	Scope  api.Scope `json:"scope"`
	Amount api.Money `json:"amount"`
	// SetBy is the event that set this amount. It tells a budget from an earlier one of the same size.
	SetBy string `json:"set_by"`
}

func (l *Ledger) configureScope(event events.Event) error {
	type named struct {
		Name string `json:"name"`
	}
	configured, err := events.Type[named]{Name: event.Type}.Data(event)
	if err != nil {
		return err
	}
	if err := l.configure(event); err != nil {
		return err
	}
	scope := api.Scope{Team: event.Team, Member: configured.Name}
	switch event.Type {
	case events.OrganisationConfigured.Name:
		scope = api.Scope{Organisation: configured.Name}
	case events.TeamConfigured.Name:
		scope = api.Scope{Team: configured.Name}
	}
	if amount, name := l.Directory.Caps(scope).Budget, scope.String(); amount == 0 {
		delete(l.Budgets, name)
	} else if amount != l.Budgets[name].Amount {
		l.Budgets[name] = budget{scope, amount, event.ID}
	}
	return nil
}

// totalKey names a running total of booked costs, which spares budgets a walk over the lines.
type totalKey struct {
	scope   api.Scope
	month   int64
	storage bool
}

func monthStart(at int64) int64 {
	year, month, _ := utc(at).Date()
	return time.Date(year, month, 1, 0, 0, 0, 0, time.UTC).UnixMilli()
}

func (l *Ledger) count(scope api.Scope, line line, cost api.Money) {
	if cost != 0 {
		key := totalKey{scope, monthStart(line.Day * day), line.Item == api.ItemStorage}
		l.booked[key] = addMoney(l.booked[key], cost)
	}
}

// recount works the running totals out from the lines.
func (l *Ledger) recount() {
	l.booked = map[totalKey]api.Money{}
	for _, account := range l.Accounts {
		for _, scope := range account.scopes {
			uncounted := account.Uncounted[scope.String()]
			for _, line := range account.Lines {
				l.count(scope, line, line.cost()-uncounted.costOf(line))
			}
		}
	}
}

func (l *Ledger) bookedIn(scope api.Scope, month int64) api.Money {
	return addMoney(l.booked[totalKey{scope, month, false}], l.booked[totalKey{scope, month, true}])
}

// spend is what each scope with a budget has spent this month, on storage or on all else.
func (l *Ledger) spend(now int64, storage bool, open openSpans) map[api.Scope]api.Money {
	month, spent := monthStart(now), make(map[api.Scope]api.Money, len(l.Budgets))
	for _, budget := range l.Budgets {
		spent[budget.Scope] = l.booked[totalKey{budget.Scope, month, storage}]
	}
	hasBudget := func(scope api.Scope) bool { _, has := spent[scope]; return has }
	var accrued lines
	for index, spans := range open {
		account := l.Accounts[index]
		if !slices.ContainsFunc(account.scopes, hasBudget) {
			continue
		}
		accrued = accrued[:0]
		l.accrue(&accrued, spans, month, now)
		var cost api.Money
		for _, line := range accrued {
			cost = addMoney(cost, account.Lines.increase(line))
		}
		for _, scope := range account.scopes {
			if before, has := spent[scope]; has {
				spent[scope] = addMoney(before, cost)
			}
		}
	}
	return spent
}

// spansPerSecond bounds the work of watching storage, of which there is a week's worth and which
// grows slowly: with 100,000 sandboxes kept, its cost is brought up to date every 20 seconds.
const spansPerSecond = 5000

// BudgetWatcher reads budgets again and again, cheaply. Its zero value is ready, for one Ledger.
type BudgetWatcher struct {
	// Asked has when each node last asked for its allowances, if the watcher is told of that.
	Asked map[string]time.Time

	storage   map[api.Scope]api.Money
	storageAt int64
}

// Spend is what each scope that has a budget has spent in the month, as a report would have it.
func (w *BudgetWatcher) Spend(l *Ledger, now time.Time) map[api.Scope]api.Money {
	if len(l.Budgets) == 0 {
		return nil
	}
	at := l.readAt(now)
	return w.addStorage(l, at, l.spend(at, false, l.addRuns(openSpans{}, l.charged(at, w.horizon(l, at)))))
}

// addStorage adds to what each scope has spent on all else.
func (w *BudgetWatcher) addStorage(l *Ledger, at int64, spent map[api.Scope]api.Money) map[api.Scope]api.Money {
	age := at - w.storageAt
	stale := age < 0 || age >= int64(len(l.Storage))/spansPerSecond*second || monthStart(at) != monthStart(w.storageAt)
	for scope := range spent {
		_, known := w.storage[scope]
		stale = stale || !known
	}
	if stale {
		w.storage, w.storageAt = l.spend(at, true, l.addStorage(openSpans{})), at
	}
	for scope := range spent {
		spent[scope] = addMoney(spent[scope], w.storage[scope])
	}
	return spent
}

// Notice says that a budget is nearly or wholly spent.
type Notice struct {
	api.BudgetNotice
	// ID is the same whenever, and by whichever process, this crossing is found.
	ID string
}

// Due lists the notices that the log lacks, a scope's alert before its exhaustion.
func (w *BudgetWatcher) Due(l *Ledger, now time.Time) []Notice {
	var due []Notice
	spend, month := w.Spend(l, now), utc(l.readAt(now)).Format(api.MonthLayout)
	for _, name := range slices.Sorted(maps.Keys(l.Budgets)) {
		budget := l.Budgets[name]
		notice := api.BudgetNotice{Scope: budget.Scope, Month: month, Budget: budget.Amount, Spent: spend[budget.Scope]}
		setBy := budget.SetBy
		if notice.Corrections = l.Directory.Notices[name].Corrections; notice.Corrections > 0 {
			setBy += " " + strconv.Itoa(notice.Corrections)
		}
		for _, level := range []api.Money{api.AlertPercent, 100} {
			notice.Exhausted = level == 100
			// Multiplied out, the largest amounts would overflow.
			threshold := budget.Amount/100*level + (budget.Amount%100*level+99)/100
			if notice.Spent >= threshold && l.Directory.IsNewNotice(notice) {
				due = append(due, Notice{notice, eventwire.DeriveID(name, month, budget.Amount, setBy, notice.Exhausted)})
			}
		}
	}
	return due
}
