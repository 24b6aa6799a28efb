package rlm

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/internal/store/rlmstore"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/services/rlm/internal/repl"
)

const (
	// queueTimeout is how long a child stays in the queue of a full cluster before it would rather borrow.
	queueTimeout = 500 * time.Millisecond
	callTimeout  = 30 * time.Second
)

// acquireSandbox spawns the agent's sandbox. While that has to wait, the agent's ancestors may hold the very
// room that it waits for. So each lends its own sandbox to one child at a time, and the tree always moves.
func (a *agent) acquireSandbox(ctx context.Context) (rlmstore.Place, error) {
	sandbox, err := a.spawn(ctx)
	if err != nil {
		return rlmstore.Place{}, err
	}
	own := rlmstore.Place{Sandbox: sandbox.ID}
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	started := make(chan error, 1)
	go func() { started <- a.awaitRunning(waiting, own.Sandbox) }()
	for isStuck := sandbox.State == api.Queued && sandbox.Reason == api.ReasonNoQuota; ; {
		var loan chan<- struct{}
		var timeout <-chan time.Time
		if a.lender != nil && isStuck {
			loan = a.lender.loan
		} else if a.lender != nil {
			timeout = time.After(queueTimeout)
		}
		select {
		case err := <-started:
			return own, err
		case loan <- struct{}{}:
			a.stopSoon(own.Sandbox)
			return rlmstore.Place{Sandbox: a.lender.place.Sandbox, Borrowed: true}, nil
		case <-timeout:
			sandbox, err := a.gateway.Get(ctx, own.Sandbox)
			isStuck = err == nil && sandbox.State == api.Queued
		}
	}
}

// spawn sees each attempt through, so that no sandbox comes to be after its run has been swept.
func (a *agent) spawn(ctx context.Context) (api.Sandbox, error) {
	request, options := a.request.Worker(a.run.id), client.SpawnOptions{Key: rand.Text(), NoWait: true}
	// This ends it if the service does not come back.
	request.TTL, request.Note = a.timeout+api.Duration(2*confirmTimeout), map[string]string{"agent": a.id}
	for pause := backoff.New(100*time.Millisecond, 2*time.Second); ; {
		if err := context.Cause(ctx); err != nil {
			return api.Sandbox{}, err
		}
		attempt, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
		sandbox, err := a.gateway.Spawn(attempt, request, options)
		isLate := attempt.Err() != nil
		if cancel(); err == nil || sandbox.ID != "" {
			return sandbox, nil
		} else if !isLate && !api.AsError(err).Retryable {
			return sandbox, fmt.Errorf("the worker's sandbox: %w", err)
		}
		_ = pause.Wait(ctx)
	}
}

func (r *run) awaitRunning(ctx context.Context, id string) error {
	switch sandbox, err := r.gateway.WaitRunning(ctx, id); {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return fmt.Errorf("%w: %w", repl.ErrLost, err)
	case sandbox.Error != nil && !sandbox.Error.Retryable:
		return fmt.Errorf("the worker's sandbox %s: %w", id, sandbox.Error)
	case sandbox.State.Ended():
		return fmt.Errorf("%w: %s", repl.ErrLost, sandbox.Reason)
	}
	return nil
}

// stopSoon may fail, since stopWorkers comes after it.
func (r *run) stopSoon(id string) {
	r.stopping.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		_, _ = r.gateway.Stop(ctx, id, client.StopOptions{Grace: new(api.Duration), NoWait: true})
	})
}

// stopWorkers stops every sandbox of the run, also those of an earlier process. It waits for their ends
// only so long, since a node may be silent.
func (r *run) stopWorkers(ctx context.Context) error {
	r.stopping.Wait()
	left, err := r.gateway.List(ctx, api.Selector{Labels: []string{api.RLMLabel + "=" + r.id}})
	if err != nil {
		return err
	}
	bounded, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var stops errgroup.Group
	stops.SetLimit(32)
	for _, sandbox := range left {
		stops.Go(func() (err error) {
			if sandbox.State != api.Stopping {
				_, err = r.gateway.Stop(ctx, sandbox.ID, client.StopOptions{Grace: new(api.Duration), NoWait: true})
			}
			if err == nil {
				_, _ = r.gateway.Wait(bounded, sandbox.ID)
			}
			return err
		})
	}
	return stops.Wait()
}
