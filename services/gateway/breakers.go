package gateway

import (
	"cmp"
	"slices"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/placement"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// cellBreaker is a breaker that is not closed. Each cell has its own.
type cellBreaker struct {
	control.BreakerCount
	Cell string `json:"cell"`
}

func (k known) noteBreaker(event events.Event, breaker control.BreakerCount) {
	cell := control.DecidedBy(event)
	key := cell + "/" + breaker.Backend + "/" + breaker.Team
	if k.Breakers[key] = (cellBreaker{breaker, cell}); breaker.State == api.BreakerClosed {
		delete(k.Breakers, key)
	}
}

func (k known) breakersIn(cell string) placement.Breakers {
	breakers := placement.Breakers{}
	for _, known := range k.Breakers {
		if known.Cell == cell {
			breakers.Set(known.BreakerCount)
		}
	}
	return breakers
}

func (k known) breakersFor(caller api.Caller) (breakers []api.Breaker) {
	for _, known := range k.Breakers {
		if known.Team == "" || caller.Spans(k.Directory.Teams[known.Team].Organisation, known.Team) {
			breakers = append(breakers, known.Breaker)
		}
	}
	slices.SortFunc(breakers, func(a, b api.Breaker) int {
		return cmp.Or(cmp.Compare(a.Backend, b.Backend), cmp.Compare(a.Team, b.Team))
	})
	return breakers
}
