package admin

import (
	"fmt"
	"slices"

	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/services/scheduler/internal/decision"
)

// checkHostGrants keeps an admin without the host grant from giving a team more of the host than it has:
// folders, buckets, nested jails, or network rules beyond the public ones.
func (h Handler) checkHostGrants(admin api.Caller, config api.Config) error {
	if admin.Host {
		return nil
	}
	for index, team := range config.Teams {
		old := h.Directory.Teams[team.Name]
		refuse := func(field, what string) error {
			return api.FieldErrorf(api.CodeForbidden, fmt.Sprintf("teams[%d].%s", index, field), "giving a team %.200s needs the host grant", what)
		}
		for _, root := range team.RepoRoots {
			if (&api.RepoAccess{Roots: old.RepoRoots}).Check(root) != nil {
				return refuse("repo_roots", root)
			}
		}
		for _, bucket := range team.Buckets {
			if !slices.Contains(old.Buckets, bucket) {
				return refuse("buckets", bucket)
			}
		}
		if team.Nested && !old.Nested {
			return refuse("nested", "nested jails")
		}
		if !isPublicOrHad(team.Allow, old.Allow, old) {
			return refuse("allow", "rules beyond the internet")
		}
		if !isPublicOrHad(team.MaxAllow, old.MaxAllow, old) {
			return refuse("max_allow", "rules beyond the internet")
		}
	}
	return nil
}

func isPublicOrHad(rules, before []string, team api.Team) bool {
	wanted, _ := netrule.Parse("", rules)
	had, _ := netrule.Parse("", decision.PublicRules)
	for _, list := range [][]string{team.Allow, team.MaxAllow} {
		more, _ := netrule.Parse("", list)
		had = append(had, more...)
	}
	return slices.Equal(rules, before) || wanted.Within("", had) == nil
}
