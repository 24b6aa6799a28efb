package ledger

import (
	"maps"
	"math"
	"slices"
	"time"

	"godel.dev/godel/pkg/api"
)

// Report sums what the caller sees, up to now, into rows that are sorted by their groups' values.
// With no To it ends today, and with no From it begins on the first of the month in which it ends.
func (l *Ledger) Report(query api.UsageQuery, caller api.Caller, now time.Time) ([]api.UsageRow, error) {
	at := l.readAt(now)
	plan, err := planQuery(query, at)
	if err != nil {
		return nil, err
	}
	groups := map[string]*group{}
	if len(plan.by) == 0 {
		groups[""] = &group{}
	}
	open, values := l.addStorage(l.addRuns(openSpans{}, l.charged(at, l.heard(at)))), make([]string, len(plan.by))
	var selected lines
	for index, account := range l.Accounts {
		if !caller.Sees(account.Organisation, account.Team, account.Member) ||
			!plan.selector.Matches(&api.Sandbox{Team: account.Team, Labels: account.Labels}) {
			continue
		}
		selected = append(selected[:0], account.Lines.between(plan.firstDay, plan.lastDay)...)
		l.accrue(&selected, open[index], plan.firstDay*day, min(at, (plan.lastDay+1)*day))
		for _, line := range selected {
			for place, dimension := range plan.by {
				values[place] = dimension(account, line)
			}
			key := compositeKey(values)
			if groups[key] == nil {
				groups[key] = &group{values: slices.Clone(values)}
			}
			groups[key].add(line)
		}
	}
	rows := make([]api.UsageRow, 0, len(groups))
	for _, group := range slices.SortedFunc(maps.Values(groups), func(a, b *group) int { return slices.Compare(a.values, b.values) }) {
		rows = append(rows, group.row(query.By))
	}
	return rows, nil
}

// group is a row in the making, with its quantities in the units of lines.
type group struct {
	values                              []string
	cpu, memory, storage                float64
	reported                            uint64
	computeCost, storageCost, otherCost api.Money
	voided                              api.Money
}

func (g *group) add(line line) {
	cost := &g.computeCost
	switch line.Item {
	case api.ItemCPU:
		g.cpu += float64(line.Quantity)
	case api.ItemMemory:
		g.memory += float64(line.Quantity)
	case api.ItemStorage:
		g.storage += float64(line.Quantity)
		cost = &g.storageCost
	default:
		g.reported = addSaturating(g.reported, line.Quantity)
		cost = &g.otherCost
	}
	*cost, g.voided = addMoney(*cost, line.cost()), addMoney(g.voided, api.Money(line.Voided))
}

func (g *group) row(by []string) api.UsageRow {
	named := make(map[string]string, len(by))
	for place, name := range by {
		named[name] = g.values[place]
	}
	return api.UsageRow{
		Group:           named,
		CPUSeconds:      rounded(g.cpu / float64(api.Core*second)),
		GiBSeconds:      rounded(g.memory / float64(kibPerGiB*second)),
		StorageGiBHours: rounded(g.storage / float64(kibPerGiB*hour)),
		Quantity:        int64(min(g.reported, math.MaxInt64)),
		ComputeCost:     g.computeCost, StorageCost: g.storageCost, OtherCost: g.otherCost,
		Cost: addMoney(addMoney(g.computeCost, g.storageCost), g.otherCost), Voided: g.voided,
	}
}

func rounded(value float64) float64 { return math.Round(value*1e6) / 1e6 }
