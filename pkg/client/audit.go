package client

import (
	"context"
	"net/http"
	"net/url"

	"godel.dev/godel/pkg/api"
)

// SealLog archives all that the log has now, and returns the signed head. It is the operator's.
func (c *Client) SealLog(ctx context.Context) (api.Seal, error) {
	return fetch[api.Seal](ctx, c, call{method: http.MethodPost, path: "/v1/audit/seal"})
}

// Replay returns what the caller would have seen at a moment, as api.ParseMoment reads it. The team ""
// is all that it sees.
func (c *Client) Replay(ctx context.Context, at, team string) (api.Replay, error) {
	return fetch[api.Replay](ctx, c, call{method: http.MethodGet, path: "/v1/audit/replay", query: url.Values{"at": {at}, "team": {team}}})
}

// Status asks each service whether it works.
func (c *Client) Status(ctx context.Context) (api.Status, error) {
	return fetch[api.Status](ctx, c, call{method: http.MethodGet, path: "/v1/status"})
}
