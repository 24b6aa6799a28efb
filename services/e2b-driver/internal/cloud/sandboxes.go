package cloud

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/pkg/api"
)

// Seconds is a timeout as E2B takes it.
func Seconds(timeout time.Duration) *int { return new(max(int(timeout/time.Second), 1)) }

func unless(code api.Code, err error) error {
	if api.HasCode(err, code) {
		return nil
	}
	return err
}

// Create makes one sandbox for each key, however often it is sent.
func (c *Client) Create(ctx context.Context, key string, wanted e2bwire.NewSandbox) (created e2bwire.Sandbox, err error) {
	_, err = c.do(ctx, call{method: http.MethodPost, path: "/v2/sandboxes", header: http.Header{"Idempotency-Key": {key}}, body: wanted, result: &created, paced: true})
	return created, err
}

// Connect makes a sandbox run for timeout at least, and reports whether it had to resume it.
func (c *Client) Connect(ctx context.Context, id string, timeout time.Duration) (resumed bool, err error) {
	got, err := c.do(ctx, call{method: http.MethodPost, path: "/v2/sandboxes/" + url.PathEscape(id) + "/connect", body: e2bwire.Change{Timeout: Seconds(timeout)}})
	return got.status == http.StatusCreated, err
}

// Pause keeps the sandbox's memory. It is no error if it is paused already.
func (c *Client) Pause(ctx context.Context, id string) error {
	_, err := c.do(ctx, call{method: http.MethodPost, path: "/sandboxes/" + url.PathEscape(id) + "/pause", body: e2bwire.Change{}})
	return unless(api.CodeConflict, err)
}

// Kill is no error if there is no such sandbox.
func (c *Client) Kill(ctx context.Context, id string) error {
	_, err := c.do(ctx, call{method: http.MethodDelete, path: "/sandboxes/" + url.PathEscape(id)})
	return unless(api.CodeNotFound, err)
}

// Snapshot returns an id that serves as a template's. A repeat takes the place of the first.
func (c *Client) Snapshot(ctx context.Context, id, name string) (string, error) {
	var taken e2bwire.Snapshot
	_, err := c.do(ctx, call{method: http.MethodPost, path: "/sandboxes/" + url.PathEscape(id) + "/snapshots", body: e2bwire.Change{Name: name}, result: &taken})
	return taken.SnapshotID, err
}

// List returns the sandboxes, running or paused, that have this metadata, which must need no escaping.
func (c *Client) List(ctx context.Context, key, value string) ([]e2bwire.Detail, error) {
	return pages[e2bwire.Detail](ctx, c, "/v2/sandboxes", url.Values{"metadata": {key + "=" + value}, "state": {e2bwire.Running + "," + e2bwire.Paused}})
}

func pages[T any](ctx context.Context, c *Client, path string, query url.Values) (all []T, err error) {
	for {
		var page []T
		got, err := c.do(ctx, call{method: http.MethodGet, path: path + "?" + query.Encode(), result: &page})
		if all = append(all, page...); err != nil || got.next == "" {
			return all, err
		}
		query.Set("nextToken", got.next)
	}
}
