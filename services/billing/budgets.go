package billing

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/ledger"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

const (
	// resendMark comes between a notice's id and what makes a repeat's differ.
	resendMark = "."
	maxResend  = time.Minute
	busTimeout = 5 * time.Second
)

// budgets tells each cell's scheduler about the budgets that are nearly or wholly spent.
type budgets struct {
	view       *ledgerView
	timing     timing
	allowances *allowances

	watch ledger.BudgetWatcher
	// sent has the notices whose facts have not shown up yet, by id.
	sent map[string]sentNotice
}

type sentNotice struct {
	at   time.Time
	wait time.Duration
}

// watchBudgets sends notices and answers nodes until ctx ends.
func watchBudgets(ctx context.Context, view *ledgerView, timing timing) error {
	b := &budgets{view: view, timing: timing, allowances: &allowances{view: view, asked: map[string]time.Time{}}, sent: map[string]sentNotice{}}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return b.run(ctx) })
	group.Go(func() error {
		return retry.Until(ctx, "serving allowances", func() error { return view.bus.ServeAllowances(ctx, b.allowances.answer) })
	})
	return group.Wait()
}

func (b *budgets) run(ctx context.Context) error {
	ticker := time.NewTicker(b.timing.check)
	defer ticker.Stop()
	for {
		if err := retry.Until(ctx, "checking budgets", func() error { return b.check(ctx) }); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
	}
}

func (b *budgets) check(ctx context.Context) error {
	b.allowances.renew(&b.watch)
	// Nearly always nothing is due, so look once before the round trip that catches up with the log.
	var unsent []ledger.Notice
	b.view.Read(func(l *ledger.Ledger) { unsent = b.unsent(l, time.Now()) })
	if len(unsent) == 0 {
		return nil
	}
	// A ledger that is behind counts runs that have ended, against budgets that have been raised.
	ctx, cancel := context.WithTimeout(ctx, busTimeout)
	defer cancel()
	if err := b.view.readCurrent(ctx, func(l *ledger.Ledger, now time.Time) { unsent = b.unsent(l, now) }); err != nil {
		return err
	}
	for _, notice := range unsent {
		if err := b.send(ctx, notice); err != nil {
			return err
		}
	}
	return nil
}

// unsent lists the notices that are due and were not just sent, and forgets those that are settled.
func (b *budgets) unsent(l *ledger.Ledger, now time.Time) []ledger.Notice {
	due := b.watch.Due(l, now)
	isDue := make(map[string]bool, len(due))
	for _, notice := range due {
		isDue[notice.ID] = true
	}
	maps.DeleteFunc(b.sent, func(id string, _ sentNotice) bool { return !isDue[id] })
	return slices.DeleteFunc(due, func(notice ledger.Notice) bool {
		last, sent := b.sent[notice.ID]
		return sent && now.Sub(last.at) < last.wait
	})
}

func (b *budgets) send(ctx context.Context, notice ledger.Notice) error {
	now, wait := time.Now(), b.timing.resend
	// The subject picks a webhook's worker, so one endpoint that is down holds up only one.
	meta := events.Meta{ID: notice.ID, Source: control.NodeSource(control.BillingNode), Subject: recipient(notice.Scope).String(), Time: now}
	if last, again := b.sent[notice.ID]; again {
		// JetStream would drop the same id as a duplicate.
		meta.ID += fmt.Sprint(resendMark, now.UnixNano()/int64(b.timing.resend))
		wait = min(2*last.wait, maxResend)
	}
	var cell string
	b.view.Read(func(l *ledger.Ledger) { cell = l.Directory.CellOfScope(notice.Scope) })
	if _, err := b.view.bus.Append(ctx, eventlog.ObservationSubject(cell, control.BillingNode), control.ObservedBudget.New(meta, notice.BudgetNotice)); err != nil {
		return err
	}
	b.sent[notice.ID] = sentNotice{now, wait}
	return nil
}

// recipient is the scope whose webhook is told about a scope's budget.
func recipient(scope api.Scope) api.Scope {
	if scope.Team != "" {
		return api.Scope{Team: scope.Team}
	}
	return scope
}
