// Package scheduler is the one author of sandbox state in a cell. It reads requests, observations
// and heartbeats, and commits what its pure core decides to the log.
//
// Ordering: each team's requests, and the observations, are acted on in order and exactly once,
// because the log entry that holds a decision also records its input as read. Inputs that wait
// while an entry is written share the next one. Back-pressure: inputs stay in their streams until
// the scheduler has room for them.
//
// Of a cell's schedulers one leads. The others fold its decisions, and the first to find it gone
// commits its own election. Only the log's fence keeps two from deciding at once, so a wrong guess
// costs time and nothing else.
package scheduler

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/store/vault"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/services/scheduler/internal/core"
)

// Config is what a scheduler needs.
type Config struct {
	Bus  *eventlog.Bus
	Cell string
	// Sealer encrypts the values of variables and headers before they are logged.
	Sealer *vault.Sealer
	// ConnectTeam returns a new connection to the account in which a team reads its facts. It is
	// called for each team at the start, when a team is added or its credentials change, and again if it failed.
	// Calls for different teams may overlap.
	ConnectTeam func(api.Team) (*eventlog.Bus, error)
	// Ready is called once requests can be published and facts consumed, in a standby too.
	Ready func()
}

// Run schedules until ctx ends.
func Run(ctx context.Context, config Config) error {
	if err := config.Bus.SetUp(ctx); err != nil {
		return err
	}
	checkpoints := eventlog.NewCheckpoints[checkpoint](config.Bus, "scheduler-"+config.Cell, core.Version)
	defer checkpoints.Wait()
	relay := eventlog.NewRelay(config.Bus, config.Cell)
	defer relay.Close()
	config.Ready = sync.OnceFunc(config.Ready)
	accounts := newAccounts(config, relay)

	var group errgroup.Group
	group.Go(func() error { return accounts.run(ctx) })
	// A term ends on any fault, the loss of the fence to another scheduler among them. Its state may
	// be ahead of the log by then, so the next term starts from the log again.
	group.Go(func() error {
		for {
			if err := retry.Until(ctx, "scheduling", func() error { return runTerm(ctx, config, checkpoints, accounts) }); err != nil {
				return err
			}
		}
	})
	return group.Wait()
}

// checkpoint is a State with how far the other cells' configuration has been copied into it.
type checkpoint struct {
	*core.State
	Copied uint64 `json:"copied,omitempty"`
}
