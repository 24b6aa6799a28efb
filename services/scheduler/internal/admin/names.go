package admin

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"godel.dev/godel/internal/base/spelling"
	"godel.dev/godel/pkg/api"
)

// checkNames refuses a backend or a team that is not known. What is stored already passes, so that
// an old slip does not stand in the way of other changes.
func (h Handler) checkNames(config api.Config) error {
	backends := h.knownBackends(config)
	const ownBackend = "; for one of your own, start its driver first, or list it under the apply file's backends"
	for index, team := range config.Teams {
		old := h.Directory.Teams[team.Name]
		for _, backend := range team.Backends {
			if !slices.Contains(backends, backend) && !slices.Contains(old.Backends, backend) {
				return unknownName(fmt.Sprintf("teams[%d].backends", index), "backend", backend, backends, ownBackend)
			}
		}
		if backend := team.DefaultBackend; backend != "" && backend != old.DefaultBackend && !slices.Contains(backends, backend) && !slices.Contains(team.Backends, backend) {
			return unknownName(fmt.Sprintf("teams[%d].default_backend", index), "backend", backend, backends, ownBackend)
		}
	}
	for index, price := range config.Prices {
		if !slices.Contains(backends, price.Backend) {
			return unknownName(fmt.Sprintf("prices[%d].backend", index), "backend", price.Backend, backends, ownBackend)
		}
	}
	return h.checkModelTeams(config)
}

func (h Handler) checkModelTeams(config api.Config) error {
	teams := slices.Sorted(maps.Keys(h.Directory.Teams))
	for _, team := range config.Teams {
		teams = append(teams, team.Name)
	}
	for index, model := range config.Models {
		for _, team := range model.Teams {
			if !slices.Contains(teams, team) && !slices.Contains(h.Directory.Models[model.Name].Teams, team) {
				return unknownName(fmt.Sprintf("models[%d].teams", index), "team", team, teams, "")
			}
		}
	}
	return nil
}

// knownBackends are Godel's own, those that a node runs or that have a price, and those that config declares.
func (h Handler) knownBackends(config api.Config) []string {
	known := slices.AppendSeq(slices.Concat(api.DefaultChain, config.Backends), maps.Keys(h.Directory.Prices))
	for _, node := range h.Cluster.Nodes {
		known = append(known, node.Backend)
	}
	slices.Sort(known)
	return slices.Compact(known)
}

func unknownName(field, kind, name string, known []string, advice string) error {
	if near := spelling.Nearest(name, known); near != "" {
		return api.Invalidf(field, "there is no %s %q; did you mean %q?", kind, name, near)
	}
	return api.Invalidf(field, "there is no %s %q; the %ss are %.300s%s", kind, name, kind, strings.Join(known, ", "), advice)
}
