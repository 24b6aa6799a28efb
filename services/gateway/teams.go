package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func (g *gateway) apply(w http.ResponseWriter, r *http.Request) error {
	body, err := httpapi.ReadBody(r)
	if err != nil {
		return err
	}
	return configure(g, w, r, events.ApplyRequest, body)
}

// patch changes the fields that the body has, of the thing that the path names.
func patch[T any](g *gateway, verb events.Type[T]) httpapi.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		body, err := httpapi.ReadBody(r)
		if err != nil {
			return err
		}
		if err := api.DecodeRequest(body, new(T)); err != nil {
			return err
		}
		var given map[string]json.RawMessage
		_ = json.Unmarshal(body, &given)
		fields := map[string]any{}
		for name, value := range given {
			fields[name] = value
		}
		fields["name"] = r.PathValue("name")
		if body, err = api.Marshal(fields); err != nil {
			return err
		}
		return aboutOneTeam(configure(g, w, r, verb, body))
	}
}

// aboutOneTeam rewords an error about a file's first team for a caller that sent no file.
func aboutOneTeam(err error) error {
	fault, ok := errors.AsType[*api.Error](err)
	if !ok {
		return err
	}
	const place = "teams[0]."
	reworded := *fault
	reworded.Field, reworded.Message = strings.TrimPrefix(fault.Field, place), strings.TrimPrefix(fault.Message, place)
	return &reworded
}

func configure[T any](g *gateway, w http.ResponseWriter, r *http.Request, verb events.Type[T], data []byte) error {
	answer, err := ask(g, r, ownStream(r), verb, "", data)
	if err != nil {
		return err
	}
	config := configIn(verb.Name, data)
	g.awaitAccounts(r.Context(), config.Teams)
	// A repeat is only acknowledged, and has changed nothing.
	applied, _ := events.ConfigApplied.Data(answer)
	return httpapi.WriteJSON(w, http.StatusOK, api.Applied{Changed: append([]string{}, applied.Changed...), Warnings: read(g.view, func(k known) []string { return k.budgetWarnings(config) })})
}

// configIn reads a configuration request that the scheduler has accepted.
func configIn(requestType string, data []byte) (config api.Config) {
	switch requestType {
	case events.ApplyRequest.Name:
		_ = api.DecodeRequest(data, &config)
	case events.TeamRequest.Name:
		config.Teams = make([]api.Team, 1)
		_ = api.DecodeRequest(data, &config.Teams[0])
	case events.OrganisationRequest.Name:
		config.Organisations = make([]api.Organisation, 1)
		_ = api.DecodeRequest(data, &config.Organisations[0])
	}
	return config
}

// budgetWarnings are about what config names. A change of prices bears on every budget.
func (k known) budgetWarnings(config api.Config) (warnings []string) {
	if len(config.Prices) > 0 {
		config.Organisations, config.Teams = slices.Collect(maps.Values(k.Directory.Organisations)), slices.Collect(maps.Values(k.Directory.Teams))
	}
	for _, organisation := range config.Organisations {
		warnings = append(warnings, k.budgetWarning(api.Scope{Organisation: organisation.Name}, nil))
	}
	for _, team := range config.Teams {
		warnings = append(warnings, k.budgetWarning(api.Scope{Team: team.Name}, k.members(tenancy.Operator, k.Directory.Teams[team.Name])))
	}
	slices.Sort(warnings)
	return slices.DeleteFunc(warnings, func(warning string) bool { return warning == "" })
}

// budgetWarning is about the scope's own budget, or else the first of those members'.
func (k known) budgetWarning(scope api.Scope, members []api.Member) string {
	var backends []string
	for _, name := range slices.Sorted(maps.Keys(k.Nodes)) {
		if cmp.Or(k.NodeCells[name], k.Directory.CellOfScope(scope)) == k.Directory.CellOfScope(scope) {
			backends = append(backends, k.Nodes[name].Backend)
		}
	}
	if first := slices.IndexFunc(members, func(member api.Member) bool { return member.Budget != 0 }); first >= 0 && k.Directory.Caps(scope).Budget == 0 {
		scope.Member = members[first].Name
	}
	return k.Directory.BudgetWarning(scope, backends, time.Now())
}

// accountTimeout is how long a call waits for NATS accounts, before they are left to the background.
const accountTimeout = 10 * time.Second

// awaitAccounts lets the caller use the teams' NATS credentials as soon as its call returns. The scheduler
// sets an account up only after it has logged the team.
func (g *gateway) awaitAccounts(ctx context.Context, teams []api.Team) {
	if len(teams) == 0 {
		return
	}
	credentials := eventlog.TeamCredentials{}
	g.view.Read(func(k known) {
		for _, team := range teams {
			credentials[team.Name] = k.Directory.Teams[team.Name].Credentials
		}
	})
	ctx, cancel := context.WithTimeout(ctx, accountTimeout)
	defer cancel()
	if err := g.Bus.AwaitAccounts(ctx, credentials); err != nil {
		slog.Warn("answering before the teams' NATS accounts are set up", "error", err)
	}
}

// listOrOne answers with the one item that the path names, if it names one.
func listOrOne[T any](w http.ResponseWriter, r *http.Request, kind string, items map[string]T) error {
	if name := r.PathValue("name"); name != "" {
		item, found := items[name]
		if !found {
			return api.FieldErrorf(api.CodeNotFound, kind, "there is no %s %.80q", kind, name)
		}
		return httpapi.WriteJSON(w, http.StatusOK, item)
	}
	list := []T{}
	for _, name := range slices.Sorted(maps.Keys(items)) {
		list = append(list, items[name])
	}
	return httpapi.WriteJSON(w, http.StatusOK, list)
}

func (g *gateway) listTeams(w http.ResponseWriter, r *http.Request) error {
	caller := callerOf(r)
	return listOrOne(w, r, "team", read(g.view, func(k known) map[string]api.TeamStatus {
		teams, load := map[string]api.TeamStatus{}, k.load()
		for name, team := range k.Directory.Teams {
			if caller.Spans(team.Organisation, name) {
				team.Members = k.members(caller, team)
				if caller.Role != api.RoleAdmin {
					// A webhook's URL is often a secret itself.
					team.Webhook = ""
				}
				teams[name] = api.TeamStatus{Team: team, Standing: g.standing(k, load, api.Scope{Team: name}, team.Members, team.Webhook)}
			}
		}
		return teams
	}))
}

func (k known) members(caller api.Caller, team api.Team) (members []api.Member) {
	prefix := strings.TrimSuffix(api.Scope{Team: team.Name, Member: "?"}.String(), "?")
	for scope, caps := range k.Directory.MemberCaps {
		if name, found := strings.CutPrefix(scope, prefix); found && caps != (api.Caps{}) && caller.Sees(team.Organisation, team.Name, name) {
			members = append(members, api.Member{Name: name, Caps: caps})
		}
	}
	slices.SortFunc(members, func(a, b api.Member) int { return strings.Compare(a.Name, b.Name) })
	return members
}

// listOrganisations shows a team's callers none, since an organisation's use is other teams' too.
func (g *gateway) listOrganisations(w http.ResponseWriter, r *http.Request) error {
	caller := callerOf(r)
	return listOrOne(w, r, "organisation", read(g.view, func(k known) map[string]api.OrganisationStatus {
		organisations, load := map[string]api.OrganisationStatus{}, k.load()
		for name, organisation := range k.Directory.Organisations {
			if caller.Spans(name, "") {
				if caller.Role != api.RoleAdmin {
					organisation.Webhook = ""
				}
				standing := g.standing(k, load, api.Scope{Organisation: name}, nil, organisation.Webhook)
				organisations[name] = api.OrganisationStatus{Organisation: organisation, Standing: standing}
			}
		}
		return organisations
	}))
}

func (k known) standing(load load, scope api.Scope, now time.Time) api.Standing {
	used := load.used[scope]
	return api.Standing{
		Sandboxes: used.Sandboxes, Queued: len(load.queued[scope]), CPU: used.CPU, Memory: used.Memory, Disk: used.Disk,
		Storage: k.Catalog.Of(scope.Team).StorageUsed(), BudgetExhausted: k.Directory.Exhausted(scope, now),
	}
}

func (g *gateway) standing(k known, load load, scope api.Scope, members []api.Member, webhook string) api.Standing {
	standing := k.standing(load, scope, time.Now())
	standing.BudgetWarning = k.budgetWarning(scope, members)
	if webhook != "" {
		standing.WebhookSecret = g.WebhookSecret(scope)
	}
	return standing
}

// load is what each scope holds and waits for.
type load struct {
	used   map[api.Scope]tenancy.Use
	queued map[api.Scope][]*api.Sandbox
}

func (k known) load() load {
	found := load{map[api.Scope]tenancy.Use{}, map[api.Scope][]*api.Sandbox{}}
	for _, sandbox := range k.Sandboxes {
		if sandbox.State.Ended() {
			continue
		}
		for _, scope := range sandbox.Scopes() {
			if tenancy.Holds(sandbox) {
				found.used[scope] = found.used[scope].Plus(1, sandbox.Resources)
			} else {
				found.queued[scope] = append(found.queued[scope], sandbox)
			}
		}
	}
	return found
}
