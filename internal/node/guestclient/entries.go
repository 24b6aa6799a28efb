package guestclient

import (
	"context"

	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/pkg/api"
)

// These bound an entry with its attributes, and a listing.
const (
	maxEntrySize   = 256 << 10
	maxListingSize = 128 << 20
)

// each passes on the values that a call replies with.
func each[T any](ctx context.Context, c *Client, request guestwire.Request, use func(value T, size int) error) error {
	return c.start(ctx, request, nil).finish(func(data []byte) error {
		var value T
		if err := decode(data, maxEntrySize, &value); err != nil {
			return err
		}
		return use(value, len(data))
	})
}

func one[T any](ctx context.Context, c *Client, request guestwire.Request) (last T, err error) {
	err = each(ctx, c, request, func(value T, _ int) error {
		last = value
		return nil
	})
	return last, err
}

// Stat describes a path, without following a link at its end.
func (c *Client) Stat(ctx context.Context, path string) (api.Entry, error) {
	return one[api.Entry](ctx, c, guestwire.Request{Operation: guestwire.OpStat, Path: []byte(path)})
}

// List describes what is in a folder, that many levels down, in the order of the names.
func (c *Client) List(ctx context.Context, path string, depth int, use func(api.Entry) error) error {
	count, total := 0, 0
	return each(ctx, c, guestwire.Request{Operation: guestwire.OpList, Path: []byte(path), Depth: depth}, func(entry api.Entry, size int) error {
		if total += size; count == api.MaxEntries || total > maxListingSize {
			return api.FieldErrorf(api.CodeTooLarge, "depth", "a listing has at most %d entries; list fewer levels at once", api.MaxEntries)
		}
		count++
		return use(entry)
	})
}

// MakeFolder makes the parents too. A path that exists is api.CodeConflict.
func (c *Client) MakeFolder(ctx context.Context, path string) (api.Entry, error) {
	return one[api.Entry](ctx, c, guestwire.Request{Operation: guestwire.OpMakeFolder, Path: []byte(path)})
}

// ChangeEntry sets a path's mode, owner or attributes.
func (c *Client) ChangeEntry(ctx context.Context, path string, change api.EntryChange) (api.Entry, error) {
	return one[api.Entry](ctx, c, guestwire.Request{Operation: guestwire.OpChange, Path: []byte(path), Change: &change})
}

// Move renames a path, also to another file system, and makes the parents of the new one.
func (c *Client) Move(ctx context.Context, from, to string) (api.Entry, error) {
	return one[api.Entry](ctx, c, guestwire.Request{Operation: guestwire.OpMove, Path: []byte(from), Target: []byte(to)})
}

// Delete removes a path with all that is under it, and nothing else.
func (c *Client) Delete(ctx context.Context, path string) error {
	return c.do(ctx, guestwire.Request{Operation: guestwire.OpDelete, Path: []byte(path)})
}

// Watch passes on the changes in a folder until ctx ends or the folder is removed.
func (c *Client) Watch(ctx context.Context, path string, recursive bool, use func(api.FileEvent) error) error {
	request := guestwire.Request{Operation: guestwire.OpWatch, Path: []byte(path), Recursive: recursive}
	return each(ctx, c, request, func(event api.FileEvent, _ int) error { return use(event) })
}

// Sample is what the guest's processes use by their own account, with no time set.
func (c *Client) Sample(ctx context.Context) (api.Sample, error) {
	return one[api.Sample](ctx, c, guestwire.Request{Operation: guestwire.OpSample})
}
