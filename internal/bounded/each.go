package bounded

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// Each calls do with every item and its index, at most limit at once, and returns
// the first error. That error cancels the context of the other calls.
func Each[T any](ctx context.Context, limit int, items []T, do func(ctx context.Context, i int, item T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for i, item := range items {
		group.Go(func() error { return do(ctx, i, item) })
	}
	return group.Wait()
}

// Map returns what do gives for each item, in the items' order, with at most limit calls at once.
func Map[T, R any](limit int, items []T, do func(T) R) []R {
	results := make([]R, len(items))
	_ = Each(context.Background(), limit, items, func(_ context.Context, i int, item T) error {
		results[i] = do(item)
		return nil
	})
	return results
}
