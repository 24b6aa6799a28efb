package client

import (
	"context"
	"net/http"
	"net/url"

	"godel.dev/godel/pkg/api"
)

// DiskUsage says what takes the room of one team, or with "" of all that the caller sees.
func (c *Client) DiskUsage(ctx context.Context, team string) (api.DiskUsage, error) {
	return fetch[api.DiskUsage](ctx, c, call{method: http.MethodGet, path: "/v1/disk", query: url.Values{"team": {team}}})
}

// DropCaches has every node drop the caches that nothing uses, and returns what each has then.
func (c *Client) DropCaches(ctx context.Context) ([]api.NodeDisk, error) {
	return fetch[[]api.NodeDisk](ctx, c, call{method: http.MethodDelete, path: "/v1/disk/caches"})
}
