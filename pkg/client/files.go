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

	"godel.dev/godel/internal/workspace/tarcopy"
)

// download hands use the body of a GET. A body that breaks off is an error, never a short result.
func (c *Client) download(ctx context.Context, path string, query url.Values, use func(io.Reader) error) error {
	response, err := c.beginDownload(ctx, path, query)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return use(metered(ctx, response.Body, nil))
}

func (c *Client) beginDownload(ctx context.Context, path string, query url.Values) (response *http.Response, err error) {
	err = c.repeat(ctx, isUnavailable, func() error {
		response, err = c.send(ctx, call{method: http.MethodGet, path: path, query: query}) //nolint:bodyclose // The caller closes it.
		return err
	})
	return response, err
}

func copyTo(to io.Writer) func(io.Reader) error {
	return func(body io.Reader) error {
		_, err := io.Copy(to, body)
		return err
	}
}

// ReadFile copies a file out of a sandbox that runs or has ended. A relative path starts at /workspace.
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
