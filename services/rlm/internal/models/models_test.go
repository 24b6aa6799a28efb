package models

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/services/rlm/internal/llm"
)

// callAll makes calls of a second each side by side, and returns how long that took.
func callAll(t *testing.T, gates *Gates, model api.Model, count int) time.Duration {
	began := time.Now()
	var calls sync.WaitGroup
	for range count {
		calls.Go(func() {
			_, err := gates.For(model, "").Call(t.Context(), model, "", llm.Prompt{})
			assert.NoError(t, err)
		})
	}
	calls.Wait()
	return time.Since(began)
}

func slowGates(broken *atomic.Bool) *Gates {
	return &Gates{Complete: func(context.Context, api.Model, string, llm.Prompt) (llm.Reply, error) {
		if time.Sleep(time.Second); broken.Load() {
			return llm.Reply{}, &llm.Refusal{Status: 503}
		}
		return llm.Reply{}, nil
	}}
}

func TestRateAndParallelCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gates := slowGates(new(atomic.Bool))
		assert.Equal(t, time.Second, callAll(t, gates, api.Model{}, 100))
		assert.Equal(t, 25*time.Second, callAll(t, gates, api.Model{MaxParallel: 4}, 100))
		assert.InDelta(t, 61, callAll(t, gates, api.Model{MaxRate: 30}, 31).Seconds(), 0.001)
	})
}

func TestBreakerOpensForOneKeyAndCloses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var broken atomic.Bool
		gates, model := slowGates(&broken), api.Model{Name: "m"}
		call := func(owner string) error {
			_, err := gates.For(model, owner).Call(t.Context(), model, "", llm.Prompt{})
			return err
		}
		broken.Store(true)
		for range breakerFailures {
			assert.ErrorContains(t, call(""), "503")
		}
		broken.Store(false)
		assert.ErrorContains(t, call(""), "is not called")
		assert.NoError(t, call("another team"))
		time.Sleep(breakerPause)
		assert.InDelta(t, 2, callAll(t, gates, model, 20).Seconds(), 0.2, "the others wait for the trial calls")
	})
}
