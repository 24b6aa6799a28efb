package rlm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"godel.dev/godel/internal/state/rlmruns"
	"godel.dev/godel/internal/store/rlmstore"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/services/rlm/internal/budget"
	"godel.dev/godel/services/rlm/internal/clock"
	"godel.dev/godel/services/rlm/internal/repl"
)

var (
	errCanceled = errors.New("the run was canceled")
	// errSuspended ends the agents of a run that will be resumed.
	errSuspended = errors.New("the service is stopping")
)

// maxStarts keeps a run that takes the service down from doing so for ever.
const maxStarts = 8

// run is one run, for as long as this process carries it out.
type run struct {
	*service
	rlmruns.Run
	id           string
	request      api.RLM
	journal      *rlmstore.Journal
	gateway      *client.Client
	account      *budget.Account
	interpreters *repl.Interpreters
	// clock times the agents. It stands still while the run waits for a confirmation.
	clock clock.Clock
	// fail ends every agent.
	fail context.CancelCauseFunc
	// stopping are the calls that stop workers.
	stopping sync.WaitGroup
	// texts counts the bytes of the contexts that were given by value.
	texts atomic.Int64
	// usedKeys has the secrets whose use has been logged.
	usedKeys sync.Map
}

// executeRun returns nil once the log has the run's end.
func (s *service) executeRun(ctx context.Context, id string) error {
	journal, err := s.store.Claim(id)
	if err != nil {
		return err
	}
	defer journal.Close()
	r := &run{service: s, Run: s.find(id), id: id, journal: journal, interpreters: repl.NewInterpreters()}
	if r.request = r.View.Request; r.View.State.Ended() {
		return nil
	}
	if r.gateway, err = s.Gateway(id); err != nil {
		return err
	}
	defer r.gateway.Close()
	r.gateway.TraceParent = r.Cause.TraceParent
	ended, err := journal.Find(rlmstore.EndKey(rlmstore.FirstAgent))
	if err != nil {
		return err
	}
	if ended.End == nil {
		// An earlier process may have left some, and without a gateway the run had better stay as it is.
		if err := r.stopWorkers(ctx); err != nil {
			return err
		}
		ended.End = r.produceEnd(ctx)
	}
	// Workers would run on and be billed while the service is down.
	tidying, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if ended.End == nil {
		return errors.Join(errSuspended, r.stopWorkers(tidying), r.report(tidying, r.standing(api.RLMRunning)))
	}
	if err := r.stopWorkers(ctx); err != nil {
		return err
	}
	return r.finish(ctx, *ended.End)
}

// produceEnd returns nil if ctx has ended first.
func (r *run) produceEnd(ctx context.Context) *rlmstore.End {
	thinking, fail := context.WithCancelCause(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, func() { fail(errSuspended) })()
	r.journal.Read(func(tree *rlmstore.Tree) {
		before := tree.Charged(rlmstore.FirstAgent)
		r.fail, r.account = fail, budget.New(r.request.RLMLimits, r.request.ConfirmAbove, before.Calls, before.Cost)
	})
	if r.request.Confirmed {
		r.account.Confirm()
	}
	r.checkMayContinue()
	var watching sync.WaitGroup
	watching.Go(func() { r.watch(thinking) })
	defer watching.Wait()
	defer fail(nil)

	first := &agent{run: r, id: rlmstore.FirstAgent, depth: 1, account: r.account, task: task{
		query: r.request.Query, model: r.request.Model, maxTurns: r.request.MaxTurns, timeout: r.request.Timeout,
	}}
	answer, err := r.runFirstAgent(thinking, first)
	if errors.Is(context.Cause(thinking), errSuspended) && err != nil {
		return nil
	}
	end := outcome(answer, err, errors.Is(err, errCanceled))
	// Without this record the end is still reported, and that is all that is left to do.
	_ = first.note(rlmstore.Record{Key: rlmstore.EndKey(first.id), End: &end})
	return &end
}

// runFirstAgent runs the first agent on the run's context.
func (r *run) runFirstAgent(ctx context.Context, first *agent) (answer string, err error) {
	defer func() {
		if err != nil {
			err = cmp.Or(context.Cause(ctx), err)
		}
	}()
	var starts int
	if r.journal.Read(func(tree *rlmstore.Tree) { starts = tree.Starts }); starts >= maxStarts {
		return "", api.Errorf(api.CodeInternal, "the service has restarted %d times during the run, which got no further and may be the cause", starts)
	}
	whole, err := r.openContext(ctx)
	if err != nil {
		return "", err
	}
	defer whole.Close()
	first.context = whole.Whole()
	if err := first.begin(""); err != nil {
		return "", err
	}
	if answer, err = first.answer(ctx); err != nil {
		return "", err
	}
	// Every read was checked, so a bucket that is down by now is no reason to drop the answer.
	if err := whole.Verify(ctx); api.HasCode(err, api.CodeConflict) {
		return "", err
	}
	return answer, nil
}

func outcome(answer string, err error, canceled bool) rlmstore.End {
	if err == nil {
		return rlmstore.End{State: api.RLMSucceeded, Answer: answer}
	} else if canceled {
		return rlmstore.End{State: api.RLMCanceled}
	}
	fault := api.AsError(err)
	fault.Message = fmt.Sprintf("%.2000s", fault.Message)
	return rlmstore.End{State: api.RLMFailed, Error: fault}
}
