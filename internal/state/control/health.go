package control

import (
	"time"

	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
)

// Events about health, restarts and the fallback chain.
var (
	ObservedProbe = define[ProbeReport](eventwire.KindObservation, "observed.probe")
	// ObservedNeed and ObservedLoss come from the health service, which reports as the node HealthNode.
	ObservedNeed   = define[NeedReport](eventwire.KindObservation, "observed.need")
	ObservedLoss   = define[LossReport](eventwire.KindObservation, "observed.loss")
	BreakerCounted = define[BreakerCount](eventwire.KindInternal, "breaker.counted")
)

// ProbeReport says that a sandbox's probes have begun to pass, or have missed too often.
type ProbeReport struct {
	Ref
	// Failure is the last miss, or "" for a pass.
	Failure string `json:"failure,omitempty"`
}

// Need is what the health service finds a sandbox due for.
type Need string

// The needs.
const (
	// NeedStart ends the back-off of one that waits for its restart.
	NeedStart Need = "start"
	// NeedRestart stops one that is unhealthy.
	NeedRestart    Need = "restart"
	NeedCheckpoint Need = "checkpoint"
)

// NeedReport names a need. One that no longer holds has no effect.
type NeedReport struct {
	Ref
	Need Need `json:"need"`
	// Since is when the wait for it began.
	Since time.Time `json:"since"`
}

// LossReport says that a node has been silent for so long that its sandboxes should start elsewhere.
type LossReport struct {
	Node string `json:"node"`
}

// BreakerCount is a breaker with what it has seen.
type BreakerCount struct {
	api.Breaker
	// Failures are those in a row. Only is the team that they were all of, if there is one.
	Failures int    `json:"failures,omitempty"`
	Only     string `json:"only,omitempty"`
	// Trials are the sandboxes that were let through while it was half open, and Passed those that started.
	Trials []string `json:"trials,omitempty"`
	Passed int      `json:"passed,omitempty"`
}
