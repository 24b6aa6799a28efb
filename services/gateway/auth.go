package gateway

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

const (
	// callsPerRequest is how many HTTP calls a team may make for each request event that it may
	// publish. Most calls, such as exec and stdin, publish none.
	callsPerRequest = 10
	// recheckInterval is how long a stream outlives its token.
	recheckInterval = 2 * time.Second
)

var errRevoked = api.Errorf(api.CodeUnauthenticated, "the token has expired or was revoked; ask for a new one")

type callerKey struct{}

func callerOf(r *http.Request) api.Caller { return r.Context().Value(callerKey{}).(api.Caller) }

// admit authenticates and throttles every call, and lets a viewer only read. What else a caller may
// do is judged where its sandbox or team is looked up, and again by the scheduler.
func (g *gateway) admit(r *http.Request, token string) (*http.Request, func(), error) {
	var err error
	caller, delegated := r.Context().Value(delegateKey{}).(api.Caller)
	if !delegated {
		caller, err = g.authenticate(r.Context(), token)
	}
	if err == nil {
		err = g.throttle(caller)
	}
	if err != nil {
		return nil, nil, err
	}
	if caller.Role == api.RoleViewer && r.Method != http.MethodGet && !strings.HasPrefix(r.URL.Path, "/v1/tokens") {
		err = api.Errorf(api.CodeForbidden, "the token has the role viewer, which can only read")
		g.logCall(r, caller, events.AccessDenied, api.Call{}, err)
		return nil, nil, err
	}
	ctx, cancel := context.WithCancel(context.WithValue(r.Context(), callerKey{}, caller))
	if caller.Token != "" {
		go g.endWithToken(ctx, caller.Token, cancel)
	}
	return r.WithContext(ctx), cancel, nil
}

func (g *gateway) endWithToken(ctx context.Context, id string, end func()) {
	defer end()
	for g.inForce(id) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(recheckInterval):
		}
	}
}

func (g *gateway) inForce(id string) bool {
	return read(g.view, func(k known) bool { return k.Directory.Valid(id, time.Now()) })
}

func (g *gateway) authenticate(ctx context.Context, token string) (api.Caller, error) {
	if httpapi.SameToken(token, g.Token) {
		return tenancy.Operator, nil
	}
	caller, found := g.bearerOf(token)
	// Another gateway may have made the token a moment ago.
	if !found && token != "" && g.view.CatchUp(ctx) == nil {
		caller, found = g.bearerOf(token)
	}
	switch {
	case !found:
		return caller, httpapi.ErrBadToken
	case !g.inForce(caller.Token):
		return caller, errRevoked
	}
	return caller, nil
}

func (g *gateway) bearerOf(token string) (api.Caller, bool) {
	if parts := strings.Split(token, "_"); len(parts) == 3 {
		if team := g.view.team(parts[1]); team.Name != "" && httpapi.SameToken(token, g.TeamAccess(team).Token) {
			return tenancy.Service(team), true
		}
		if caller, holds := g.runCaller(parts[1], token); holds {
			return caller, true
		}
	}
	hash := tenancy.Hash(token)
	record := read(g.view, func(k known) control.TokenRecord { return k.Directory.Tokens[tenancy.TokenID(hash)] })
	return record.Caller, httpapi.SameToken(hash, record.Hash)
}

func (g *gateway) throttle(caller api.Caller) error {
	if caller.IsOperator() {
		return nil
	}
	limit := callsPerRequest * cmp.Or(g.view.team(caller.Team).MaxRate, api.DefaultMaxRate)
	type key struct {
		organisation, team string
		limit              int
	}
	limiter, found := g.limiters.Load(key{caller.Organisation, caller.Team, limit})
	if !found {
		limiter, _ = g.limiters.LoadOrStore(key{caller.Organisation, caller.Team, limit}, rate.NewLimiter(rate.Limit(limit), 5*limit))
	}
	if !limiter.(*rate.Limiter).Allow() {
		return api.Errorf(api.CodeRateLimited, "the team may make %d calls a second; try again in a moment", limit)
	}
	return nil
}

func (v *view) team(name string) api.Team {
	return read(v, func(k known) api.Team { return k.Directory.Teams[name] })
}

// team looks a team up. One that the caller stands outside of does not exist.
func (g *gateway) team(r *http.Request, name string) (api.Team, error) {
	team := g.view.team(name)
	if team.Name == "" && g.view.CatchUp(r.Context()) == nil {
		team = g.view.team(name)
	}
	if team.Name == "" || !callerOf(r).Spans(team.Organisation, name) {
		return api.Team{}, api.FieldErrorf(api.CodeNotFound, "team", "there is no team %.80q; `godel team ls` lists them", name)
	}
	return team, nil
}

// teamActedFor is the query's team, or else the caller's own.
func (g *gateway) teamActedFor(r *http.Request) (api.Team, error) {
	caller := callerOf(r)
	name := cmp.Or(r.URL.Query().Get("team"), caller.Team)
	if name == "" && caller.Organisation != "" {
		return api.Team{}, api.Invalidf("team", "the token is for a whole organisation, so name one of its teams")
	}
	return g.team(r, cmp.Or(name, api.DefaultTeam))
}

// teamFilter is the query's team, or "" for all that the caller sees.
func (g *gateway) teamFilter(r *http.Request) (string, error) {
	name := r.URL.Query().Get("team")
	if name == "" {
		return "", nil
	}
	_, err := g.team(r, name)
	return name, err
}

// sandbox is view.await for a caller, to whom another team's sandbox is like one that never was.
func (g *gateway) sandbox(r *http.Request, id string, condition func(*api.Sandbox) bool) (*api.Sandbox, error) {
	sandbox, err := g.view.await(r.Context(), id, exists)
	if err != nil {
		return nil, err
	}
	if !read(g.view, func(k known) bool { return k.shows(callerOf(r), sandbox) }) {
		return nil, noSandbox(id)
	}
	if entersSandbox(r, sandbox) {
		if err := callerOf(r).CheckEntry(sandbox); err != nil {
			return nil, err
		}
	}
	return g.view.awaitCurrent(r.Context(), id, condition)
}

// entersSandbox reports whether the call would act with the rights of a live sandbox. Those are the calls
// that go to its node, whose routes name no method, and at isolation none its ports, which are the host's.
// What a viewer may read there is judged by the node.
func entersSandbox(r *http.Request, sandbox *api.Sandbox) bool {
	if sandbox.State.Ended() || callerOf(r).Role == api.RoleViewer {
		return false
	}
	if r.PathValue("port") != "" {
		return sandbox.Isolation == api.IsolationNone
	}
	return strings.HasPrefix(r.Pattern, "/") && r.PathValue("operation") != "metrics"
}

func (k known) shows(caller api.Caller, sandbox *api.Sandbox) bool {
	return caller.Sees(k.Directory.Teams[sandbox.Team].Organisation, sandbox.Team, sandbox.Member)
}

// showsFact lets an agent see the facts about its own sandboxes and its own requests.
func (k known) showsFact(caller api.Caller, fact events.Event) bool {
	owner := fact.Actor
	if sandbox := k.Sandboxes[fact.Subject]; sandbox != nil && fact.Type != events.RequestRejected.Name {
		owner = sandbox.Member
	} else if run, known := k.RLM.Runs[fact.Subject]; known && fact.Type != events.RequestRejected.Name {
		owner = run.View.Member
	}
	return caller.Sees(k.Directory.Teams[fact.Team].Organisation, fact.Team, owner)
}

func (g *gateway) whoAmI(w http.ResponseWriter, r *http.Request) error {
	return httpapi.WriteJSON(w, http.StatusOK, callerOf(r))
}

// busAccess is not for ordinary members: as the service member they would be free of their own caps.
func (g *gateway) busAccess(w http.ResponseWriter, r *http.Request) error {
	team, err := g.teamActedFor(r)
	if err != nil {
		return err
	}
	if caller := callerOf(r); caller.Role != api.RoleAdmin && caller != tenancy.Service(team) {
		return api.Errorf(api.CodeForbidden, "only an admin may have the team's bus credentials")
	}
	if tenancy.Service(team).Host && !callerOf(r).Host {
		return api.Errorf(api.CodeForbidden, "the credentials of the team %s carry the host grant, so only a token that has it may read them", team.Name)
	}
	return httpapi.WriteJSON(w, http.StatusOK, g.TeamAccess(team))
}
