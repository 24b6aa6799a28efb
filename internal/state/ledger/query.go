package ledger

import (
	"slices"
	"strings"
	"time"

	"godel.dev/godel/pkg/api"
)

const maxGroupings = 16

// dimension gives the value that a line is grouped by.
type dimension func(*account, line) string

var dimensions = map[string]dimension{
	"organisation": func(a *account, _ line) string { return a.Organisation },
	"team":         func(a *account, _ line) string { return a.Team },
	"member":       func(a *account, _ line) string { return a.Member },
	"reporter":     func(a *account, _ line) string { return a.reporter() },
	"backend":      func(a *account, _ line) string { return a.Backend },
	"label":        func(a *account, _ line) string { return a.labelSet() },
	"item":         func(_ *account, l line) string { return l.Item },
	"day":          func(_ *account, l line) string { return utc(l.Day * day).Format(time.DateOnly) },
	"month":        func(_ *account, l line) string { return utc(l.Day * day).Format(api.MonthLayout) },
}

var otherNames = map[string]string{"org": "organisation", "agent": "member", "user": "member"}

// plan is a query that has been checked.
type plan struct {
	firstDay, lastDay int64
	by                []dimension
	selector          api.Selector
}

func planQuery(query api.UsageQuery, now int64) (p plan, err error) {
	if p.lastDay, err = parseDay("to", query.To, now/day); err != nil {
		return p, err
	}
	if p.firstDay, err = parseDay("from", query.From, monthStart(p.lastDay*day)/day); err != nil {
		return p, err
	}
	if p.firstDay > p.lastDay {
		return p, api.Invalidf("from", "%s is after the last day, %s", query.From, utc(p.lastDay*day).Format(time.DateOnly))
	}
	for _, label := range query.Labels {
		if key, _, _ := strings.Cut(label, "="); key == "" {
			return p, api.Invalidf("labels", "%.80q is neither KEY nor KEY=VALUE", label)
		}
	}
	p.selector = api.Selector{Team: query.Team, Labels: query.Labels, All: true}
	p.by, err = parseGroupings(query.By)
	return p, err
}

func parseDay(field, text string, fallback int64) (int64, error) {
	if text == "" {
		return fallback, nil
	}
	midnight, err := time.Parse(time.DateOnly, text)
	if err != nil {
		return 0, api.Invalidf(field, "%.40q is not a day like 2026-01-31, year first", text)
	}
	return midnight.UnixMilli() / day, nil
}

func parseGroupings(names []string) ([]dimension, error) {
	if len(names) > maxGroupings {
		return nil, api.Invalidf("by", "group by at most %d things", maxGroupings)
	}
	by := make([]dimension, len(names))
	for index, name := range names {
		key, isLabel := strings.CutPrefix(name, "label:")
		switch {
		case slices.Contains(names[:index], name):
			return nil, api.Invalidf("by", "%.80q is there twice", name)
		case isLabel && key != "" && !strings.Contains(key, "="):
			by[index] = func(a *account, _ line) string { return a.Labels[key] }
		case dimensions[name] != nil:
			by[index] = dimensions[name]
		case otherNames[name] != "":
			by[index] = dimensions[otherNames[name]]
		default:
			return nil, api.Invalidf("by", "%.80q is not one of organisation, team, member, reporter, backend, item, day, month, label and label:KEY", name)
		}
	}
	return by, nil
}
