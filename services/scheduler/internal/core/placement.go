package core

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// isolationFor is the weakest level that the node offers at or above the floor, or "".
func (n *Node) isolationFor(floor api.Isolation) api.Isolation {
	for _, level := range []api.Isolation{api.IsolationNone, api.IsolationProcess, api.IsolationVM} {
		if _, offered := n.Capabilities.Isolations[level]; offered && level.AtLeast(floor) {
			return level
		}
	}
	return ""
}

// refusal is why the node could not run the sandbox even if it were empty.
func (s *State) refusal(n *Node, sandbox *Sandbox) *api.Error {
	spawn, provision := sandbox.Request, &sandbox.Provision
	isolation, from := n.isolationFor(spawn.Isolation), s.Catalog.Snapshots[spawn.From]
	confined := isolation != api.IsolationNone
	for _, volume := range s.volumesOf(sandbox) {
		if volume.Node != "" && volume.Node != n.Name {
			return api.FieldErrorf(api.CodeUnsupported, "volume", "%s lies on node %s, which cannot run this sandbox", volume.Name, volume.Node)
		}
	}
	switch hostPaths := len(spawn.Mount)+len(spawn.Tool) > 0; {
	case isolation == "":
		cause := cmp.Or(n.Capabilities.Missing[spawn.Isolation], "that backend does not offer it")
		return api.FieldErrorf(api.CodeUnsupported, "isolation", "%s is not available from the %s backend: %s", spawn.Isolation, n.Backend, cause)
	case hostPaths && !n.Capabilities.Mounts:
		return api.FieldErrorf(api.CodeUnsupported, "mount", "the %s backend cannot show host paths", n.Backend)
	case (provision.Snapshot != "" || provision.Recipe != nil) && !n.Capabilities.Snapshots:
		return api.Errorf(api.CodeUnsupported, "the %s backend has no snapshots and no templates", n.Backend)
	case from.HoldsMemory() && from.Backend != n.Backend && !spawn.FilesOnly && !provision.OrFiles:
		return api.MemoryCannotRun(from.ID, "it needs the "+from.Backend+" backend")
	case provision.Image && (!n.Capabilities.Images || !confined):
		return api.FieldErrorf(api.CodeUnsupported, "template", "the %s backend cannot run an image at isolation %s", n.Backend, isolation)
	case spawn.From == "" && provision.Snapshot != "" && !confined:
		return api.FieldErrorf(api.CodeUnsupported, "template", "at isolation none a sandbox has the host's own files, and so no template")
	case len(provision.Volumes) > 0 && (!n.Capabilities.Volumes || !confined):
		return api.FieldErrorf(api.CodeUnsupported, "volume", "the %s backend has no volumes at isolation %s", n.Backend, isolation)
	case !confined && unconfinedRefusal(spawn) != nil:
		return unconfinedRefusal(spawn)
	case spawn.CPU > n.Capacity.CPU:
		return api.Invalidf("cpu", "%s is more than node %s admits in all, %s", spawn.CPU, n.Name, n.Capacity.CPU)
	case spawn.Memory > n.Capacity.Memory:
		return api.Invalidf("memory", "%s is more than node %s admits in all, %s", spawn.Memory, n.Name, n.Capacity.Memory)
	}
	return nil
}

func (n *Node) hasRoom(spawn *api.Spawn) bool {
	return !n.Silent && n.Pressure == "" && n.used.Sandboxes < n.Capacity.Sandboxes &&
		n.used.CPU+spawn.CPU <= n.Capacity.CPU && n.used.Memory+spawn.Memory <= n.Capacity.Memory
}

func (s *State) sortedNodes() []*Node {
	return slices.SortedFunc(maps.Values(s.Nodes), func(a, b *Node) int { return cmp.Compare(a.Name, b.Name) })
}

// able returns, in the order of its chain, the nodes that could run a sandbox if all were well with them.
func (s *State) able(nodes []*Node, sandbox *Sandbox) []*Node {
	team := s.Directory.Teams[sandbox.View.Team]
	return inOrder(slices.DeleteFunc(slices.Clone(nodes), func(node *Node) bool {
		return !s.serves(node, sandbox, &team) || s.refusal(node, sandbox) != nil
	}), sandbox, &team)
}

// candidates are those of them that are neither draining nor behind an open breaker.
func (s *step) candidates(nodes []*Node, sandbox *Sandbox) []*Node {
	return slices.DeleteFunc(s.able(nodes, sandbox), func(node *Node) bool {
		return s.Directory.IsDraining(node.Name) || !s.admits(node.Backend, sandbox.View.Team)
	})
}

// firstChoice is a node at the head of the chain of a sandbox that is not admitted yet, or nil.
func (s *State) firstChoice(sandbox *Sandbox) *Node {
	team := s.Directory.Teams[sandbox.View.Team]
	nodes := inOrder(slices.DeleteFunc(s.sortedNodes(), func(node *Node) bool {
		return !s.serves(node, sandbox, &team) || node.isolationFor(sandbox.Request.Isolation) == ""
	}), sandbox, &team)
	if len(nodes) == 0 {
		return nil
	}
	return nodes[max(slices.IndexFunc(nodes, func(node *Node) bool { return !node.Silent }), 0)]
}

// fillDefaults settles the limits that a request leaves open.
func (s *State) fillDefaults(sandbox *Sandbox) {
	spawn := sandbox.Request
	// Memory can go on only where it came from.
	if from := s.Catalog.Snapshots[spawn.From]; from.HoldsMemory() && !spawn.FilesOnly {
		spawn.Backend = cmp.Or(spawn.Backend, from.Backend)
	}
	spawn.Resources = spawn.Or(s.Directory.Teams[sandbox.View.Team].Defaults)
	if first := s.firstChoice(sandbox); first != nil {
		spawn.Resources = spawn.Or(first.Capabilities.Defaults)
	}
	spawn.Resources = spawn.Or(api.DefaultResources)
}

// whyNever is why the sandbox could not start even if nothing else ran. Before the first node has
// joined nothing is known of nodes, and a request may wait for one.
func (s *State) whyNever(sandbox *Sandbox) error {
	spawn, team := sandbox.Request, s.Directory.Teams[sandbox.View.Team]
	for _, scope := range sandbox.View.Scopes() {
		if field, limit := (tenancy.Use{}).Plus(1, spawn.Resources).Over(s.Directory.Caps(scope)); field != "" {
			return api.FieldErrorf(api.CodeOverQuota, field, "one such sandbox is more than the whole quota of %s, %s; ask for less", scope, limit)
		}
	}
	if spawn.Backend != "" && !team.MayUse(spawn.Backend) {
		return api.FieldErrorf(api.CodeForbidden, "backend", "the team may use only %s", strings.Join(team.Backends, ", "))
	}
	var backends []string
	var refusal error
	for _, node := range s.sortedNodes() {
		backends = append(backends, node.Backend)
		if !s.serves(node, sandbox, &team) {
			continue
		}
		fault := s.refusal(node, sandbox)
		if fault == nil {
			return nil
		}
		// What a VM lacks is best said by a node that has them.
		if refusal == nil || (spawn.Isolation == api.IsolationVM && node.Capabilities.Monitor != "") {
			refusal = fault
		}
	}
	if refusal == nil && len(backends) > 0 {
		slices.Sort(backends)
		return api.FieldErrorf(api.CodeUnsupported, "backend", "no node runs %q; the backends here are %s",
			cmp.Or(spawn.Backend, team.DefaultBackend, strings.Join(team.Backends, " or ")), strings.Join(slices.Compact(backends), ", "))
	}
	return refusal
}

// fullScope is the narrowest scope whose quota has no room for the sandbox.
func (s *State) fullScope(view *api.Sandbox) (scope api.Scope, found bool) {
	for _, scope := range slices.Backward(view.Scopes()) {
		if field, _ := s.used[scope].Plus(1, view.Resources).Over(s.Directory.Caps(scope)); field != "" {
			return scope, true
		}
	}
	return scope, false
}

// whyQueued is what a new sandbox waits for, or "" if it can start at once.
func (s *step) whyQueued(sandbox *Sandbox) api.Reason {
	nodes := s.candidates(s.sortedNodes(), sandbox)
	switch _, full := s.fullScope(&sandbox.View); {
	case full:
		return api.ReasonNoQuota
	case len(nodes) == 0 && slices.ContainsFunc(s.able(s.sortedNodes(), sandbox), func(node *Node) bool { return !s.admits(node.Backend, sandbox.View.Team) }):
		return api.ReasonBreakerOpen
	case !slices.ContainsFunc(nodes, func(node *Node) bool { return !node.Silent }):
		return api.ReasonNoNode
	case len(s.queues[sandbox.View.Team]) > 0 || s.best(nodes, sandbox) == nil:
		return api.ReasonNoCapacity
	}
	return ""
}

// best is the emptiest node with room on the first backend that has one, or nil. A backend that has
// refused the sandbox comes last, and so does that node among its peers.
func (s *State) best(nodes []*Node, sandbox *Sandbox) (best *Node) {
	team, lowest := s.Directory.Teams[sandbox.View.Team], 0
	for _, node := range nodes {
		rank := 2 * node.rank(sandbox, &team)
		if slices.Contains(sandbox.Attempts.Refused, node.Backend) {
			rank += refusedRank
		}
		if previous := sandbox.View.Previous; previous != nil && previous.Node == node.Name && previous.Reason == api.ReasonStartFailed {
			rank++
		}
		if node.hasRoom(sandbox.Request) && (best == nil || rank < lowest || (rank == lowest && node.emptierThan(best))) {
			best, lowest = node, rank
		}
	}
	return best
}

func (n *Node) emptierThan(other *Node) bool {
	return n.used.Sandboxes*other.Capacity.Sandboxes < other.used.Sandboxes*n.Capacity.Sandboxes
}

func placedOn(sandbox *Sandbox, node *Node) api.Sandbox {
	view := sandbox.View
	view.State, view.Reason, view.Node, view.Backend = api.Starting, "", node.Name, node.Backend
	view.Isolation = node.isolationFor(sandbox.Request.Isolation)
	view.Limits, view.Monitor = node.Capabilities.Isolations[view.Isolation], node.Capabilities.Monitor
	return view
}

func (s *step) start(sandbox *Sandbox, node *Node) {
	view := placedOn(sandbox, node)
	emit(s, events.SandboxStarting, about(view, sandbox.Spawned), view)
	s.beginTrial(view)
	for _, volume := range s.volumesOf(sandbox) {
		if volume.Node == "" {
			volume.Node = node.Name
			emit(s, events.VolumeConfigured, events.Meta{Subject: volume.ID, Team: volume.Team}, volume)
		}
	}
	s.commandStart(sandbox, view)
}
