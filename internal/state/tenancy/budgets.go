package tenancy

import (
	"fmt"
	"slices"
	"time"

	"godel.dev/godel/pkg/api"
)

// ChargedScopes lists the levels that a charge counts towards, in the order in which each bounds what
// the next ones count: the reporter's own, narrowest first, and then the owner's.
func ChargedScopes(owner api.Scope, reporter string) []api.Scope {
	scopes := api.Scopes(owner.Organisation, owner.Team, owner.Member)
	for _, scope := range api.Scopes(owner.Organisation, owner.Team, reporter) {
		if !slices.Contains(scopes, scope) {
			scopes = append(scopes, scope)
		}
	}
	slices.Reverse(scopes)
	return scopes
}

// HasBudget reports whether any of the scopes has one.
func (d *Directory) HasBudget(scopes []api.Scope) bool {
	return slices.ContainsFunc(scopes, func(scope api.Scope) bool { return d.Caps(scope).Budget != 0 })
}

// IsPriced reports whether a backend costs anything, now or from a later date.
func (d *Directory) IsPriced(backend string, now time.Time) bool {
	current, _ := d.PriceAt(backend, now)
	return slices.ContainsFunc(d.Prices[backend], func(price api.Price) bool {
		return !price.Effective.Before(current.Effective) && price.CPUHour+price.GiBHour+price.GiBMonth > 0
	})
}

// BudgetWarning says that the scope has a budget, but may use none of those backends that have a price.
// Otherwise it is "".
func (d *Directory) BudgetWarning(scope api.Scope, backends []string, now time.Time) string {
	budget, example := d.Caps(scope).Budget, "BACKEND"
	if budget == 0 {
		return ""
	}
	for _, backend := range backends {
		if d.mayUse(scope, backend) {
			if d.IsPriced(backend, now) {
				return ""
			}
			example = backend
		}
	}
	return fmt.Sprintf("no sandbox counts towards the budget of $%s of %s, since none of its backends has a price; `godel price set %s --cpu-hour USD` sets one", budget, scope, example)
}

// mayUse takes an organisation without teams to use any backend.
func (d *Directory) mayUse(scope api.Scope, backend string) bool {
	if team, isTeam := d.Teams[scope.Team]; isTeam {
		return team.MayUse(backend)
	}
	hasTeams := false
	for _, team := range d.Teams {
		if team.Organisation == scope.Organisation {
			if hasTeams = true; team.MayUse(backend) {
				return true
			}
		}
	}
	return !hasTeams
}
