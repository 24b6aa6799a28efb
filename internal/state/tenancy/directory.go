// Package tenancy folds the log's configuration facts into a Directory: organisations, teams,
// members, tokens, prices, models, and which budgets are spent. Each service that needs one keeps its own.
// It has no I/O and no clock.
package tenancy

import (
	"cmp"
	"slices"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Directory is the configuration as of one place in the log. Its JSON is part of checkpoints.
type Directory struct {
	Organisations map[string]api.Organisation `json:"organisations"`
	// Teams have no Members here: those are in MemberCaps, by their scope's name.
	Teams      map[string]api.Team `json:"teams"`
	MemberCaps map[string]api.Caps `json:"member_caps"`
	// CapLayers has, by the same names, the members whose caps are not all the operator's.
	CapLayers map[string]control.CapLayers `json:"cap_layers,omitempty"`
	// Tokens are by id.
	Tokens map[string]control.TokenRecord `json:"tokens"`
	// Prices are each backend's, in the order in which they take effect.
	Prices map[string][]api.Price `json:"prices"`
	Models map[string]api.Model   `json:"models,omitempty"`
	// Notices has the last notice about each scope's budget, by the scope's name.
	Notices map[string]api.BudgetNotice `json:"notices"`
	RolloutsAndDrains
}

// New returns the directory of an empty log.
func New() *Directory {
	return &Directory{
		Organisations: map[string]api.Organisation{api.DefaultOrganisation: {Name: api.DefaultOrganisation}},
		Teams:         map[string]api.Team{api.DefaultTeam: WithDefaults(api.Team{Name: api.DefaultTeam})},
		MemberCaps:    map[string]api.Caps{}, Tokens: map[string]control.TokenRecord{}, Notices: map[string]api.BudgetNotice{},
		// E2B's published rates: $0.000014 a vCPU-second and $0.0000045 a GiB-second.
		Prices: map[string][]api.Price{"e2b": {{Backend: "e2b", CPUHour: 14_000 * 3600, GiBHour: 4_500 * 3600}}},
	}
}

// WithDefaults fills in what a team's settings leave open.
func WithDefaults(team api.Team) api.Team {
	floor := api.IsolationProcess
	if team.Name == api.DefaultTeam {
		floor = api.IsolationNone
	}
	team.Organisation, team.Isolation = cmp.Or(team.Organisation, api.DefaultOrganisation), cmp.Or(team.Isolation, floor)
	team.Weight, team.MaxRate = cmp.Or(team.Weight, 1), cmp.Or(team.MaxRate, api.DefaultMaxRate)
	return team
}

// Apply folds one event of the log. It ignores those that are not about configuration.
func (d *Directory) Apply(event events.Event) error {
	switch event.Type {
	case events.OrganisationConfigured.Name:
		return events.OrganisationConfigured.With(event, func(organisation api.Organisation) { d.Organisations[organisation.Name] = organisation })
	case events.TeamConfigured.Name:
		return events.TeamConfigured.With(event, func(team api.Team) { d.Teams[team.Name] = team })
	case events.MemberConfigured.Name:
		return events.MemberConfigured.With(event, func(member api.Member) {
			name := api.Scope{Team: event.Team, Member: member.Name}.String()
			d.MemberCaps[name] = member.Caps
			delete(d.CapLayers, name)
		})
	case control.CapsLayered.Name:
		return control.CapsLayered.With(event, d.setLayers)
	case events.UsageVoided.Name:
		return events.UsageVoided.With(event, func(voided api.Voided) { d.withdrawNotices(voided, event.Time) })
	case events.PriceSet.Name:
		return events.PriceSet.With(event, d.setPrice)
	case events.ModelConfigured.Name:
		return events.ModelConfigured.With(event, d.setModel)
	case events.ModelRemoved.Name:
		return events.ModelRemoved.With(event, func(model api.Named) { delete(d.Models, model.Name) })
	case control.TokenStored.Name:
		return control.TokenStored.With(event, func(token control.TokenRecord) { d.storeToken(token, event.Time) })
	case events.BudgetAlerted.Name:
		return events.BudgetAlerted.With(event, d.setNotice)
	case events.BudgetExhausted.Name:
		return events.BudgetExhausted.With(event, d.setNotice)
	}
	return d.RolloutsAndDrains.Apply(event)
}

func (d *Directory) setNotice(notice api.BudgetNotice) { d.Notices[notice.String()] = notice }

// withdrawNotices lets the budgets that a void has lowered the spend of recover at once. Billing finds
// again those that are still spent.
func (d *Directory) withdrawNotices(voided api.Voided, now time.Time) {
	if voided.To < now.UTC().Format(api.MonthLayout) {
		return
	}
	for _, scope := range ChargedScopes(api.Scope{Organisation: voided.Organisation, Team: voided.Team, Member: voided.Member}, voided.Reporter) {
		if last, had := d.Notices[scope.String()]; had || d.Caps(scope).Budget != 0 {
			d.setNotice(api.BudgetNotice{Scope: scope, Corrections: last.Corrections + 1})
		}
	}
}

func (d *Directory) setPrice(price api.Price) {
	prices := slices.DeleteFunc(slices.Clone(d.Prices[price.Backend]), func(other api.Price) bool { return other.Effective.Equal(price.Effective) })
	prices = append(prices, price)
	slices.SortStableFunc(prices, func(a, b api.Price) int { return a.Effective.Compare(b.Effective) })
	d.Prices[price.Backend] = prices
}

// PriceAt is a backend's price at that time, and when the next one takes over, or zero.
func (d *Directory) PriceAt(backend string, at time.Time) (price api.Price, until time.Time) {
	for _, next := range d.Prices[backend] {
		if next.Effective.After(at) {
			return price, next.Effective
		}
		price = next
	}
	return price, time.Time{}
}

// Caps are a scope's own.
func (d *Directory) Caps(scope api.Scope) api.Caps {
	switch {
	case scope.Member != "":
		return d.MemberCaps[scope.String()]
	case scope.Team != "":
		return d.Teams[scope.Team].Caps
	}
	return d.Organisations[scope.Organisation].Caps
}

// Exhausted reports whether the scope has been found to have spent its budget. Raising the budget
// above what was spent, or a new month, ends that at once.
func (d *Directory) Exhausted(scope api.Scope, now time.Time) bool {
	if len(d.Notices) == 0 {
		return false
	}
	notice, budget := d.Notices[scope.String()], d.Caps(scope).Budget
	return notice.Exhausted && budget != 0 && budget <= notice.Spent && notice.Month == now.UTC().Format(api.MonthLayout)
}

// CheckBudgets refuses new spending if one of the scopes has spent its budget.
func (d *Directory) CheckBudgets(scopes []api.Scope, now time.Time) error {
	for _, scope := range scopes {
		if d.Exhausted(scope, now) {
			return api.Errorf(api.CodeOverBudget, "%s has spent its budget of $%s for this month; an administrator can raise it", scope, d.Caps(scope).Budget)
		}
	}
	return nil
}

// IsNewNotice reports whether a notice is about the scope's present budget, and says more than the last
// one did. It is what makes an alert come once.
func (d *Directory) IsNewNotice(notice api.BudgetNotice) bool {
	last := d.Notices[notice.String()]
	switch {
	case notice.Budget != d.Caps(notice.Scope).Budget || notice.Month < last.Month || notice.Corrections != last.Corrections:
		return false
	case notice.Month > last.Month || notice.Budget != last.Budget:
		return true
	}
	return notice.Exhausted && !last.Exhausted
}
