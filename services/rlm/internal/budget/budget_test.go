package budget

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
)

func TestParallelCallsNeverPassALimit(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			root := New(api.RLMLimits{MaxCalls: 10_000, Budget: 1000, CallBudget: 300}, api.MaxMoney, 0, 100)
			var spent [6]atomic.Int64
			var callers sync.WaitGroup
			for child := range spent {
				account := root.Child(api.MaxMoney, 0)
				for grandchild := range 5 {
					random, own := rand.New(rand.NewPCG(seed, uint64(10*child+grandchild))), account.Child(200, 0)
					callers.Go(func() {
						for {
							settle, err := own.Reserve(t.Context(), 40)
							if err != nil {
								assert.True(t, api.HasCode(err, api.CodeOverBudget), err)
								return
							}
							time.Sleep(time.Duration(random.IntN(100)))
							cost := 1 + random.Int64N(40)
							spent[child].Add(cost)
							settle(api.Money(cost))
						}
					})
				}
			}
			callers.Wait()
			total := int64(100)
			for child := range spent {
				total += spent[child].Load()
				assert.LessOrEqual(t, spent[child].Load(), int64(300))
			}
			assert.LessOrEqual(t, total, int64(1000))
			assert.Greater(t, total, int64(1000-40), "a call is refused only if it could never fit")
		})
	}
}

func TestConfirmationIsAskedForOnlyWhenNeeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var made atomic.Int32
		root := New(api.DefaultRLMLimits, 100, 0, 0)
		call := func(cost api.Money) {
			settle, err := root.Reserve(t.Context(), 60)
			assert.NoError(t, err)
			made.Add(1)
			settle(cost)
		}
		settle, err := root.Reserve(t.Context(), 60)
		require.NoError(t, err)
		go call(40)
		synctest.Wait()
		settle(10)
		synctest.Wait()
		assert.EqualValues(t, 1, made.Load(), "it fitted once the other was settled")

		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = root.Reserve(brief, 60)
		assert.Error(t, err)
		assert.False(t, root.NeedsConfirmation(), "the call that needed it has gone")

		go call(1)
		go call(1)
		synctest.Wait()
		assert.EqualValues(t, 1, made.Load())
		assert.True(t, root.NeedsConfirmation())
		root.Confirm()
		synctest.Wait()
		assert.EqualValues(t, 3, made.Load())
	})
}
