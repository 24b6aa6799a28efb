package core

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Room goes to the waiting team with the least dominant share for its weight. Sandboxes come whole,
// so on a small cluster that alone is off by up to one each. Each team's lead, the running sum of how
// far it has been above the mean, is added to its share to even that out over time.
//
// A sandbox whose turn it is, but that does not fit, holds the nodes or the quota that it waits for,
// so that smaller ones behind it cannot starve it. If that keeps another team from room that it could
// use, the sandbox becomes the reserved one, and stays first. It holds for holdTime out of every
// holdCycle, since what it waits for may never end.
const (
	holdTime  = 10 * time.Minute
	holdCycle = 4 * holdTime
)

// holdsRoom also says when that next changes.
func (s *Sandbox) holdsRoom(now time.Time) (holds bool, until time.Time) {
	if s.Reserved.IsZero() {
		return true, until
	}
	cycle := now.Add(-max(now.Sub(s.Reserved), 0) % holdCycle)
	if now.Sub(cycle) < holdTime {
		return true, cycle.Add(holdTime)
	}
	return false, cycle.Add(holdCycle)
}

// round is one pass over the queues, in which earlier sandboxes hold what they wait for.
type round struct {
	*step
	nodes []*Node
	// free are the nodes that nobody holds.
	free       []*Node
	heldScopes map[api.Scope]bool
	// holder is the first sandbox to hold something that teams share.
	holder *Sandbox
	total  api.Capacity
}

// place starts the next queued sandbox, or fails one that can no longer ever start.
func (s *step) place() {
	if len(s.queues) == 0 {
		return
	}
	r := &round{step: s, nodes: s.sortedNodes(), heldScopes: map[api.Scope]bool{}}
	r.free = slices.Clone(r.nodes)
	for _, node := range r.nodes {
		if !node.Silent {
			r.total = api.Capacity{Sandboxes: r.total.Sandboxes + node.Capacity.Sandboxes, CPU: r.total.CPU + node.Capacity.CPU, Memory: r.total.Memory + node.Capacity.Memory}
		}
	}
	if reserved := s.Sandboxes[s.Turns.Reserved]; reserved != nil {
		r.offer(reserved)
	}
	for _, team := range r.teamsInTurn() {
		scopes := api.Scopes(s.Directory.Teams[team].Organisation, team, "")
		for _, sandbox := range s.queues[team] {
			if len(s.events) > 0 || len(r.free) == 0 || slices.ContainsFunc(scopes, r.isClosed) {
				break
			}
			r.offer(sandbox)
		}
	}
	if len(s.events) == 0 && r.holder != nil && r.holder.View.ID != s.Turns.Reserved && r.holderIsInTheWay() {
		emit(s, control.FairShareChanged, events.Meta{}, control.FairShare{Lead: s.Turns.Lead, Reserved: r.holder.View.ID})
	}
}

func (r *round) isClosed(scope api.Scope) bool {
	return r.heldScopes[scope] || r.Directory.Exhausted(scope, r.now)
}

func (r *round) offer(sandbox *Sandbox) {
	view := sandbox.View
	if slices.ContainsFunc(view.Scopes(), r.isClosed) || r.Captures[view.From] != nil || r.isHeldBack(sandbox) {
		return
	}
	if err := r.whyNever(sandbox); err != nil {
		view.Reason, view.Error = api.ReasonStartFailed, api.AsError(err)
		r.end(sandbox, view, sandbox.Spawned)
		return
	}
	holds, _ := sandbox.holdsRoom(r.now)
	scope, full := r.fullScope(&view)
	if full && scope.Team != "" {
		r.heldScopes[scope] = true
		return
	}
	possible := r.candidates(r.free, sandbox)
	switch node := r.best(possible, sandbox); {
	case !full && node != nil:
		r.updateLeads(sandbox)
		r.announceHops(sandbox, node)
		r.start(sandbox, node)
	case !holds || len(possible) == 0:
	case full:
		r.heldScopes[scope], r.holder = true, cmp.Or(r.holder, sandbox)
	default:
		r.free = slices.DeleteFunc(r.free, func(node *Node) bool { return slices.Contains(possible, node) })
		r.holder = cmp.Or(r.holder, sandbox)
	}
}

// holderIsInTheWay reports whether another team's next sandbox could start but for the holder.
func (r *round) holderIsInTheWay() bool {
	for team, queue := range r.queues {
		next := queue[0]
		if _, full := r.fullScope(&next.View); team != r.holder.View.Team && !full && r.overBudget(&next.View) == nil &&
			!r.isHeldBack(next) && r.best(r.candidates(r.nodes, next), next) != nil {
			return true
		}
	}
	return false
}

// share is the largest part of any resource that use takes, divided by the team's weight.
func (r *round) share(team string, use tenancy.Use) float64 {
	part := func(used, total int64) float64 { return float64(used) / float64(max(total, 1)) }
	dominant := max(part(int64(use.Sandboxes), int64(r.total.Sandboxes)), part(int64(use.CPU), int64(r.total.CPU)), part(int64(use.Memory), int64(r.total.Memory)))
	return dominant / float64(r.Directory.Teams[team].Weight)
}

func (r *round) teamsInTurn() []string {
	standing := map[string]float64{}
	for team := range r.queues {
		standing[team] = r.share(team, r.used[api.Scope{Team: team}]) + r.Turns.Lead[team]
	}
	return slices.SortedFunc(maps.Keys(standing), func(a, b string) int {
		return cmp.Or(cmp.Compare(standing[a], standing[b]), cmp.Compare(r.Served[a], r.Served[b]), byOrder(r.queues[a][0], r.queues[b][0]))
	})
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
		} else if scope, full := r.fullScope(next); (full && scope.Team != "") || r.overBudget(next) != nil {
			continue
		}
		weight := float64(r.Directory.Teams[team].Weight)
		shares[team] = r.share(team, use)
		weighted, weights, sandboxes = weighted+weight*shares[team], weights+weight, sandboxes+float64(use.Sandboxes)
		largest = max(largest, r.share(team, tenancy.Use{}.Plus(1, next.Resources)))
	}
	turns := control.FairShare{Reserved: r.Turns.Reserved}
	if len(shares) > 1 {
		turns.Lead = map[string]float64{}
		for team, share := range shares {
			// Over one turnover of the sandboxes a lead grows by the excess. The bound keeps sandboxes
			// that never end from running up a debt.
			turns.Lead[team] = min(max(r.Turns.Lead[team]+(share-weighted/weights)/sandboxes, -2*largest), 2*largest)
		}
	}
	if len(turns.Lead)+len(r.Turns.Lead) > 0 {
		emit(r.step, control.FairShareChanged, events.Meta{}, turns)
	}
}
