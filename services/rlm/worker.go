package rlm

import (
	"context"
	"fmt"
	"time"

	"godel.dev/godel/internal/store/rlmstore"
	"godel.dev/godel/services/rlm/internal/repl"
)

// worker is an agent's sandbox and the REPL in it, for one pass through its turns.
type worker struct {
	agent *agent
	// ctx ends when the worker is dismissed.
	ctx    context.Context
	cancel context.CancelFunc
	// ready is closed once place, repl and fault are first set.
	ready chan struct{}
	place rlmstore.Place
	repl  *repl.REPL
	fault error
	// loan is full while a child runs in this worker's sandbox.
	loan chan struct{}
	// asked counts the calls that its code has made, by their digests.
	asked map[string]int
}

// startWorker gets a worker ready while the model thinks about its first reply.
func (a *agent) startWorker(ctx context.Context) *worker {
	w := &worker{agent: a, ready: make(chan struct{}), loan: make(chan struct{}, 1), asked: map[string]int{}}
	w.ctx, w.cancel = context.WithCancel(ctx)
	go func() {
		defer close(w.ready)
		if w.place, w.fault = a.acquireSandbox(w.ctx); w.fault == nil {
			w.fault = w.start()
		}
		if w.fault == nil {
			w.fault = a.note(rlmstore.Record{Place: &w.place})
		}
	}()
	return w
}

func (w *worker) start() (err error) {
	if w.repl, err = w.agent.interpreters.Start(w.ctx, w.agent.gateway, w.place.Sandbox, w.agent.context, w); err != nil {
		return fmt.Errorf("sandbox %s: %w", w.place.Sandbox, err)
	}
	return nil
}

// await returns when there is a REPL, which is a new one if the last has gone.
func (w *worker) await() error {
	if <-w.ready; w.fault == nil && w.repl == nil {
		w.fault = w.start()
	}
	return w.fault
}

func (w *worker) run(code string) (repl.Outcome, error) {
	outcome, err := w.repl.Run(code, time.Duration(w.agent.request.BlockTimeout))
	if outcome.Reset {
		w.forget()
	}
	return outcome, err
}

// forget ends the REPL, with all that it has started.
func (w *worker) forget() {
	if <-w.ready; w.repl != nil {
		w.repl.Kill()
		w.repl = nil
	}
}

func (w *worker) stop() {
	w.cancel()
	if <-w.ready; w.place.Borrowed {
		w.forget()
		<-w.agent.lender.loan
		return
	}
	if w.repl != nil {
		w.repl.Close()
	}
	if w.place.Sandbox != "" {
		w.agent.stopSoon(w.place.Sandbox)
	}
}
