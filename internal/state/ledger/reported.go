package ledger

import (
	"cmp"
	"slices"

	"godel.dev/godel/pkg/api"
)

// record enters other spend. A report is its reporter's word alone, so each of the reporter's own
// budgets lets no more through to the wider ones than it had left. The ledger still shows all of it.
func (l *Ledger) record(spent api.Spent, at int64) {
	wanted := &account{Scope: spent.Scope, Backend: spent.Backend, Labels: spent.Label}
	if spent.Reporter != spent.Member {
		wanted.Reporter = spent.Reporter
	}
	account := l.Accounts[l.open(wanted)]
	more := line{Day: at / day, Item: spent.Item, Quantity: uint64(max(spent.Quantity, 0)), Reported: int64(spent.Cost)}
	whole := account.Lines.increase(more)
	account.Lines.add(more)
	counted, reporters := whole, api.Scopes(spent.Organisation, spent.Team, spent.Reporter)
	for _, scope := range account.scopes {
		left := l.Budgets[scope.String()].Amount - l.bookedIn(scope, monthStart(at))
		l.count(scope, more, counted)
		account.leaveUncounted(scope.String(), more, whole-counted)
		if _, has := l.Budgets[scope.String()]; has && spent.Reporter != "" && slices.Contains(reporters, scope) {
			counted = min(counted, max(left, 0))
		}
	}
}

// leaveUncounted adds to, or takes from, the part of a line that a scope's budget does not count.
func (a *account) leaveUncounted(scope string, of line, amount api.Money) {
	if amount == 0 {
		return
	}
	if a.Uncounted == nil {
		a.Uncounted = map[string]lines{}
	}
	uncounted := a.Uncounted[scope]
	uncounted.add(line{Day: of.Day, Item: of.Item, Reported: int64(amount)})
	a.Uncounted[scope] = uncounted
}

// void takes back a charge, the latest days first, and never more than there is.
func (l *Ledger) void(voided api.Voided, at int64) {
	first, firstErr := parseDay("from", voided.From, 0)
	last, lastErr := parseDay("to", voided.To, at/day)
	if firstErr != nil || lastErr != nil || first > last {
		return
	}
	type entry struct {
		*account
		*line
	}
	var entries []entry
	for index, account := range l.Accounts {
		if account.Team != voided.Team || account.Member != voided.Member || account.reporter() != cmp.Or(voided.Reporter, voided.Member) {
			continue
		}
		l.bookOpen(index, voided.Item, at)
		for lines, place := account.Lines.between(first, last), 0; place < len(lines); place++ {
			if lines[place].Item == voided.Item {
				entries = append(entries, entry{account, &lines[place]})
			}
		}
	}
	// Within a day the largest goes first, since that is the likeliest to be the mistake.
	slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Or(cmp.Compare(b.Day, a.Day), cmp.Compare(b.cost(), a.cost())) })
	left := voided.Cost
	for _, entry := range entries {
		taken := min(left, entry.cost())
		entry.Voided, left = entry.Voided+int64(taken), left-taken
		// What was never counted goes first, so the honest reports on the same line still count.
		for scope, uncounted := range entry.Uncounted {
			entry.leaveUncounted(scope, *entry.line, -min(taken, uncounted.costOf(*entry.line)))
		}
	}
	l.recount()
}

func (a *account) reporter() string { return cmp.Or(a.Reporter, a.Member) }

// bookOpen books what an account's runs or stored files have come to so far, so that it can be voided.
func (l *Ledger) bookOpen(account int, item string, at int64) {
	switch item {
	case api.ItemCPU, api.ItemMemory:
		for id, run := range l.Runs {
			if end := l.heardUntil(run.Node, at); run.Account == account && end > run.From {
				l.bookRun(id, end)
				run.From = end
				l.Runs[id] = run
			}
		}
	case api.ItemStorage:
		for key, kept := range l.Storage {
			if kept.Account == account {
				l.skipStorage(key, gap{at, at})
			}
		}
	}
}
