package events

import (
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
)

// Events about moving sandboxes.
var (
	MigrateRequest = define[api.Migrate](eventwire.KindRequest, "migrate")
	// DrainRequest, RolloutRequest and SteerRequest are the operator's, and so come through the gateway.
	DrainRequest   = define[api.Drain](eventwire.KindRequest, "drain")
	RolloutRequest = define[api.NewRollout](eventwire.KindRequest, "rollout")
	SteerRequest   = define[api.Steer](eventwire.KindRequest, "steer")

	SandboxMigrating = define[api.Sandbox](eventwire.KindFact, "sandbox.migrating")
	SandboxMigrated  = define[api.Sandbox](eventwire.KindFact, "sandbox.migrated")
	// SandboxStayed says that a migration has failed.
	SandboxStayed       = define[api.Sandbox](eventwire.KindFact, "sandbox.stayed")
	IsolationOverridden = define[api.Override](eventwire.KindFact, "isolation.overridden")
	DrainChanged        = define[api.Draining](eventwire.KindFact, "drain.changed")
	RolloutStarted      = define[api.Rollout](eventwire.KindFact, "rollout.started")
	// RolloutChanged has a new state or stage, and RolloutProgressed only new counts.
	RolloutChanged    = define[api.Rollout](eventwire.KindFact, "rollout.changed")
	RolloutProgressed = define[api.Rollout](eventwire.KindFact, "rollout.progressed")
	RolloutRemoved    = define[api.Rollout](eventwire.KindFact, "rollout.removed")
)
