package control

import (
	"strings"
	"time"

	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Observations, from a node to the scheduler.
var (
	// ObservedInventory is the first thing that a driver says after it starts.
	ObservedInventory = define[Inventory](eventwire.KindObservation, "observed.inventory")
	ObservedStart     = define[StartReport](eventwire.KindObservation, "observed.start")
	// ObservedExit says that the job is over or the guest is gone. The files are still there.
	ObservedExit = define[EndReport](eventwire.KindObservation, "observed.exit")
	// ObservedEnd says that no command of the sandbox runs any more. If its work is pending, a second one follows.
	ObservedEnd = define[EndReport](eventwire.KindObservation, "observed.end")
	// ObservedBudget comes from the billing service, which reports as the node BillingNode.
	ObservedBudget = define[api.BudgetNotice](eventwire.KindObservation, "observed.budget")
	// Heartbeat travels on core NATS and is not stored.
	Heartbeat = define[api.Node](eventwire.KindObservation, "observed.heartbeat")
)

// HeartbeatInterval is how often a node says that it is alive.
const HeartbeatInterval = time.Second

// Inventory is a node with every sandbox of which it holds processes or files.
type Inventory struct {
	Node      api.Node `json:"node"`
	Sandboxes []Ref    `json:"sandboxes"`
	// Paused has the ids of those that it holds still.
	Paused []string `json:"paused,omitempty"`
	// SetAside names the instances that may hold work, but of which it has no record.
	SetAside []string `json:"set_aside,omitempty"`
	// DownSince is when the node's last run ended, if it has had one.
	DownSince time.Time `json:"down_since,omitzero"`
	// Allowances says that it asks for allowances, and holds its sandboxes to them.
	Allowances bool `json:"allowances,omitempty"`
}

// StartReport says that a sandbox takes commands.
type StartReport struct {
	Ref
	Commit string `json:"commit,omitempty"`
	Warm   bool   `json:"warm,omitempty"`
	// Instance is the driver's name for it.
	Instance string `json:"instance,omitempty"`
	// Warnings are as in api.Sandbox.
	Warnings []string `json:"warnings,omitempty"`
}

// EndReport says how a sandbox ended. Error is set if it failed.
type EndReport struct {
	Ref
	Reason api.Reason     `json:"reason,omitempty"`
	Error  *api.Error     `json:"error,omitempty"`
	Result *api.JobResult `json:"result,omitempty"`
	Work   *api.Work      `json:"work,omitempty"`
	// Snapshot is the outcome of the stop order's Capture.
	Snapshot *SnapshotReport `json:"snapshot,omitempty"`
	// Unconfirmed is set in the report of an exit that answers such a stop order.
	Unconfirmed bool `json:"unconfirmed,omitempty"`
	// ExitCode is the job's, in the report of its exit.
	ExitCode int `json:"exit_code,omitempty"`
	// LastAlive is set for a sandbox that was found dead after the node restarted.
	LastAlive time.Time `json:"last_alive,omitzero"`
	// Commit repeats the StartReport's, which a sandbox that is stopped early may never have sent.
	Commit string `json:"commit,omitempty"`
}

// The names under which services report as if they were nodes. No driver can have them.
const (
	BillingNode  = "_billing"
	HealthNode   = "_health"
	RLMNode      = "_rlm"
	RolloutNode  = "_rollout"
	SnapshotNode = "_snapshot"
)

const nodeSourcePrefix = "/godel/node/"

// NodeSource is the source of a node's events.
func NodeSource(node string) string { return nodeSourcePrefix + node }

// NodeOf is the node that an observation came from.
func NodeOf(observation events.Event) string {
	return strings.TrimPrefix(observation.Source, nodeSourcePrefix)
}
