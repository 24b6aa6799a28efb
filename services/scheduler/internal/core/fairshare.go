package core

import (
	"cmp"
	"maps"
	"slices"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// teamsInTurn sorts the waiting teams, the one with the least dominant share for its weight first. Sandboxes come whole,
// so on a small cluster that alone is off by up to one each. Each team's lead, the running sum of how
// far it has been above the mean, is added to its share to even that out over time.
func (r *round) teamsInTurn() []string {
	standing := map[string]float64{}
	for team := range r.queues {
		standing[team] = r.share(team, r.used[api.Scope{Team: team}]) + r.FairShare.Lead[team]
	}
	return slices.SortedFunc(maps.Keys(standing), func(a, b string) int {
		return cmp.Or(cmp.Compare(standing[a], standing[b]), cmp.Compare(r.LastPlaced[a], r.LastPlaced[b]), byOrder(r.queues[a][0], r.queues[b][0]))
	})
}

// share is the largest part of any resource that use takes, divided by the team's weight.
func (r *round) share(team string, use tenancy.Use) float64 {
	part := func(used, total int64) float64 { return float64(used) / float64(max(total, 1)) }
	dominant := max(part(int64(use.Sandboxes), int64(r.total.Sandboxes)), part(int64(use.CPU), int64(r.total.CPU)), part(int64(use.Memory), int64(r.total.Memory)))
	return dominant / float64(r.Directory.Teams[team].Weight)
}

// updateLeads counts the shares as they will be once chosen has started. Only teams that wait for
// shared room take part, so one that its own quota holds back builds up no claim.
func (r *round) updateLeads(chosen *Sandbox) {
	shares := map[string]float64{}
	var weighted, weights, largest, sandboxes float64
	for _, team := range slices.Sorted(maps.Keys(r.queues)) {
		next, use := &r.queues[team][0].View, r.used[api.Scope{Team: team}]
		if team == chosen.View.Team {
			use = use.Plus(1, chosen.View.Resources)
		} else if scope, full := r.cluster.FullScope(next); (full && scope.Team != "") || r.overBudget(next) != nil {
			continue
		}
		weight := float64(r.Directory.Teams[team].Weight)
		shares[team] = r.share(team, use)
		weighted, weights, sandboxes = weighted+weight*shares[team], weights+weight, sandboxes+float64(use.Sandboxes)
		largest = max(largest, r.share(team, tenancy.Use{}.Plus(1, next.Resources)))
	}
	fairShare := control.FairShare{Reserved: r.FairShare.Reserved}
	if len(shares) > 1 {
		fairShare.Lead = map[string]float64{}
		for team, share := range shares {
			// Over one turnover of the sandboxes a lead grows by the excess. The bound keeps sandboxes
			// that never end from running up a debt.
			fairShare.Lead[team] = min(max(r.FairShare.Lead[team]+(share-weighted/weights)/sandboxes, -2*largest), 2*largest)
		}
	}
	if len(fairShare.Lead)+len(r.FairShare.Lead) > 0 {
		emit(r.step, control.FairShareChanged, events.Meta{}, fairShare)
	}
}
