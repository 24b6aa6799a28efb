package gateway

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/catalog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/ledger"
	"godel.dev/godel/internal/state/rlmruns"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func (g *gateway) sealLog(w http.ResponseWriter, r *http.Request) error {
	if !callerOf(r).IsOperator() {
		return api.Errorf(api.CodeForbidden, "the archive has every team's records, so only an admin of the whole installation may have its head")
	}
	head, err := g.Bus.SealLog(r.Context())
	if err != nil {
		return err
	}
	return httpapi.WriteJSON(w, http.StatusOK, head)
}

func (g *gateway) replay(w http.ResponseWriter, r *http.Request) error {
	team, err := g.teamFilter(r)
	if err != nil {
		return err
	}
	now := time.Now()
	at, err := api.ParseMoment("at", r.URL.Query().Get("at"), now)
	if err != nil {
		return err
	}
	// A caller's clock may be a little ahead.
	if at.After(now.Add(time.Minute)) {
		return api.Invalidf("at", "%s is in the future", at.Format(time.RFC3339))
	}
	// Each replay reads the whole log, so a team has one at a time.
	caller := callerOf(r)
	turn, _ := g.replays.LoadOrStore(api.Scope{Organisation: caller.Organisation, Team: caller.Team}, make(chan struct{}, 1))
	select {
	case turn.(chan struct{}) <- struct{}{}:
		defer func() { <-turn.(chan struct{}) }()
	case <-r.Context().Done():
		return r.Context().Err()
	}
	then, err := g.foldUntil(r.Context(), at)
	if err != nil {
		return err
	}
	replay, err := then.show(caller, team)
	if err != nil {
		return err
	}
	return httpapi.WriteJSON(w, http.StatusOK, replay)
}

// pastState is the state at a time. Of known it has the live sandboxes, the directory and the catalog.
type pastState struct {
	known
	ledger *ledger.Ledger
	at     time.Time
}

func (g *gateway) foldUntil(ctx context.Context, at time.Time) (pastState, error) {
	// skew is how far the cells' clocks may be apart.
	const skew = time.Minute
	p := pastState{known{Sandboxes: map[string]*api.Sandbox{}, Directory: tenancy.New(), Catalog: catalog.New(), RLM: &rlmruns.Registry{}}, ledger.Restore(nil), at.UTC()}
	reached := errors.New("reached")
	_, err := g.Bus.Replay(ctx, eventlog.DecisionSubjects("*"), 0, func(entry events.Entry) error {
		for _, event := range entry.Events {
			if event.Time.After(at.Add(skew)) {
				return reached
			}
			if !event.Time.After(at) {
				p.apply(event)
			}
		}
		return nil
	})
	if errors.Is(err, reached) {
		err = nil
	}
	return p, unreadable(err)
}

// apply skips what it cannot read, as the services did at the time.
func (p pastState) apply(event events.Event) {
	_ = p.ledger.Apply(event)
	switch sandbox, carried := events.SandboxOf(event); {
	case !carried:
		_, _ = p.Directory.Apply(event), p.Catalog.Apply(event)
	case sandbox.State.Ended():
		delete(p.Sandboxes, sandbox.ID)
	default:
		sandbox.Headers, sandbox.JobResult = control.RedactHeaders(sandbox.Headers), nil
		p.Sandboxes[sandbox.ID] = &sandbox
	}
}

func (p pastState) show(caller api.Caller, only string) (api.Replay, error) {
	replay := api.Replay{At: p.at, Sandboxes: []api.Sandbox{}, Organisations: []api.OrganisationStatus{}, Teams: []api.TeamStatus{}}
	for _, sandbox := range p.Sandboxes {
		if p.shows(caller, sandbox) && cmp.Or(only, sandbox.Team) == sandbox.Team {
			replay.Sandboxes = append(replay.Sandboxes, *sandbox)
		}
	}
	slices.SortFunc(replay.Sandboxes, func(a, b api.Sandbox) int { return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID)) })
	load := p.load()
	for _, name := range slices.Sorted(maps.Keys(p.Directory.Organisations)) {
		if organisation := p.Directory.Organisations[name]; only == "" && caller.Spans(name, "") {
			organisation.Webhook = ""
			replay.Organisations = append(replay.Organisations, api.OrganisationStatus{Organisation: organisation, Standing: p.standing(load, api.Scope{Organisation: name}, p.at)})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Directory.Teams)) {
		if team := p.Directory.Teams[name]; cmp.Or(only, name) == name && caller.Spans(team.Organisation, name) {
			team.Webhook, team.Members = "", p.members(caller, team)
			replay.Teams = append(replay.Teams, api.TeamStatus{Team: team, Standing: p.standing(load, api.Scope{Team: name}, p.at)})
		}
	}
	var err error
	replay.Spend, err = p.ledger.Report(api.UsageQuery{By: []string{"team"}, Team: only}, caller, p.at)
	return replay, err
}
