package placement

import (
	"cmp"
	"slices"
	"strings"

	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
)

// CheckFeasible says why the sandbox could not start even if nothing else ran. Until the first node
// has joined, it checks only the team's own limits.
func (c *Cluster) CheckFeasible(w *Workload) error {
	spawn, team := w.Request, c.Directory.Teams[w.View.Team]
	for _, scope := range w.View.Scopes() {
		if field, limit := (tenancy.Use{}).Plus(1, spawn.Resources).Over(c.Directory.Caps(scope)); field != "" {
			return api.FieldErrorf(api.CodeOverQuota, field, "one such sandbox is more than the whole quota of %s, %s; ask for less", scope, limit)
		}
	}
	if spawn.Backend != "" && !team.MayUse(spawn.Backend) {
		return api.FieldErrorf(api.CodeForbidden, "backend", "the team may use only %s", strings.Join(team.Backends, ", "))
	}
	var backends []string
	var refusal error
	for _, node := range c.Nodes {
		backends = append(backends, node.Backend)
		if !c.inChain(node, w, &team) {
			continue
		}
		fault := c.checkNode(node, w)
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

// checkNode says why the node could not run the sandbox even if it were empty.
func (c *Cluster) checkNode(n *NodeInfo, w *Workload) *api.Error {
	spawn, provision := w.Request, &w.Provision
	isolation, from := n.IsolationFor(spawn.Isolation), c.Catalog.Snapshots[spawn.From]
	confined := isolation != api.IsolationNone
	for _, volume := range c.Volumes(w) {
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
	case !confined && CheckUnconfined(spawn) != nil:
		return CheckUnconfined(spawn)
	case confined && spawn.Nested && c.checkNesting(n, w) != nil:
		return c.checkNesting(n, w)
	case spawn.CPU > n.Capacity.CPU:
		return api.Invalidf("cpu", "%s is more than node %s admits in all, %s", spawn.CPU, n.Name, n.Capacity.CPU)
	case spawn.Memory > n.Capacity.Memory:
		return api.Invalidf("memory", "%s is more than node %s admits in all, %s", spawn.Memory, n.Name, n.Capacity.Memory)
	}
	return n.checkSize(spawn.Resources)
}

func (c *Cluster) checkNesting(n *NodeInfo, w *Workload) *api.Error {
	switch nesting := n.Capabilities.Nesting; {
	case nesting == "":
		return api.FieldErrorf(api.CodeUnsupported, "nested", "the %s backend has no nested sandboxes", n.Backend)
	case nesting == api.NestingOnRequest && !w.Provision.Host && !c.Directory.Teams[w.View.Team].Nested:
		return api.FieldErrorf(api.CodeForbidden, "nested", "a nested jail reaches more of the host's kernel, so it needs a grant; "+
			"have an admin run `godel team set %s --nested`, or ask for a VM", w.View.Team)
	}
	return nil
}

// checkSize refuses limits above what the node's host has. Godel's own defaults pass, since a sandbox gets
// them if it is admitted before the node has joined.
func (n *NodeInfo) checkSize(size api.Resources) *api.Error {
	largest, usual := n.Capabilities.Largest, api.DefaultResources
	return cmp.Or(
		checkLimit(n.Name, "cpu", size.CPU, usual.CPU, largest.CPU), checkLimit(n.Name, "memory", size.Memory, usual.Memory, largest.Memory),
		checkLimit(n.Name, "disk", size.Disk, usual.Disk, largest.Disk), checkLimit(n.Name, "pids", size.Pids, usual.Pids, largest.Pids),
	)
}

func checkLimit[T ~int | ~int64](node, field string, wanted, usual, largest T) *api.Error {
	if largest > 0 && wanted > largest && wanted != usual {
		return api.Invalidf(field, "%v is more than the host of node %s has for one sandbox, %v; ask for less", wanted, node, largest)
	}
	return nil
}

// CheckUnconfined refuses what a sandbox at isolation none cannot have, since nothing would enforce it.
func CheckUnconfined(spawn *api.Spawn) *api.Error {
	switch {
	case len(spawn.Allow)+len(spawn.Header) > 0:
		return api.FieldErrorf(api.CodeUnsupported, "allow", "at isolation none a sandbox has the host's whole network, so rules would mean nothing")
	case spawn.RepoSecret != "":
		return api.FieldErrorf(api.CodeUnsupported, "repo_secret", "at isolation none a secret cannot be hidden from the sandbox")
	}
	for _, entry := range spawn.Secret {
		if name, delivery := api.SplitSecret(entry); delivery != api.AsVariable {
			return api.FieldErrorf(api.CodeUnsupported, "secret", "at isolation none a secret cannot be hidden from the sandbox; %s:env hands it over", name)
		}
	}
	return nil
}

// IsBelowFloor reports whether a backend confines sandboxes, but on no node as strongly as a floor asks.
func (c *Cluster) IsBelowFloor(backend string, floor api.Isolation) (below bool) {
	for _, node := range c.Nodes {
		if node.Backend == backend && node.IsolationFor(floor) != "" {
			return false
		}
		below = below || (node.Backend == backend && node.IsolationFor(api.IsolationProcess) != "")
	}
	return below
}

// TooWeak returns the nodes in the sandbox's chain that do not offer its isolation.
func (c *Cluster) TooWeak(w *Workload) []*NodeInfo {
	team := c.Directory.Teams[w.View.Team]
	return filter(c.Nodes, func(node *NodeInfo) bool {
		return c.inChain(node, w, &team) && node.IsolationFor(w.Request.Isolation) == ""
	})
}
