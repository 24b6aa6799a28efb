package placement

import (
	"slices"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
)

// BreakerTrials is how many starts must succeed before a half-open breaker closes.
const BreakerTrials = 3

// Breakers has a cell's circuit breakers that have seen a failure. Its JSON is part of checkpoints.
type Breakers map[string]control.BreakerCount

func breakerKey(backend, team string) string { return backend + "/" + team }

// Get returns a team's breaker, or with team "" the one for all teams.
func (b Breakers) Get(backend, team string) (count control.BreakerCount, found bool) {
	count, found = b[breakerKey(backend, team)]
	return count, found
}

// Set records a breaker, or forgets it if it is closed and has no failures.
func (b Breakers) Set(count control.BreakerCount) {
	key := breakerKey(count.Backend, count.Team)
	if count.State == api.BreakerClosed && count.Failures == 0 {
		delete(b, key)
		return
	}
	b[key] = count
}

// For returns the breakers that apply to a team's starts on a backend.
func (b Breakers) For(backend, team string) (counts []control.BreakerCount) {
	if len(b) == 0 {
		return nil
	}
	for _, owner := range []string{"", team} {
		if count, found := b.Get(backend, owner); found {
			counts = append(counts, count)
		}
	}
	return counts
}

// BreakerIsOpen reports whether a breaker keeps a team from starting a sandbox on a backend. A half-open
// one does while it has all the trials that it needs.
func (c *Cluster) BreakerIsOpen(backend, team string) bool {
	return slices.ContainsFunc(c.Breakers.For(backend, team), func(count control.BreakerCount) bool {
		return count.State != api.BreakerClosed && (count.Until.After(c.Now) || count.Passed+len(c.PendingTrials(count)) >= BreakerTrials)
	})
}

// PendingTrials are the breaker's trials that are still starting.
func (c *Cluster) PendingTrials(count control.BreakerCount) []string {
	return slices.DeleteFunc(slices.Clone(count.Trials), func(id string) bool {
		trial := c.Sandbox(id)
		return trial == nil || trial.State != api.Starting || trial.Backend != count.Backend
	})
}
