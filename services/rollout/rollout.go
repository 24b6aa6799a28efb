// Package rollout judges rollouts' stages, and moves the sandboxes that a rollout or a drain wants elsewhere.
//
// Schedulers keep the rollouts and steer new sandboxes; this service only says what is due, for every
// cell, from a fold of the log. While it is down each rollout stays at its stage. Replicas need no leader.
package rollout

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/service/adviser"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/service/telemetry"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/rollout/internal/plan"
)

// Config is what the service needs.
type Config struct {
	Bus *eventlog.Bus
	// Ready is called once the log has been read.
	Ready func()
}

// progressInterval keeps counts that change with every start from filling the log.
const progressInterval = time.Second

// Run serves until ctx ends.
func Run(ctx context.Context, config Config) error {
	if err := config.Bus.SetUp(ctx); err != nil {
		return err
	}
	restore := func(stored **plan.State) *plan.State {
		if stored == nil {
			return plan.New()
		}
		return *stored
	}
	fold, err := eventlog.LoadFold(ctx, config.Bus, "rollout", plan.Version, restore, func(state *plan.State, event events.Event) {
		if err := state.Apply(event); err != nil {
			slog.Error("skipping an event that cannot be read", "error", err)
		}
	})
	if err != nil {
		return err
	}
	defer telemetry.OfferLag("rollout", fold.Lag)()
	adviser := adviser.Adviser[*plan.State]{Bus: config.Bus, Name: control.RolloutNode, Fold: fold, Find: find}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return fold.Follow(ctx) })
	group.Go(func() error { return adviser.Run(ctx) })
	config.Ready()
	return group.Wait()
}

func find(state *plan.State, now time.Time) (found []adviser.Advice) {
	moves, stages := state.Due(now)
	for _, stage := range stages {
		if stage.Verdict != "" || now.Sub(state.Stats[stage.Rollout].LoggedAt) >= progressInterval {
			// Rollouts are configuration, which the default cell authors.
			found = append(found, adviser.For(api.DefaultCell, control.ObservedStage, stage.Rollout, stage))
		}
	}
	for _, move := range moves {
		found = append(found, adviser.For(move.Cell, control.ObservedMisplaced, move.ID, move.MisplacedReport))
	}
	return found
}
