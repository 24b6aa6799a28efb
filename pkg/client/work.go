package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/internal/workspace/gitwork"
	"godel.dev/godel/pkg/api"
)

// Diff copies the agent's changes as a patch, from a sandbox that runs or has ended.
func (c *Client) Diff(ctx context.Context, id string, to io.Writer) error {
	_, err := c.DiffWithOmissions(ctx, id, to)
	return err
}

// DiffWithOmissions is Diff, and says what the patch lacks.
func (c *Client) DiffWithOmissions(ctx context.Context, id string, to io.Writer) (api.Omissions, error) {
	return c.export(ctx, id, "diff", to)
}

// Bundle copies the agent's work as a git bundle whose tip is refs/godel/work. It writes nothing if
// there are no changes.
func (c *Client) Bundle(ctx context.Context, id string, to io.Writer) error {
	_, err := c.export(ctx, id, "work", to)
	return err
}

func (c *Client) export(ctx context.Context, id, route string, to io.Writer) (api.Omissions, error) {
	response, err := c.beginDownload(ctx, sandboxPath(id, route), nil)
	if err != nil {
		return api.Omissions{}, err
	}
	defer response.Body.Close()
	return api.DecodeOmissions(response.Header.Get(api.OmissionsHeader)), copyTo(to)(metered(ctx, response.Body, nil))
}

// MarkPulled says that an ended sandbox's work has been fetched, so that it expires after api.Retention.
// Pull does so by itself.
func (c *Client) MarkPulled(ctx context.Context, id string) (api.Sandbox, error) {
	return change[api.Sandbox](ctx, c, call{method: http.MethodPost, path: sandboxPath(id, "pulled")})
}

// PullOptions say where work goes.
type PullOptions struct {
	// Repo defaults to the sandbox's source if that is on this machine, and else to the working directory.
	Repo string
	// Branch defaults to the sandbox's own, or to godel/<id> if that cannot be moved safely.
	Branch string
}

// Pulled is what a Pull made.
type Pulled struct {
	Sandbox string `json:"id"`
	Repo    string `json:"repo"`
	// Branch is empty if the sandbox has neither a base nor any work.
	Branch string `json:"branch"`
	Commit string `json:"commit"`
	// Others are further branches, for the agent's other branches, stashes and linked work trees.
	Others []string `json:"other_branches,omitempty"`
	// Refs are the full names of its tags, its notes, and the commits that only a reflog held.
	Refs []string `json:"other_refs,omitempty"`
	// Replaced is an earlier attempt whose work was on Branch, and is now on godel/<its id>.
	Replaced string `json:"replaced,omitempty"`
	api.Omissions
	Notes []string `json:"notes,omitempty"`
}

// Pull fetches the agent's commits and uncommitted changes into a local repository, as a branch. It
// touches no work tree and runs nothing that the sandbox wrote.
func (c *Client) Pull(ctx context.Context, id string, options PullOptions) (Pulled, error) {
	sandbox, err := c.WaitRunning(ctx, id)
	if err != nil {
		return Pulled{}, err
	}
	bundle, err := os.CreateTemp("", "godel-*.bundle")
	if err != nil {
		return Pulled{}, err
	}
	defer os.Remove(bundle.Name())
	omissions, err := c.export(ctx, sandbox.ID, "work", bundle)
	if err := errors.Join(err, bundle.Close()); err != nil {
		return Pulled{}, err
	}
	path := bundle.Name()
	if info, err := os.Stat(path); err == nil && info.Size() == 0 {
		path = ""
	}
	target, err := c.pullTarget(sandbox, options)
	if err != nil {
		return Pulled{}, err
	}
	made, err := gitwork.Pull(ctx, path, target)
	if err != nil && sandbox.Snapshot != "" && !api.HasCode(err, api.CodeConflict) {
		err = fmt.Errorf("%w\nits files are safe: `godel cp %s:. DIR` copies them", err, sandbox.ID)
	}
	pulled := Pulled{
		Sandbox: sandbox.ID, Repo: target.Repo, Branch: made.Branch, Commit: made.Commit, Others: made.Others, Refs: made.Refs,
		Replaced: made.Replaced, Omissions: omissions, Notes: made.Notes,
	}
	// One that still ran may have done more since.
	if err == nil && sandbox.Unpulled() && len(omissions.LeftOut) == 0 {
		if _, err := c.MarkPulled(ctx, sandbox.ID); err != nil && !api.HasCode(err, api.CodeForbidden) {
			pulled.Notes = append(pulled.Notes, fmt.Sprintf("The work is still marked as unpulled: %v.", err))
		}
	}
	return pulled, err
}

func (c *Client) pullTarget(sandbox api.Sandbox, options PullOptions) (target gitwork.Target, err error) {
	target = gitwork.Target{
		Repo: options.Repo, SandboxID: sandbox.ID, Branch: sandbox.Branch, Base: sandbox.Commit, Exact: options.Branch != "",
		Attempt: gitwork.Attempt{Created: sandbox.CreatedAt, Ended: sandbox.State.Ended(), Succeeded: sandbox.Succeeded()},
		CopySource: func(ctx context.Context, dir string) (string, error) {
			var shallow strings.Builder
			if err := c.ReadFile(ctx, sandbox.ID, ".git/shallow", &shallow); err != nil && !api.HasCode(err, api.CodeNotFound) {
				return "", err
			}
			return shallow.String(), c.CopyOut(ctx, sandbox.ID, git.StoreMount+"/objects", dir)
		},
	}
	if target.Exact {
		target.Branch = options.Branch
	}
	if target.Repo != "" {
		return target, nil
	}
	if _, err := os.Stat(sandbox.Repo); err == nil && !api.IsRepoURL(sandbox.Repo) {
		target.Repo = sandbox.Repo
		return target, nil
	}
	target.Repo, err = os.Getwd()
	return target, err
}
