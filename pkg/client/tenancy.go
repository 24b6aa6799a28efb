package client

import (
	"context"
	"crypto/rand"
	"net/http"
	"net/url"

	"godel.dev/godel/pkg/api"
)

// Apply sets each organisation, team and price that config names, whole, and leaves the rest.
func (c *Client) Apply(ctx context.Context, config api.Config) (api.Applied, error) {
	if err := config.Validate(); err != nil {
		return api.Applied{}, err
	}
	return change[api.Applied](ctx, c, call{method: http.MethodPost, path: "/v1/config", json: config})
}

// Changes are new values for some fields of a team or an organisation, by their JSON names.
// The value api.Unlimited lifts a cap.
type Changes map[string]any

// SetTeam changes those fields of a team, and creates it if it is missing.
func (c *Client) SetTeam(ctx context.Context, name string, changes Changes) (api.Applied, error) {
	return change[api.Applied](ctx, c, call{method: http.MethodPatch, path: resourcePath("teams", name), json: changes})
}

// Team returns a team's settings and what it uses.
func (c *Client) Team(ctx context.Context, name string) (api.TeamStatus, error) {
	return fetch[api.TeamStatus](ctx, c, call{method: http.MethodGet, path: resourcePath("teams", name)})
}

// Teams lists the teams that the caller sees.
func (c *Client) Teams(ctx context.Context) ([]api.TeamStatus, error) {
	return fetch[[]api.TeamStatus](ctx, c, call{method: http.MethodGet, path: "/v1/teams"})
}

// SetOrganisation changes those fields of an organisation, and creates it if it is missing.
func (c *Client) SetOrganisation(ctx context.Context, name string, changes Changes) (api.Applied, error) {
	return change[api.Applied](ctx, c, call{method: http.MethodPatch, path: resourcePath("organisations", name), json: changes})
}

// Organisation returns an organisation's settings and what it uses.
func (c *Client) Organisation(ctx context.Context, name string) (api.OrganisationStatus, error) {
	return fetch[api.OrganisationStatus](ctx, c, call{method: http.MethodGet, path: resourcePath("organisations", name)})
}

// Organisations lists the organisations that the caller sees.
func (c *Client) Organisations(ctx context.Context) ([]api.OrganisationStatus, error) {
	return fetch[[]api.OrganisationStatus](ctx, c, call{method: http.MethodGet, path: "/v1/organisations"})
}

// Caller says who the client's token stands for.
func (c *Client) Caller(ctx context.Context) (api.Caller, error) {
	return fetch[api.Caller](ctx, c, call{method: http.MethodGet, path: "/v1/caller"})
}

// CreateToken makes a token that is no wider than the client's. Only this answer has its Secret.
func (c *Client) CreateToken(ctx context.Context, request api.NewToken) (api.Token, error) {
	return change[api.Token](ctx, c, call{method: http.MethodPost, path: "/v1/tokens", json: request})
}

// Tokens lists the tokens of a team or, for "", all that the caller sees.
func (c *Client) Tokens(ctx context.Context, team string) ([]api.Token, error) {
	return fetch[[]api.Token](ctx, c, call{method: http.MethodGet, path: "/v1/tokens", query: url.Values{"team": {team}}})
}

// RevokeToken ends the token with that id, and all that were made with it.
func (c *Client) RevokeToken(ctx context.Context, id string) (api.Token, error) {
	return change[api.Token](ctx, c, call{method: http.MethodDelete, path: resourcePath("tokens", id)})
}

// change makes a call that a key of its own makes safe to repeat.
func change[T any](ctx context.Context, c *Client, call call) (T, error) {
	call.header = http.Header{"Idempotency-Key": {rand.Text()}}
	return fetch[T](ctx, c, call)
}
