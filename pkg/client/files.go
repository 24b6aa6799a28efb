package client

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"strconv"

	"godel.dev/godel/internal/workspace/gitwork"
	"godel.dev/godel/internal/workspace/tarcopy"
	"godel.dev/godel/pkg/api"
)

// download hands use the body of a GET. A body that breaks off is an error, never a short result.
func (c *Client) download(ctx context.Context, path string, query url.Values, use func(io.Reader) error) error {
	var body io.ReadCloser
	if err := c.repeat(ctx, isUnavailable, func() (err error) {
		body, err = c.open(ctx, call{method: http.MethodGet, path: path, query: query})
		return err
	}); err != nil {
		return err
	}
	defer body.Close()
	return use(metered(ctx, body, nil))
}

func copyTo(to io.Writer) func(io.Reader) error {
	return func(body io.Reader) error {
		_, err := io.Copy(to, body)
		return err
	}
}

// ReadFile copies a file out of a sandbox. A relative path starts at /workspace.
func (c *Client) ReadFile(ctx context.Context, id, path string, to io.Writer) error {
	return c.download(ctx, sandboxPath(id, "file"), url.Values{"path": {path}}, copyTo(to))
}

// WriteFile replaces a file in a sandbox, whole or not at all. Mode 0 keeps the file's own.
func (c *Client) WriteFile(ctx context.Context, id, path string, mode fs.FileMode, from io.Reader) error {
	query := url.Values{"path": {path}, "mode": {strconv.FormatUint(uint64(mode.Perm()), 8)}}
	return c.once(ctx, call{method: http.MethodPut, path: sandboxPath(id, "file"), query: query, body: io.NopCloser(metered(ctx, from, nil))}, nil)
}

// CopyIn copies a local file or folder into a sandbox as `cp -a` would: a missing destination
// becomes the copy, a folder receives it, and a source that ends in "/." stands for its contents.
func (c *Client) CopyIn(ctx context.Context, id, source, destination string) error {
	if _, err := os.Lstat(source); err != nil {
		return err
	}
	archive, packing := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := tarcopy.Pack(packing, source)
		packing.CloseWithError(err)
		packed <- err
	}()
	body := metered(ctx, archive, func() int64 { return archiveSize(source) })
	err := c.once(ctx, call{method: http.MethodPut, path: sandboxPath(id, "tree"), query: url.Values{"path": {destination}}, body: body}, nil)
	_ = archive.Close()
	if packErr := <-packed; packErr != nil && !errors.Is(packErr, io.ErrClosedPipe) {
		return packErr
	}
	return err
}

// CopyOut is CopyIn the other way. Whatever the sandbox sends, nothing lands outside destination.
func (c *Client) CopyOut(ctx context.Context, id, source, destination string) error {
	return c.download(ctx, sandboxPath(id, "tree"), url.Values{"path": {source}}, func(archive io.Reader) error {
		return tarcopy.UnpackAs(archive, destination, tarcopy.TopName(source))
	})
}

// Diff copies the agent's changes as a patch, from a sandbox that runs or has ended.
func (c *Client) Diff(ctx context.Context, id string, to io.Writer) error {
	return c.download(ctx, sandboxPath(id, "diff"), nil, copyTo(to))
}

// Bundle copies the agent's work as a git bundle whose tip is refs/godel/work. It writes nothing if
// there are no changes.
func (c *Client) Bundle(ctx context.Context, id string, to io.Writer) error {
	return c.download(ctx, sandboxPath(id, "work"), nil, copyTo(to))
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
	// Others are further branches, for the agent's other branches and stashes.
	Others []string `json:"other_branches,omitempty"`
	Notes  []string `json:"notes,omitempty"`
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
	if err := errors.Join(c.Bundle(ctx, id, bundle), bundle.Close()); err != nil {
		return Pulled{}, err
	}
	path := bundle.Name()
	if info, err := os.Stat(path); err == nil && info.Size() == 0 {
		path = ""
	}
	target := gitwork.Target{Repo: options.Repo, SandboxID: sandbox.ID, Branch: sandbox.Branch, Base: sandbox.Commit}
	if target.Exact = options.Branch != ""; target.Exact {
		target.Branch = options.Branch
	}
	if target.Repo == "" {
		if target.Repo, err = localRepo(sandbox); err != nil {
			return Pulled{}, err
		}
	}
	pulled, err := gitwork.Pull(ctx, path, target)
	return Pulled{Sandbox: sandbox.ID, Repo: target.Repo, Branch: pulled.Branch, Commit: pulled.Commit, Others: pulled.Others, Notes: pulled.Notes}, err
}

func localRepo(sandbox api.Sandbox) (string, error) {
	if _, err := os.Stat(sandbox.Repo); err == nil && !api.IsRepoURL(sandbox.Repo) {
		return sandbox.Repo, nil
	}
	return os.Getwd()
}
