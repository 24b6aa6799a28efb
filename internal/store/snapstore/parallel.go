package snapstore

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
)

func each[T any](ctx context.Context, items []T, do func(T) error) error {
	for _, item := range items {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := do(item); err != nil {
			return err
		}
	}
	return nil
}

// inParallel stops at the first error.
func inParallel[T any](ctx context.Context, atOnce int, items []T, do func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for _, item := range items {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return do(ctx, item)
		})
	}
	return group.Wait()
}

// eachInBatches is each on two threads, for items that take a few system calls. The threads get runs of
// neighbours, so they seldom wait for one folder's lock.
func eachInBatches[T any](ctx context.Context, items []T, do func(T) error) error {
	const run = 12
	if len(items) <= run {
		return each(ctx, items, do)
	}
	return inParallel(ctx, 2, slices.Collect(slices.Chunk(items, run)), func(ctx context.Context, items []T) error { return each(ctx, items, do) })
}
