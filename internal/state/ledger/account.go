package ledger

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
)

// account has the lines of one member that share a backend and labels.
type account struct {
	api.Scope
	Backend string            `json:"backend,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
	// Reporter is set if another member has reported these lines.
	Reporter string `json:"reporter,omitempty"`
	Lines    lines  `json:"lines,omitempty"`
	// Uncounted has, by a scope's name, the parts of reported lines that do not count towards its budget.
	Uncounted map[string]lines `json:"uncounted,omitempty"`

	scopes []api.Scope
}

func (a *account) key() string {
	return compositeKey([]string{a.Organisation, a.Team, a.Member, a.Reporter, a.Backend, a.labelSet()})
}

// labelSet reads a=1,b=2. Quotes keep two sets from reading alike.
func (a *account) labelSet() string {
	pairs := make([]string, 0, len(a.Labels))
	for _, key := range slices.Sorted(maps.Keys(a.Labels)) {
		pair := key + "=" + a.Labels[key]
		if strings.ContainsAny(pair, `,"`) {
			pair = strconv.Quote(pair)
		}
		pairs = append(pairs, pair)
	}
	return strings.Join(pairs, ",")
}

// compositeKey is a different text for each list.
func compositeKey(values []string) string {
	var text []byte
	for _, value := range values {
		text = append(append(strconv.AppendInt(text, int64(len(value)), 10), ':'), value...)
	}
	return string(text)
}

// account returns an index into Accounts, and opens the account if it is new.
func (l *Ledger) account(owner api.Scope, backend string, labels map[string]string) int {
	return l.open(&account{Scope: owner, Backend: backend, Labels: labels})
}

func (l *Ledger) open(wanted *account) int {
	wanted.Organisation = cmp.Or(wanted.Organisation, l.Directory.Teams[wanted.Team].Organisation, api.DefaultOrganisation)
	index, known := l.accountByKey[wanted.key()]
	if !known {
		index, l.Accounts = len(l.Accounts), append(l.Accounts, wanted)
		l.index(index)
	}
	return index
}

func (l *Ledger) index(index int) {
	account := l.Accounts[index]
	account.scopes = tenancy.ChargedScopes(account.Scope, account.Reporter)
	l.accountByKey[account.key()] = index
}

// span is so many milliCPU or KiB, held over a stretch of time.
type span struct {
	Account int    `json:"account"`
	Item    string `json:"item"`
	Size    uint64 `json:"size"`
	From    int64  `json:"from"`
	To      int64  `json:"to"`
}

// split cuts the part of a span that is between two times at each midnight and change of price.
func (l *Ledger) split(s span, from, to int64) iter.Seq[line] {
	return func(yield func(line) bool) {
		for at, end := max(s.From, from), min(s.To, to); at < end && s.Size > 0; {
			rate, until := l.rate(l.Accounts[s.Account].Backend, s.Item, at)
			for until = min(until, end); at < until; {
				next := min(until, (at/day+1)*day)
				if !yield(line{Day: at / day, Item: s.Item, Rate: int64(rate), Quantity: mulSaturating(s.Size, uint64(next-at))}) {
					return
				}
				at = next
			}
		}
	}
}

// rate is an item's price in that millisecond, and the first one that may have another.
func (l *Ledger) rate(backend, item string, at int64) (rate api.Money, until int64) {
	// A price begins with the millisecond that its moment is in, as a run does.
	price, next := l.Directory.PriceAt(backend, utc(at+1).Add(-1))
	if until = forever; !next.IsZero() {
		until = next.UnixMilli()
	}
	switch item {
	case api.ItemCPU:
		return price.CPUHour, until
	case api.ItemMemory:
		return price.GiBHour, until
	}
	return price.GiBMonth, until
}

// book enters a span, as far as it goes before the given time, for good.
func (l *Ledger) book(s span, end int64) {
	for line := range l.split(s, s.From, end) {
		l.enter(l.Accounts[s.Account], line)
	}
}

func (l *Ledger) enter(account *account, more line) {
	for _, scope := range account.scopes {
		l.count(scope, more, account.Lines.increase(more))
	}
	account.Lines.add(more)
}
