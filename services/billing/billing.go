// Package billing keeps the ledger: it answers usage queries, tells the scheduler when a budget is
// nearly or wholly spent, gives nodes their sandboxes' allowances, and calls the budgets' webhooks.
//
// It folds decisions in the log's order and at its own pace, so it never holds up the scheduler; when
// it is behind, answers and notices wait until it has caught up. Notices go into the log, a scope's
// alert before its exhaustion, and again until the scheduler has made facts of them. Webhooks are
// called from there, at least once and for each team in order; those that wait stay in the log.
// Replicas derive the same ids for the same notices, and share the queries and the webhooks.
package billing

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/service/telemetry"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Config is what the service needs.
type Config struct {
	// Bus is connected to the services' account.
	Bus *eventlog.Bus
	// WebhookSecret returns "whsec_" and the base64 key of an organisation's or a team's webhook.
	WebhookSecret func(api.Scope) string
	// Ready, if set, is called once the log has been read and queries are answered.
	Ready func()
}

// timing has the service's delays.
type timing struct {
	check time.Duration
	// resend is how long a notice's fact is first waited for.
	resend  time.Duration
	webhook []time.Duration
}

var defaultTiming = timing{
	check: 200 * time.Millisecond, resend: 2 * time.Second,
	webhook: []time.Duration{time.Second, 5 * time.Second, 15 * time.Second, time.Minute, 2 * time.Minute, 4 * time.Minute},
}

// Run serves until ctx ends.
func Run(ctx context.Context, config Config) error { return run(ctx, config, defaultTiming) }

// Watch is the part of Run that enforces budgets. It runs beside a scheduler whose process has no billing
// service, so that whenever a sandbox can start, somebody watches its budgets.
func Watch(ctx context.Context, bus *eventlog.Bus) error {
	if err := bus.SetUp(ctx); err != nil {
		return err
	}
	view, err := loadLedger(ctx, bus)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return view.Follow(ctx) })
	group.Go(func() error { return watchBudgets(ctx, view, defaultTiming) })
	return group.Wait()
}

func run(ctx context.Context, config Config, timing timing) error {
	if err := config.Bus.SetUp(ctx); err != nil {
		return err
	}
	view, err := loadLedger(ctx, config.Bus)
	if err != nil {
		return err
	}
	defer telemetry.Offer(view.reportSpend)()
	defer telemetry.OfferLag("billing", view.Lag)()
	ready := config.Ready
	if ready == nil {
		ready = func() {}
	}
	webhooks := newWebhooks(view, config.WebhookSecret)
	consumer := events.Consumer{
		Stream: eventlog.LogStream, Name: "billing-webhooks-" + api.DefaultCell, Subjects: []string{eventlog.ObservationSubject("*", control.BillingNode)},
		Workers: webhookWorkers, Backoff: timing.webhook,
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return view.Follow(ctx) })
	group.Go(func() error { return watchBudgets(ctx, view, timing) })
	group.Go(func() error {
		return retry.Until(ctx, "calling webhooks", func() error { return config.Bus.Consume(ctx, consumer, webhooks.deliver) })
	})
	group.Go(func() error {
		return retry.Until(ctx, "serving usage queries", func() error { return config.Bus.ServeUsage(ctx, view.report, ready) })
	})
	return group.Wait()
}
