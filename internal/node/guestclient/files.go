package guestclient

import (
	"context"
	"io"
	"io/fs"
	"slices"
	"strings"

	"godel.dev/godel/internal/wire/guestwire"
)

// removeBatch is how many paths of the greatest length fit in one request.
const removeBatch = 512

// ReadFile copies a regular file to to.
func (c *Client) ReadFile(ctx context.Context, path string, to io.Writer) error {
	return c.download(ctx, guestwire.Request{Operation: guestwire.OpReadFile, Path: []byte(path)}, to)
}

// WriteFile makes or replaces a file, and makes its parents. A failed upload leaves the old file.
// Mode 0 means the old file's mode, or 0644.
func (c *Client) WriteFile(ctx context.Context, path string, mode fs.FileMode, from io.Reader) error {
	return c.upload(ctx, guestwire.Request{Operation: guestwire.OpWriteFile, Path: []byte(path), Mode: mode}, from)
}

// ReadTree writes the archive that tree.Pack makes of path.
func (c *Client) ReadTree(ctx context.Context, path string, to io.Writer) error {
	return c.download(ctx, guestwire.Request{Operation: guestwire.OpReadTree, Path: []byte(path)}, to)
}

// WriteTree unpacks an archive at path, as tree.Unpack does.
func (c *Client) WriteTree(ctx context.Context, path string, from io.Reader) error {
	return c.upload(ctx, guestwire.Request{Operation: guestwire.OpWriteTree, Path: []byte(path)}, from)
}

// Remove deletes each path with all that is under it, and the directories in the workspace that
// this leaves empty. A missing path is not an error, and the workspace itself is refused.
func (c *Client) Remove(ctx context.Context, paths []string) error {
	for batch := range slices.Chunk(paths, removeBatch) {
		if err := c.do(ctx, guestwire.Request{Operation: guestwire.OpRemove, Paths: rawList(batch)}); err != nil {
			return err
		}
	}
	return nil
}

func (c *Client) download(ctx context.Context, request guestwire.Request, to io.Writer) error {
	return c.start(ctx, request, nil).finish(func(data []byte) error {
		_, err := to.Write(data)
		return err
	})
}

func (c *Client) upload(ctx context.Context, request guestwire.Request, from io.Reader) error {
	if from == nil {
		from = strings.NewReader("")
	}
	return c.start(ctx, request, from).finish(nil)
}
