package core

import (
	"cmp"
	"slices"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/placement"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// A sandbox whose turn it is, but that does not fit, holds the nodes or the quota that it waits for,
// so that smaller ones behind it cannot starve it. If that keeps another team from room that it could
// use, the sandbox becomes the reserved one, and stays first. It holds for holdTime out of every
// holdCycle, since what it waits for may never end.
const (
	holdTime  = 10 * time.Minute
	holdCycle = 4 * holdTime
)

// round is one pass over the queues, in which earlier sandboxes hold what they wait for.
type round struct {
	*step
	// free are the nodes that nobody holds.
	free       []*placement.NodeInfo
	heldScopes map[api.Scope]bool
	// atReserve are the nodes on which an earlier sandbox waits, since only the reserve is left.
	atReserve map[string]bool
	// holder is the first sandbox to hold something that teams share.
	holder *Sandbox
	total  api.Capacity
}

// placeNext starts the next queued sandbox, or fails one that can no longer ever start.
func (s *step) placeNext() bool {
	if len(s.queues) == 0 {
		return false
	}
	r := &round{step: s, heldScopes: map[api.Scope]bool{}, atReserve: map[string]bool{}}
	r.free = slices.Clone(r.cluster.Nodes)
	for _, node := range r.cluster.Nodes {
		if !node.Silent {
			r.total = api.Capacity{Sandboxes: r.total.Sandboxes + node.Capacity.Sandboxes, CPU: r.total.CPU + node.Capacity.CPU, Memory: r.total.Memory + node.Capacity.Memory}
		}
	}
	if reserved := s.Sandboxes[s.FairShare.Reserved]; reserved != nil {
		r.offer(reserved)
	}
	for _, team := range r.teamsInTurn() {
		scopes := api.Scopes(s.Directory.Teams[team].Organisation, team, "")
		for _, sandbox := range s.queues[team] {
			if !s.out.IsEmpty() || len(r.free) == 0 || slices.ContainsFunc(scopes, r.isClosed) {
				break
			}
			r.offer(sandbox)
		}
	}
	if s.out.IsEmpty() && r.holder != nil && r.holder.View.ID != s.FairShare.Reserved && r.holderBlocksOthers() {
		emit(s, control.FairShareChanged, events.Meta{}, control.FairShare{Lead: s.FairShare.Lead, Reserved: r.holder.View.ID})
	}
	return !s.out.IsEmpty()
}

// offer starts a sandbox if it fits, or else lets it hold what it waits for.
func (r *round) offer(sandbox *Sandbox) {
	view := sandbox.View
	if slices.ContainsFunc(view.Scopes(), r.isClosed) || r.cluster.AwaitsSnapshot(&sandbox.Workload) || r.cluster.IsBackingOff(&sandbox.Workload) ||
		r.cluster.AwaitsStorage(&sandbox.Workload) {
		return
	}
	if err := r.cluster.CheckFeasible(&sandbox.Workload); err != nil {
		view.Reason, view.Error = api.ReasonStartFailed, api.AsError(err)
		r.end(sandbox, view, sandbox.SpawnCause)
		return
	}
	holds, _ := sandbox.holdsRoom(r.now)
	scope, full := r.cluster.FullScope(&view)
	if full && scope.Team != "" {
		r.heldScopes[scope] = true
		return
	}
	possible := r.withinShare(r.cluster.Candidates(r.free, &sandbox.Workload), sandbox)
	switch node := r.cluster.Best(possible, &sandbox.Workload); {
	case !full && node != nil:
		r.updateLeads(sandbox)
		r.announceFallbacks(sandbox, node)
		r.start(sandbox, node)
	case !holds || len(possible) == 0:
	case full:
		r.heldScopes[scope], r.holder = true, cmp.Or(r.holder, sandbox)
	default:
		r.free = slices.DeleteFunc(r.free, func(node *placement.NodeInfo) bool { return slices.Contains(possible, node) })
		r.holder = cmp.Or(r.holder, sandbox)
	}
}

// withinShare drops the nodes on which the sandbox's team has all that it may. It holds those against
// the teams that come after it, so that the turns stay fair, but never against one that has nothing there.
func (r *round) withinShare(nodes []*placement.NodeInfo, sandbox *Sandbox) []*placement.NodeInfo {
	team := sandbox.View.Team
	isHeld := func(node *placement.NodeInfo) bool { return r.atReserve[node.Name] && node.Holds(team) }
	for _, node := range nodes {
		if r.cluster.IsOverShare(node, &sandbox.Workload) {
			r.atReserve[node.Name] = true
		}
	}
	if !slices.ContainsFunc(r.free, func(node *placement.NodeInfo) bool { return !isHeld(node) }) {
		r.heldScopes[api.Scope{Team: team}] = true
	}
	return slices.DeleteFunc(nodes, isHeld)
}

// start places a sandbox on a node, and commands the node to start it.
func (s *step) start(sandbox *Sandbox, node *placement.NodeInfo) {
	view := placedOn(sandbox, node)
	emit(s, events.SandboxStarting, about(view, sandbox.SpawnCause), view)
	s.beginTrial(view)
	for _, volume := range s.cluster.Volumes(&sandbox.Workload) {
		if volume.Backend == "" {
			volume.Node, volume.Backend = node.Name, node.Backend
			emit(s, events.VolumeConfigured, events.Meta{Subject: volume.ID, Team: volume.Team}, volume)
		}
	}
	s.commandStart(sandbox, view)
}

func placedOn(sandbox *Sandbox, node *placement.NodeInfo) api.Sandbox {
	view := sandbox.View
	view.State, view.Reason, view.Node, view.Backend = api.Starting, "", node.Name, node.Backend
	view.Isolation = node.IsolationFor(sandbox.Request.Isolation)
	view.Limits, view.Monitor = node.Capabilities.Isolations[view.Isolation], node.Capabilities.Monitor
	return view
}

func (r *round) isClosed(scope api.Scope) bool {
	return r.heldScopes[scope] || r.Directory.Exhausted(scope, r.now)
}

// holdsRoom also says when that next changes.
func (s *Sandbox) holdsRoom(now time.Time) (holds bool, until time.Time) {
	if s.ReservedAt.IsZero() {
		return true, until
	}
	cycle := now.Add(-max(now.Sub(s.ReservedAt), 0) % holdCycle)
	if now.Sub(cycle) < holdTime {
		return true, cycle.Add(holdTime)
	}
	return false, cycle.Add(holdCycle)
}

// holderBlocksOthers reports whether another team's next sandbox could start but for the holder.
func (r *round) holderBlocksOthers() bool {
	for team, queue := range r.queues {
		next := queue[0]
		if _, full := r.cluster.FullScope(&next.View); team != r.holder.View.Team && !full && r.overBudget(&next.View) == nil &&
			!r.cluster.IsBackingOff(&next.Workload) && !r.cluster.AwaitsStorage(&next.Workload) && r.cluster.Choose(&next.Workload) != nil {
			return true
		}
	}
	return false
}
