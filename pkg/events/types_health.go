package events

import (
	"time"

	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
)

// Events about health and restarts.
var (
	SandboxHealthy   = define[api.Sandbox](eventwire.KindFact, "sandbox.healthy")
	SandboxUnhealthy = define[api.Sandbox](eventwire.KindFact, "sandbox.unhealthy")
	// SandboxRestarting says that a queued sandbox's back-off is over.
	SandboxRestarting = define[api.Sandbox](eventwire.KindFact, "sandbox.restarting")
)

// Events about the fallback chain.
var (
	FallbackTaken  = define[api.Hop](eventwire.KindFact, "fallback.taken")
	BreakerChanged = define[api.Breaker](eventwire.KindFact, "breaker.changed")
)

// PlacementAttempts is what has been tried so far to start a sandbox on a node.
type PlacementAttempts struct {
	// Prefer is a backend that comes before its chain.
	Prefer string `json:"prefer,omitempty"`
	// ExactTemplate says that the request named its template's version, which no rollout changes.
	ExactTemplate bool `json:"exact_template,omitempty"`
	// Refused are the backends that have failed to start it in this round, and Round counts those before.
	Refused []string `json:"refused,omitempty"`
	Round   int      `json:"round,omitempty"`
	// Lap orders the tasks of batches in their team's queue, from 1. Other sandboxes go before them all.
	Lap uint64 `json:"lap,omitempty"`
	// NotBefore keeps it in the queue.
	NotBefore time.Time `json:"not_before,omitzero"`
}
