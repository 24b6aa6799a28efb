package core

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func (s *step) apply(request asked) (string, error) {
	var config api.Config
	if err := decode(request, &config); err != nil {
		return "", err
	}
	return "", s.configure(request, config)
}

func (s *step) patchTeam(request asked) (string, error) {
	var team api.Team
	if err := api.DecodeRequest(request.Event.Data, &team); err != nil {
		return "", err
	}
	team = s.Directory.Teams[team.Name]
	if err := decode(request, &team); err != nil {
		return "", err
	}
	return "", s.configure(request, api.Config{Teams: []api.Team{team}})
}

func (s *step) patchOrganisation(request asked) (string, error) {
	var organisation api.Organisation
	if err := api.DecodeRequest(request.Event.Data, &organisation); err != nil {
		return "", err
	}
	organisation = s.Directory.Organisations[organisation.Name]
	if err := decode(request, &organisation); err != nil {
		return "", err
	}
	return "", s.configure(request, api.Config{Organisations: []api.Organisation{organisation}})
}

// configure logs what differs from the directory, all or nothing, so the same file twice changes nothing.
func (s *step) configure(request asked, config api.Config) error {
	if err := cmp.Or(s.checkReferences(config), s.checkCells(config)); err != nil {
		return err
	}
	applied := api.Applied{Changed: []string{}}
	changed := func(what fmt.Stringer, team string) events.Meta {
		applied.Changed = append(applied.Changed, what.String())
		return aside(request, team)
	}
	for _, organisation := range config.Organisations {
		if organisation != s.Directory.Organisations[organisation.Name] {
			emit(s, events.OrganisationConfigured, changed(api.Scope{Organisation: organisation.Name}, api.DefaultTeam), organisation)
		}
	}
	for _, given := range config.Teams {
		team, old := tenancy.WithDefaults(given), s.Directory.Teams[given.Name]
		// A file that knows nothing of a rotation must not bring the old credentials back.
		team.Members, team.Credentials = nil, max(team.Credentials, old.Credentials)
		if !sameJSON(team, old) {
			emit(s, events.TeamConfigured, changed(api.Scope{Team: team.Name}, team.Name), team)
		}
		for _, member := range given.Members {
			if scope := (api.Scope{Team: team.Name, Member: member.Name}); member.Caps != s.Directory.Caps(scope) {
				emit(s, events.MemberConfigured, changed(scope, team.Name), member)
			}
		}
	}
	for _, price := range s.newPrices(config.Prices) {
		emit(s, events.PriceSet, changed(priceName(price), api.DefaultTeam), price)
	}
	for _, model := range config.Models {
		if !sameJSON(model, s.Directory.Models[model.Name]) {
			emit(s, events.ModelConfigured, changed(modelName(model), api.DefaultTeam), model)
		}
	}
	emit(s, events.ConfigApplied, events.Meta{Team: request.Team, Cause: request.cause}, applied)
	if control.EncodedSize(s.events...) > control.MaxEntrySize-8*api.KiB {
		s.events = nil
		return api.FieldErrorf(api.CodeTooLarge, "data", "%d changes are too many at once; apply the file in parts", len(applied.Changed))
	}
	return nil
}

// aside is the meta of a fact that a request leads to but that is not its answer.
func aside(request asked, team string) events.Meta {
	meta := events.Meta{Team: team, Cause: request.cause}
	meta.Cause.CorrelationID = ""
	return meta
}

func sameJSON(a, b any) bool {
	first, _ := api.Marshal(a)
	second, _ := api.Marshal(b)
	return bytes.Equal(first, second)
}

func (s *step) checkReferences(config api.Config) error {
	teams := len(s.Directory.Teams)
	for index, team := range config.Teams {
		name := cmp.Or(team.Organisation, api.DefaultOrganisation)
		inFile := slices.ContainsFunc(config.Organisations, func(organisation api.Organisation) bool { return organisation.Name == name })
		if _, known := s.Directory.Organisations[name]; !known && !inFile {
			return api.FieldErrorf(api.CodeNotFound, fmt.Sprintf("teams[%d].organisation", index), "there is no organisation %q; create it first", name)
		}
		if err := checkTeamRules(index, team); err != nil {
			return err
		}
		if _, known := s.Directory.Teams[team.Name]; !known {
			teams++
		}
	}
	if teams > api.MaxTeams {
		return api.FieldErrorf(api.CodeTooLarge, "teams", "there may be %d teams", api.MaxTeams)
	}
	models := len(s.Directory.Models)
	for _, model := range config.Models {
		if _, known := s.Directory.Models[model.Name]; !known {
			models++
		}
	}
	if models > api.MaxModels {
		return api.FieldErrorf(api.CodeTooLarge, "models", "there may be %d models", api.MaxModels)
	}
	return nil
}

type modelName api.Model

func (m modelName) String() string { return "model " + m.Name }

type priceName api.Price

func (p priceName) String() string { return "price " + p.Backend }

// newPrices dates the prices that would change something. What has been charged is never priced
// again, so of those that have begun only each backend's latest counts, and it counts from now.
func (s *step) newPrices(given []api.Price) (prices []api.Price) {
	for _, price := range given {
		price.Effective = slices.MaxFunc([]time.Time{price.From.Time, s.now}, time.Time.Compare)
		superseded := slices.ContainsFunc(given, func(other api.Price) bool {
			return other.Backend == price.Backend && other.From.After(price.From.Time) && !other.From.After(s.now)
		})
		current, _ := s.Directory.PriceAt(price.Backend, price.Effective)
		sameRates := current.CPUHour == price.CPUHour && current.GiBHour == price.GiBHour && current.GiBMonth == price.GiBMonth
		if !superseded && (!sameRates || (price.From.After(s.now) && !current.Effective.Equal(price.Effective))) {
			prices = append(prices, price)
		}
	}
	return prices
}
