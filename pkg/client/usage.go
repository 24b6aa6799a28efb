package client

import (
	"context"
	"net/http"
	"net/url"

	"godel.dev/godel/pkg/api"
)

// Prices lists every backend's prices, past and future.
func (c *Client) Prices(ctx context.Context) ([]api.Price, error) {
	return fetch[[]api.Price](ctx, c, call{method: http.MethodGet, path: "/v1/prices"})
}

// Usage returns the part of the ledger that the query selects and the caller sees.
func (c *Client) Usage(ctx context.Context, query api.UsageQuery) ([]api.UsageRow, error) {
	return fetch[[]api.UsageRow](ctx, c, call{method: http.MethodGet, path: "/v1/usage", query: url.Values{
		"from": {query.From}, "to": {query.To}, "by": query.By, "team": {query.Team}, "label": query.Labels,
	}})
}

// SpendOptions are about the request rather than the spend.
type SpendOptions struct {
	// Team defaults to the caller's.
	Team string
	// Key makes a repeat within 24 hours count once.
	Key string
}

// ReportSpend adds a cost that Godel cannot measure to the ledger.
func (c *Client) ReportSpend(ctx context.Context, spend api.Spend, options SpendOptions) error {
	if err := spend.Validate(); err != nil {
		return err
	}
	header, err := keyHeader(options.Key)
	if err != nil {
		return err
	}
	report := call{method: http.MethodPost, path: "/v1/usage", query: url.Values{"team": {options.Team}}, header: header, json: spend}
	return c.repeat(ctx, isUnavailable, func() error { return c.once(ctx, report, nil) })
}

// VoidUsage takes back a charge of a team, or for "" of the caller's own, and returns what it has taken.
// It is not repeated after a failure, since a repeat could take back more.
func (c *Client) VoidUsage(ctx context.Context, team string, void api.Void) (voided api.Voided, err error) {
	err = c.once(ctx, call{method: http.MethodPost, path: "/v1/usage/void", query: url.Values{"team": {team}}, json: void}, &voided)
	return voided, err
}
