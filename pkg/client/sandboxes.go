package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"unicode"

	"godel.dev/godel/pkg/api"
)

// SpawnOptions are about the request rather than the sandbox.
type SpawnOptions struct {
	// Team defaults to the caller's.
	Team string
	// Key makes a repeat within 24 hours return the first sandbox instead of a second.
	Key string
	// NoWait returns as soon as the request is admitted.
	NoWait bool
}

// Spawn creates a sandbox and waits until it runs. If it fails to start, the sandbox is returned
// with the error.
func (c *Client) Spawn(ctx context.Context, request api.Spawn, options SpawnOptions) (api.Sandbox, error) {
	// JSON would quietly replace what is not UTF-8, so that is checked before it is sent.
	if err := request.Validate(); err != nil {
		return api.Sandbox{}, err
	}
	header, err := keyHeader(options.Key)
	if err != nil {
		return api.Sandbox{}, err
	}
	query := url.Values{"team": {options.Team}}
	if options.NoWait {
		query.Set("wait", "none")
	}
	sandbox, err := fetch[api.Sandbox](ctx, c, call{method: http.MethodPost, path: "/v1/sandboxes", query: query, header: header, json: request})
	return sandbox, cmp.Or(err, sandbox.StartError())
}

// keyHeader carries the caller's idempotency key, or else a new one.
func keyHeader(key string) (http.Header, error) {
	if strings.ContainsFunc(key, unicode.IsControl) {
		return nil, api.Invalidf("key", "%.80q must be one line", key)
	}
	return http.Header{"Idempotency-Key": {cmp.Or(key, rand.Text())}}, nil
}

// Get returns a sandbox as it is now.
func (c *Client) Get(ctx context.Context, id string) (api.Sandbox, error) {
	return c.get(ctx, id, "none")
}

// WaitRunning returns a sandbox once it runs or has ended.
func (c *Client) WaitRunning(ctx context.Context, id string) (api.Sandbox, error) {
	return c.get(ctx, id, "running")
}

// WaitSaved returns a sandbox once it has ended and its files are saved. Its Work may still be pending.
func (c *Client) WaitSaved(ctx context.Context, id string) (api.Sandbox, error) {
	return c.get(ctx, id, "saved")
}

// Wait returns a sandbox once it has ended, its files are saved and git has read its work.
func (c *Client) Wait(ctx context.Context, id string) (api.Sandbox, error) {
	return c.get(ctx, id, "ended")
}

// Resolve returns the id that a name or a prefix stands for now. Every call takes those too, but a name
// can pass to a new sandbox, so whatever makes several calls about one sandbox resolves it first.
func (c *Client) Resolve(ctx context.Context, ref string) (id string, err error) {
	if api.IsSandboxID(ref) {
		return ref, nil
	}
	sandbox, err := c.Get(ctx, ref)
	return sandbox.ID, err
}

func (c *Client) get(ctx context.Context, id, wait string) (sandbox api.Sandbox, err error) {
	if wait != "none" {
		if id, err = c.Resolve(ctx, id); err != nil {
			return sandbox, err
		}
	}
	return fetch[api.Sandbox](ctx, c, call{method: http.MethodGet, path: sandboxPath(id), query: url.Values{"wait": {wait}}})
}

// List returns the selected sandboxes, oldest first, and forks by their index.
func (c *Client) List(ctx context.Context, selector api.Selector) ([]api.Sandbox, error) {
	query := url.Values{"team": {selector.Team}, "label": selector.Labels, "all": {strconv.FormatBool(selector.All)}}
	for name, set := range map[string]bool{"latest": selector.Latest, "failed": selector.Failed} {
		if set {
			query.Set(name, "true")
		}
	}
	return fetch[[]api.Sandbox](ctx, c, call{method: http.MethodGet, path: "/v1/sandboxes", query: query})
}

// Pause holds a sandbox's commands still, and returns once they are.
func (c *Client) Pause(ctx context.Context, id string) (api.Sandbox, error) {
	return change[api.Sandbox](ctx, c, call{method: http.MethodPost, path: sandboxPath(id, "pause")})
}

// Resume lets a paused sandbox go on.
func (c *Client) Resume(ctx context.Context, id string) (api.Sandbox, error) {
	return change[api.Sandbox](ctx, c, call{method: http.MethodPost, path: sandboxPath(id, "resume")})
}

// StopOptions tune Stop.
type StopOptions struct {
	// Grace is how long commands get between SIGTERM and SIGKILL, api.DefaultGrace if nil.
	Grace  *api.Duration
	NoWait bool
	// Discard deletes the files and the work of a sandbox that has ended. Any other refuses it.
	Discard bool
}

// Stop ends a sandbox and waits until its work is saved. Stopping one that has ended is no error.
func (c *Client) Stop(ctx context.Context, id string, options StopOptions) (api.Sandbox, error) {
	id, err := c.Resolve(ctx, id)
	if err != nil {
		return api.Sandbox{}, err
	}
	query := url.Values{}
	if options.Grace != nil {
		query.Set("grace", options.Grace.String())
	}
	if options.NoWait {
		query.Set("wait", "none")
	}
	if options.Discard {
		query.Set("discard", "true")
	}
	return fetch[api.Sandbox](ctx, c, call{method: http.MethodDelete, path: sandboxPath(id), query: query})
}
