// Package models stands between the runs and the models' servers: it keeps to each model's rate, stops
// calling one that keeps failing, and remembers replies.
package models

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/sony/gobreaker/v2"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/services/rlm/internal/llm"
)

// A breaker opens after that many failed calls in a row, each of which was tried again, and stays open
// for that long. Then a few trial calls decide.
const (
	breakerFailures = 5
	breakerPause    = time.Minute
	breakerTrials   = 3
)

// Complete is llm.Complete, or what stands in for it in a test.
type Complete func(ctx context.Context, model api.Model, key string, prompt llm.Prompt) (llm.Reply, error)

// Gates has a gate for each model and key. It is safe for concurrent use.
type Gates struct {
	Complete Complete

	mutex sync.Mutex
	gates map[[2]string]*Gate
}

// Gate is the way to one model with one key, so that one team's spent key holds up no other's.
type Gate struct {
	complete Complete
	settings settings
	rate     *rate.Limiter
	parallel *semaphore.Weighted
	breaker  *gobreaker.CircuitBreaker[llm.Reply]
}

// settings are those whose change makes a new gate.
type settings struct {
	url, id        string
	rate, parallel int
}

// For returns the gate to a model for the key of that owner.
func (g *Gates) For(model api.Model, keyOwner string) *Gate {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	name, wanted := [2]string{model.Name, keyOwner}, settings{model.URL, model.ID, model.MaxRate, cmp.Or(model.MaxParallel, api.DefaultMaxParallel)}
	if gate := g.gates[name]; gate != nil && gate.settings == wanted {
		return gate
	}
	gate := &Gate{complete: g.Complete, settings: wanted, rate: rate.NewLimiter(rate.Inf, 0), parallel: semaphore.NewWeighted(int64(wanted.parallel))}
	if wanted.rate > 0 {
		// Providers count by the second too, so a minute's calls must not come at once.
		gate.rate = rate.NewLimiter(rate.Limit(wanted.rate)/60, max(wanted.rate/60, 1))
	}
	gate.breaker = gobreaker.NewCircuitBreaker[llm.Reply](gobreaker.Settings{
		MaxRequests: breakerTrials, Timeout: breakerPause,
		ReadyToTrip: func(counts gobreaker.Counts) bool { return counts.ConsecutiveFailures >= breakerFailures },
		IsExcluded:  func(err error) bool { return errors.Is(err, ErrCutOff) || isCallersFault(err) },
	})
	if g.gates == nil {
		g.gates = map[[2]string]*Gate{}
	}
	g.gates[name] = gate
	return gate
}

// ErrCutOff is in the error of a call that was given up on its way, and that its provider may charge for.
var ErrCutOff = errors.New("the call was cut off")

func isCallersFault(err error) bool {
	refusal, refused := errors.AsType[*llm.Refusal](err)
	return refused && refusal.Status < http.StatusInternalServerError && refusal.Status != http.StatusTooManyRequests && refusal.Status != http.StatusRequestTimeout
}

// Call waits for its turn. No error has the key in it.
func (g *Gate) Call(ctx context.Context, model api.Model, key string, prompt llm.Prompt) (llm.Reply, error) {
	if g.parallel.Acquire(ctx, 1) != nil {
		return llm.Reply{}, context.Cause(ctx)
	}
	defer g.parallel.Release(1)
	if err := g.rate.Wait(ctx); err != nil {
		return llm.Reply{}, cmp.Or(context.Cause(ctx), err)
	}
	reply, err := g.attempt(ctx, model, key, prompt)
	// The trial calls are out, and will say in a moment.
	for errors.Is(err, gobreaker.ErrTooManyRequests) {
		select {
		case <-ctx.Done():
			return reply, context.Cause(ctx)
		case <-time.After(100 * time.Millisecond):
			reply, err = g.attempt(ctx, model, key, prompt)
		}
	}
	code := api.CodeUnavailable
	switch {
	case err == nil || errors.Is(err, ErrCutOff):
		return reply, err
	case errors.Is(err, gobreaker.ErrOpenState):
		return reply, api.Errorf(code, "model %s has failed %d times in a row, and is not called for up to %s", model.Name, breakerFailures, breakerPause)
	case isCallersFault(err):
		code = api.CodeInvalid
	}
	complaint := err.Error()
	if key != "" {
		complaint = strings.ReplaceAll(complaint, key, "[the key]")
	}
	return reply, api.Errorf(code, "model %s: %s", model.Name, complaint)
}

func (g *Gate) attempt(ctx context.Context, model api.Model, key string, prompt llm.Prompt) (llm.Reply, error) {
	return g.breaker.Execute(func() (llm.Reply, error) {
		reply, err := g.complete(ctx, model, key, prompt)
		if err != nil && ctx.Err() != nil {
			err = errors.Join(context.Cause(ctx), ErrCutOff)
		}
		return reply, err
	})
}
