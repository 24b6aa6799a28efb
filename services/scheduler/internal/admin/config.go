package admin

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/decision"
)

func (h Handler) apply(request decision.Request) error {
	var config api.Config
	if err := request.Decode(&config); err != nil {
		return err
	}
	return h.configure(request, config)
}

func (h Handler) patchTeam(request decision.Request) error {
	var team api.Team
	if err := api.DecodeRequest(request.Event.Data, &team); err != nil {
		return err
	}
	team = h.Directory.Teams[team.Name]
	if err := request.Decode(&team); err != nil {
		return err
	}
	return h.configure(request, api.Config{Teams: []api.Team{team}})
}

func (h Handler) patchOrganisation(request decision.Request) error {
	var organisation api.Organisation
	if err := api.DecodeRequest(request.Event.Data, &organisation); err != nil {
		return err
	}
	organisation = h.Directory.Organisations[organisation.Name]
	if err := request.Decode(&organisation); err != nil {
		return err
	}
	return h.configure(request, api.Config{Organisations: []api.Organisation{organisation}})
}

// configure logs what differs from the directory, all or nothing, so the same file twice changes nothing.
func (h Handler) configure(request decision.Request, config api.Config) error {
	if err := h.checkReferences(config); err != nil {
		return err
	}
	if err := cmp.Or(h.checkCells(config), h.checkNames(config), h.checkHostGrants(request.Actor, config)); err != nil {
		return err
	}
	applied := api.Applied{Changed: []string{}}
	changed := func(what fmt.Stringer, team string) events.Meta {
		applied.Changed = append(applied.Changed, what.String())
		return request.SideEffect(team)
	}
	for _, organisation := range config.Organisations {
		if organisation != h.Directory.Organisations[organisation.Name] {
			decision.Emit(h.Decision, events.OrganisationConfigured, changed(api.Scope{Organisation: organisation.Name}, api.DefaultTeam), organisation)
		}
	}
	for _, given := range config.Teams {
		team, old := tenancy.WithDefaults(given), h.Directory.Teams[given.Name]
		// A file that knows nothing of a rotation must not bring the old credentials back.
		team.Members, team.Credentials = nil, max(team.Credentials, old.Credentials)
		if !decision.SameJSON(team, old) {
			decision.Emit(h.Decision, events.TeamConfigured, changed(api.Scope{Team: team.Name}, team.Name), team)
		}
		for _, member := range given.Members {
			scope := api.Scope{Team: team.Name, Member: member.Name}
			// Caps that someone below has set become the operator's, even at the same amounts.
			if _, layered := h.Directory.CapLayers[scope.String()]; layered || member.Caps != h.Directory.Caps(scope) {
				decision.Emit(h.Decision, events.MemberConfigured, changed(scope, team.Name), member)
			}
		}
	}
	for _, price := range h.newPrices(config.Prices) {
		decision.Emit(h.Decision, events.PriceSet, changed(priceName(price), api.DefaultTeam), price)
	}
	for _, model := range config.Models {
		if !decision.SameJSON(model, h.Directory.Models[model.Name]) {
			decision.Emit(h.Decision, events.ModelConfigured, changed(modelName(model), api.DefaultTeam), model)
		}
	}
	decision.Emit(h.Decision, events.ConfigApplied, events.Meta{Team: request.Team, Cause: request.Cause}, applied)
	if !h.FitsEntry() {
		return api.FieldErrorf(api.CodeTooLarge, "data", "%d changes are too many at once; apply the file in parts", len(applied.Changed))
	}
	return nil
}

func (h Handler) checkReferences(config api.Config) error {
	teams := len(h.Directory.Teams)
	for index, team := range config.Teams {
		name := cmp.Or(team.Organisation, api.DefaultOrganisation)
		inFile := slices.ContainsFunc(config.Organisations, func(organisation api.Organisation) bool { return organisation.Name == name })
		if _, known := h.Directory.Organisations[name]; !known && !inFile {
			return api.FieldErrorf(api.CodeNotFound, fmt.Sprintf("teams[%d].organisation", index), "there is no organisation %q; create it first", name)
		}
		if err := checkTeamRules(index, team); err != nil {
			return err
		}
		if _, known := h.Directory.Teams[team.Name]; !known {
			teams++
		}
	}
	if teams > api.MaxTeams {
		return api.FieldErrorf(api.CodeTooLarge, "teams", "there may be %d teams", api.MaxTeams)
	}
	models := len(h.Directory.Models)
	for _, model := range config.Models {
		if _, known := h.Directory.Models[model.Name]; !known {
			models++
		}
	}
	if models > api.MaxModels {
		return api.FieldErrorf(api.CodeTooLarge, "models", "there may be %d models", api.MaxModels)
	}
	return nil
}

func checkTeamRules(index int, team api.Team) error {
	if _, err := netrule.Parse(fmt.Sprintf("teams[%d].allow", index), team.Allow); err != nil {
		return err
	}
	_, err := netrule.Parse(fmt.Sprintf("teams[%d].max_allow", index), team.MaxAllow)
	return err
}

// checkCells keeps each team in its cell, whose log alone has its sandboxes, snapshots and keys.
func (h Handler) checkCells(config api.Config) error {
	given := map[string]api.Organisation{}
	for index, organisation := range config.Organisations {
		given[organisation.Name] = organisation
		cell := h.Directory.Organisations[organisation.Name].InCell()
		for _, team := range h.Directory.Teams {
			if team.Organisation == organisation.Name && cell != organisation.InCell() {
				return api.FieldErrorf(api.CodeConflict, fmt.Sprintf("organisations[%d].cell", index),
					"organisation %s has teams, and so must stay in the cell %s", organisation.Name, cell)
			}
		}
	}
	for index, team := range config.Teams {
		name := cmp.Or(team.Organisation, api.DefaultOrganisation)
		cell := cmp.Or(given[name], h.Directory.Organisations[name]).InCell()
		if _, known := h.Directory.Teams[team.Name]; known && cell != h.Directory.CellOf(team.Name) {
			return api.FieldErrorf(api.CodeConflict, fmt.Sprintf("teams[%d].organisation", index),
				"%s is in the cell %s, and team %s cannot leave the cell %s; make a new team there", name, cell, team.Name, h.Directory.CellOf(team.Name))
		}
	}
	return nil
}

type modelName api.Model

func (m modelName) String() string { return "model " + m.Name }

func (h Handler) removeModel(request decision.Request) error {
	var named api.Named
	if err := api.DecodeRequest(request.Event.Data, &named); err != nil {
		return err
	}
	if _, known := h.Directory.Models[named.Name]; !known {
		return api.FieldErrorf(api.CodeNotFound, "name", "there is no model %.80q; `godel model ls` lists them", named.Name)
	}
	decision.Emit(h.Decision, events.ModelRemoved, events.Meta{Team: api.DefaultTeam, Cause: request.Cause}, named)
	return nil
}

type priceName api.Price

func (p priceName) String() string { return "price " + p.Backend }

// newPrices dates the prices that would change something. What has been charged is never priced
// again, so of those that have begun only each backend's latest counts, and it counts from now.
func (h Handler) newPrices(given []api.Price) (prices []api.Price) {
	for _, price := range given {
		price.Effective = slices.MaxFunc([]time.Time{price.From.Time, h.Now}, time.Time.Compare)
		superseded := slices.ContainsFunc(given, func(other api.Price) bool {
			return other.Backend == price.Backend && other.From.After(price.From.Time) && !other.From.After(h.Now)
		})
		current, _ := h.Directory.PriceAt(price.Backend, price.Effective)
		sameRates := current.CPUHour == price.CPUHour && current.GiBHour == price.GiBHour && current.GiBMonth == price.GiBMonth
		if !superseded && (!sameRates || (price.From.After(h.Now) && !current.Effective.Equal(price.Effective))) {
			prices = append(prices, price)
		}
	}
	return prices
}
