package admin

import (
	"cmp"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/decision"
)

// MaxTokens bounds the tokens of one team that are in force.
const MaxTokens = 10_000

func (h Handler) createToken(request decision.Request) error {
	var wanted api.NewToken
	if err := request.Decode(&wanted); err != nil {
		return err
	}
	bearer, err := h.bearerOf(request.Actor, wanted)
	if err != nil {
		return err
	}
	bearer.Token = tenancy.TokenID(wanted.Hash)
	if _, taken := h.Directory.Tokens[bearer.Token]; taken {
		return api.FieldErrorf(api.CodeConflict, "hash", "that token exists already")
	}
	if h.countTokens(bearer.Team) >= MaxTokens {
		return api.Errorf(api.CodeExhausted, "the team has %d tokens in force; revoke some, or give them a ttl", MaxTokens)
	}
	token := api.Token{Caller: bearer, Parent: request.Actor.Token, CreatedAt: h.Now, ExpiresAt: h.Directory.Tokens[request.Actor.Token].ExpiresAt}
	if expiry := h.Now.Add(time.Duration(wanted.TTL)); wanted.TTL > 0 && (token.ExpiresAt.IsZero() || expiry.Before(token.ExpiresAt)) {
		token.ExpiresAt = expiry
	}
	if namesCaps(wanted) {
		if err := h.changeCaps(request, api.Scope{Team: bearer.Team, Member: bearer.Member}, wanted); err != nil {
			return err
		}
	}
	h.storeToken(request, events.TokenCreated, control.TokenRecord{Token: token, Hash: wanted.Hash})
	return nil
}

func namesCaps(wanted api.NewToken) bool {
	return wanted.Caps != api.Caps{} || len(wanted.Unlimited) > 0
}

func (h Handler) changeCaps(request decision.Request, member api.Scope, wanted api.NewToken) error {
	caps, layers, err := h.Directory.ChangeCaps(member, request.Actor, wanted)
	if err != nil {
		return err
	}
	decision.Emit(h.Decision, events.MemberConfigured, request.SideEffect(member.Team), api.Member{Name: member.Member, Caps: caps})
	if layers != (control.CapLayers{Operator: caps}) {
		decision.Emit(h.Decision, control.CapsLayered, events.Meta{Subject: member.String()}, control.MemberLayers{Scope: member, CapLayers: layers})
	}
	return nil
}

// bearerOf works out who a new token's bearer is, and refuses one that could do more than its maker.
func (h Handler) bearerOf(maker api.Caller, wanted api.NewToken) (api.Caller, error) {
	bearer := api.Caller{Team: cmp.Or(wanted.Team, maker.Team), Member: wanted.User, Role: cmp.Or(wanted.Role, api.RoleMember), Host: wanted.Host}
	if wanted.Role == "" && maker.Role == api.RoleViewer {
		bearer.Role = api.RoleViewer
	}
	if bearer.Agent = wanted.Agent != ""; bearer.Agent {
		// Under its maker's name, the agent also counts towards its maker's caps.
		bearer.Member = maker.Member + "/" + wanted.Agent
	}
	organisation := cmp.Or(wanted.Organisation, maker.Organisation)
	if bearer.Team == "" && organisation == "" && (bearer.Agent || bearer.Role == api.RoleMember) {
		bearer.Team = api.DefaultTeam
	}
	if bearer.Team == "" {
		bearer.Organisation = organisation
	}
	team, teamExists := h.Directory.Teams[bearer.Team]
	_, organisationExists := h.Directory.Organisations[organisation]
	hasCaps := namesCaps(wanted)
	switch {
	case bearer.Team != "" && (!teamExists || !maker.Spans(team.Organisation, team.Name)):
		return bearer, api.FieldErrorf(api.CodeNotFound, "team", "there is no team %.80q", bearer.Team)
	case bearer.Team != "" && wanted.Organisation != "":
		return bearer, api.Invalidf("organisation", "a token is for a team or for an organisation, not both")
	case bearer.Organisation != "" && (!organisationExists || !maker.Spans(organisation, "")):
		return bearer, api.FieldErrorf(api.CodeNotFound, "organisation", "there is no organisation %.80q", organisation)
	case bearer.Team == "" && (bearer.Agent || hasCaps):
		return bearer, api.Invalidf("team", "an agent, and a user with caps, must belong to one team")
	case !maker.Role.AtLeast(bearer.Role) || (hasCaps && !maker.Role.AtLeast(api.RoleMember)):
		return bearer, api.FieldErrorf(api.CodeForbidden, "role", "a token with the role %s cannot make that one", maker.Role)
	case !bearer.Agent && maker.Role != api.RoleAdmin:
		return bearer, api.FieldErrorf(api.CodeForbidden, "user", "only an admin may make a user's token; name an agent instead")
	case bearer.Host && !maker.Host:
		return bearer, api.FieldErrorf(api.CodeForbidden, "host", "only a token that has the host grant can give it")
	case bearer.Host && (bearer.Role == api.RoleViewer || !bearer.Spans("", api.DefaultTeam)):
		return bearer, api.Invalidf("host", "the host grant is for a member or an admin of the team %s, or an admin of the whole installation", api.DefaultTeam)
	case bearer.Member == api.ServiceMember || bearer.Member == api.AdminMember:
		return bearer, api.Invalidf("user", "the name %q is Godel's own", bearer.Member)
	case len(bearer.Member) > api.MaxNameSize:
		return bearer, api.Invalidf("agent", "with its makers' names, the name is over %d bytes", api.MaxNameSize)
	}
	return bearer, nil
}

func (h Handler) countTokens(team string) (count int) {
	for id, token := range h.Directory.Tokens {
		if token.Team == team && h.Directory.Valid(id, h.Now) {
			count++
		}
	}
	return count
}

func (h Handler) revokeToken(request decision.Request) error {
	var target api.Target
	if err := api.DecodeRequest(request.Event.Data, &target); err != nil {
		return err
	}
	id := cmp.Or(target.ID, request.Event.Subject)
	record, known := h.Directory.Tokens[id]
	if !known || !h.Directory.MayManage(request.Actor, record.Token) {
		return api.FieldErrorf(api.CodeNotFound, "id", "there is no token with the id %.24q", id)
	}
	record.RevokedAt = cmp.Or(record.RevokedAt, h.Now)
	h.storeToken(request, events.TokenRevoked, record)
	return nil
}

func (h Handler) storeToken(request decision.Request, fact events.Type[api.Token], record control.TokenRecord) {
	decision.Emit(h.Decision, control.TokenStored, events.Meta{Subject: record.Token.Token, Cause: request.Cause}, record)
	decision.Emit(h.Decision, fact, events.Meta{Subject: record.Token.Token, Team: cmp.Or(record.Team, api.DefaultTeam), Cause: request.Cause}, record.Token)
}
