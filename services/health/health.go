// Package health times restarts and checkpoints, stops sandboxes that are unhealthy, and finds nodes lost.
//
// Nodes run the probes and schedulers act; this service only says what is due, for every cell. While
// it is down, sandboxes that are well go on and those that have ended wait. Replicas need no leader.
package health

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/internal/service/adviser"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/service/telemetry"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/health/internal/policy"
)

// DefaultNodeTimeout is how long a silent node is waited for.
const DefaultNodeTimeout = 30 * time.Second

// Config is what the service needs.
type Config struct {
	Bus *eventlog.Bus
	// NodeTimeout counts from when the log has a node silent.
	NodeTimeout time.Duration
	// Ready is called once the log has been read.
	Ready func()
}

// Run serves until ctx ends.
func Run(ctx context.Context, config Config) error {
	if err := config.Bus.SetUp(ctx); err != nil {
		return err
	}
	fold, err := eventlog.LoadFold(ctx, config.Bus, "health", policy.Version, policy.Restore, func(state policy.State, event events.Event) {
		if err := state.Apply(event); err != nil {
			slog.Error("skipping an event that cannot be read", "error", err)
		}
	})
	if err != nil {
		return err
	}
	defer telemetry.OfferLag("health", fold.Lag)()
	nodes := &watchdog{timeout: cmp.Or(config.NodeTimeout, DefaultNodeTimeout), misses: map[string]int{}}
	adviser := adviser.Adviser[policy.State]{Bus: config.Bus, Name: control.HealthNode, Fold: fold, Find: func(state policy.State, now time.Time) (found []adviser.Advice) {
		for name, node := range state.Silent {
			if !node.Lost && nodes.isLost(name) {
				found = append(found, adviser.For(node.Cell, control.ObservedLoss, name, control.LossReport{Node: name}))
			}
		}
		for _, due := range state.Due(now) {
			found = append(found, adviser.For(due.Cell, control.ObservedNeed, due.ID, due.NeedReport))
		}
		return found
	}}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return fold.Follow(ctx) })
	group.Go(func() error { return adviser.Run(ctx) })
	group.Go(func() error { return nodes.run(ctx, fold) })
	group.Go(func() error {
		return retry.Until(ctx, "listening for heartbeats", func() error {
			return config.Bus.WatchHeartbeats(ctx, "*", func(node api.Node) { nodes.reset(node.Name) })
		})
	})
	config.Ready()
	return group.Wait()
}
