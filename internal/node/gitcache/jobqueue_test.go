package gitcache

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

func TestLateCallersShareTheNextRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, runs := newJobQueue(), 0
		finish, results := make(chan struct{}), make(chan int, 4)
		call := func(ctx context.Context) {
			go func() {
				run, _ := share(ctx, l, "job", func(ctx context.Context) (int, error) {
					runs++
					<-finish
					assert.NoError(t, ctx.Err())
					return runs, nil
				})
				results <- run
			}()
			synctest.Wait()
		}
		first, cancel := context.WithCancel(t.Context())
		call(first)
		call(t.Context())
		call(t.Context())
		cancel()
		assert.Zero(t, <-results)
		close(finish)
		assert.Equal(t, []int{2, 2}, []int{<-results, <-results})
	})
}

func TestARunEndsWhenNobodyWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newJobQueue()
		ctx, cancel := context.WithCancel(t.Context())
		_, err := share(ctx, l, "job", func(ctx context.Context) (int, error) {
			cancel()
			<-ctx.Done()
			return 0, ctx.Err()
		})
		assert.ErrorIs(t, err, context.Canceled)
		synctest.Wait()
		assert.True(t, l.tryLock())
	})
}
