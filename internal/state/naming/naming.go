// Package naming finds the sandbox that a name or the prefix of an id stands for. The gateway and the
// scheduler share it, so that a route and a request on the bus mean the same one. It has no I/O and no clock.
package naming

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"godel.dev/godel/pkg/api"
)

// maxListed bounds the candidates in an error.
const maxListed = 10

// Asker is who looks a sandbox up.
type Asker struct {
	// Team is whose names it means. It is empty for a token of a whole organisation.
	Team   string
	Member string
}

// Find returns what ref stands for among the sandboxes that the asker may see, or nil. A name comes before a prefix.
//
// A name means the latest sandbox that had it in the asker's team. One of another team counts only if the
// asker spawned it or has no team, so that an administrator's `rm fix` cannot hit a stranger's.
func Find(ref string, asker Asker, visible iter.Seq[*api.Sandbox]) (*api.Sandbox, error) {
	prefix := api.SandboxPrefix + strings.TrimPrefix(ref, api.SandboxPrefix)
	if prefix == api.SandboxPrefix {
		return nil, nil
	}
	namedIn, prefixed := map[string]*api.Sandbox{}, []*api.Sandbox{}
	for sandbox := range visible {
		if sandbox.Name == ref && isLater(sandbox, namedIn[sandbox.Team]) {
			namedIn[sandbox.Team] = sandbox
		}
		if strings.HasPrefix(sandbox.ID, prefix) {
			prefixed = append(prefixed, sandbox)
		}
	}
	if own := namedIn[asker.Team]; own != nil {
		return own, nil
	}
	named := slices.Collect(maps.Values(namedIn))
	meant := slices.DeleteFunc(slices.Clone(named), func(sandbox *api.Sandbox) bool { return asker.Team != "" && sandbox.Member != asker.Member })
	switch {
	case len(meant) == 1:
		return meant[0], nil
	case len(meant) > 1:
		return nil, api.Errorf(api.CodeConflict, "several teams have a sandbox %q, so give its id: %s", ref, list(meant))
	case len(named) > 0:
		return nil, api.Errorf(api.CodeNotFound, "team %s has no sandbox %q; for another team's, give its id: %s", asker.Team, ref, list(named))
	case len(prefixed) > 1:
		return nil, api.Errorf(api.CodeConflict, "%q begins the ids of %d sandboxes, so give more of it: %s", ref, len(prefixed), list(prefixed))
	case len(prefixed) == 1:
		return prefixed[0], nil
	}
	return nil, nil
}

func isLater(sandbox, other *api.Sandbox) bool {
	switch {
	case other == nil:
		return true
	case sandbox.State.Ended() != other.State.Ended():
		return other.State.Ended()
	}
	return cmp.Or(sandbox.CreatedAt.Compare(other.CreatedAt), cmp.Compare(sandbox.ID, other.ID)) > 0
}

func list(candidates []*api.Sandbox) string {
	slices.SortFunc(candidates, func(a, b *api.Sandbox) int { return cmp.Compare(a.ID, b.ID) })
	var items []string
	for _, sandbox := range candidates[:min(len(candidates), maxListed)] {
		details := slices.DeleteFunc([]string{sandbox.Name, string(sandbox.State), "team " + sandbox.Team}, func(detail string) bool { return detail == "" })
		items = append(items, sandbox.ID+" ("+strings.Join(details, ", ")+")")
	}
	if more := len(candidates) - maxListed; more > 0 {
		items = append(items, "and "+strconv.Itoa(more)+" more")
	}
	return strings.Join(items, ", ")
}
