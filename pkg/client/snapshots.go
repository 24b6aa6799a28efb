package client

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"godel.dev/godel/pkg/api"
)

// CreateSnapshot saves a running or paused sandbox, and returns when it is in the store.
// Without a name the snapshot is kept for api.Retention.
func (c *Client) CreateSnapshot(ctx context.Context, id, name string) (api.Snapshot, error) {
	return c.CreateSnapshotAs(ctx, id, api.NewSnapshot{Name: name})
}

// CreateSnapshotAs is CreateSnapshot with the whole request.
func (c *Client) CreateSnapshotAs(ctx context.Context, id string, request api.NewSnapshot) (api.Snapshot, error) {
	return change[api.Snapshot](ctx, c, call{method: http.MethodPost, path: sandboxPath(id, "snapshots"), json: request})
}

// SnapshotFilter selects snapshots. Its zero value selects all that the caller sees.
type SnapshotFilter struct{ Team, Sandbox string }

// Snapshots lists snapshots, oldest first.
func (c *Client) Snapshots(ctx context.Context, filter SnapshotFilter) ([]api.Snapshot, error) {
	return fetch[[]api.Snapshot](ctx, c, call{method: http.MethodGet, path: "/v1/snapshots", query: url.Values{"team": {filter.Team}, "sandbox": {filter.Sandbox}}})
}

// inTeam is a call about something that has a name within a team. The team "" is the caller's.
func inTeam(method, collection, team, name string) call {
	return call{method: method, path: "/v1/" + collection + "/" + url.PathEscape(cmp.Or(name, "-")), query: url.Values{"team": {team}}}
}

// Snapshot finds one by its id, or by its name in a team. The team "" is the caller's.
func (c *Client) Snapshot(ctx context.Context, team, name string) (api.Snapshot, error) {
	return fetch[api.Snapshot](ctx, c, inTeam(http.MethodGet, "snapshots", team, name))
}

// VerifySnapshot is Snapshot, but reads all of it from the store and fails if any part is damaged.
func (c *Client) VerifySnapshot(ctx context.Context, team, name string) (api.Snapshot, error) {
	verify := inTeam(http.MethodGet, "snapshots", team, name)
	verify.query.Set("verify", "true")
	return fetch[api.Snapshot](ctx, c, verify)
}

// RemoveSnapshot takes nothing from the sandboxes that started from it.
func (c *Client) RemoveSnapshot(ctx context.Context, team, name string) error {
	_, err := change[api.Named](ctx, c, inTeam(http.MethodDelete, "snapshots", team, name))
	return err
}

// CompareSnapshots copies the patch that turns one snapshot's workspace into another's.
func (c *Client) CompareSnapshots(ctx context.Context, team, from, to string, patch io.Writer) error {
	compare := inTeam(http.MethodGet, "snapshots", team, from)
	return c.download(ctx, compare.path+"/diff/"+url.PathEscape(to), compare.query, copyTo(patch))
}

// ForkOptions are about the request rather than the children.
type ForkOptions struct {
	// Key makes a repeat within 24 hours return the first children instead of more.
	Key string
	// NoWait returns as soon as the parent's files are saved.
	NoWait bool
}

// Fork makes copies of a sandbox and waits until they run. If some fail to start, all are returned
// with the first error.
func (c *Client) Fork(ctx context.Context, id string, request api.Fork, options ForkOptions) ([]api.Sandbox, error) {
	children, err := c.sendFork(ctx, id, request, options)
	for _, child := range children {
		err = cmp.Or(err, child.StartError())
	}
	return children, err
}

func (c *Client) sendFork(ctx context.Context, id string, request api.Fork, options ForkOptions) ([]api.Sandbox, error) {
	header, err := keyHeader(options.Key)
	if err = cmp.Or(err, request.Validate()); err != nil {
		return nil, err
	}
	query := url.Values{}
	if options.NoWait {
		query.Set("wait", "none")
	}
	return fetch[[]api.Sandbox](ctx, c, call{method: http.MethodPost, path: sandboxPath(id, "fork"), query: query, header: header, json: request})
}

// Restore ends a sandbox's commands and gives it a snapshot's files. The Snapshot of the result has
// the files that it had before, unless there was no room for them.
func (c *Client) Restore(ctx context.Context, id, snapshot string) (api.Sandbox, error) {
	return c.RestoreAs(ctx, id, api.Restore{Snapshot: snapshot})
}

// RestoreAs is Restore with the whole request.
func (c *Client) RestoreAs(ctx context.Context, id string, request api.Restore) (api.Sandbox, error) {
	sandbox, err := change[api.Sandbox](ctx, c, call{method: http.MethodPost, path: sandboxPath(id, "restore"), json: request})
	return sandbox, cmp.Or(err, sandbox.StartError())
}

// Compare is CompareSnapshots for any two of snapshots and sandboxes. It takes a passing snapshot of
// a sandbox that has not ended. A snapshot's name comes before a sandbox's.
func (c *Client) Compare(ctx context.Context, team, from, to string, patch io.Writer) error {
	sides := []string{from, to}
	for index, side := range sides {
		if !strings.HasPrefix(side, api.SandboxPrefix) {
			if _, err := c.Snapshot(ctx, team, side); !api.HasCode(err, api.CodeNotFound) || strings.HasPrefix(side, api.SnapshotPrefix) {
				continue
			}
		}
		sandbox, err := c.WaitRunning(ctx, side)
		if api.HasCode(err, api.CodeNotFound) && !strings.HasPrefix(side, api.SandboxPrefix) {
			return fmt.Errorf("there is no snapshot %.80q, and %w", side, err)
		} else if err != nil {
			return err
		}
		if sides[index] = sandbox.Snapshot; sandbox.State.Ended() && sandbox.Snapshot == "" {
			return api.Errorf(api.CodeNotRunning, "sandbox %s ended without a snapshot; `godel pull` gets its work as a branch, for git to compare", side)
		} else if sandbox.State.Ended() {
			continue
		}
		passing, err := c.CreateSnapshotAs(ctx, sandbox.ID, api.NewSnapshot{FilesOnly: true})
		if err != nil {
			return err
		}
		// One that is left behind expires.
		defer func() { _ = c.RemoveSnapshot(context.WithoutCancel(ctx), "", passing.ID) }()
		sides[index] = passing.ID
	}
	return c.CompareSnapshots(ctx, team, sides[0], sides[1], patch)
}
