package control

import (
	"time"

	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
)

// What caps and budgets need beside their facts.
var (
	// CapsLayered follows the member.configured of a member whose caps are not all the operator's.
	CapsLayered = define[MemberLayers](eventwire.KindInternal, "caps.layered")
	// ObservedHold and SandboxHeld say that a node has let go of a sandbox which it had paused by itself.
	ObservedHold = define[Hold](eventwire.KindObservation, "observed.hold")
	SandboxHeld  = define[Hold](eventwire.KindInternal, "sandbox.held")
	// LogRestored passes an ObservedRestore on to the ledger.
	LogRestored = define[RestoreReport](eventwire.KindInternal, "log.restored")
)

// CapLayers are a member's caps by who set them. The lowest of each is in force.
type CapLayers struct {
	Operator          api.Caps `json:"operator,omitzero"`
	OrganisationAdmin api.Caps `json:"organisation_admin,omitzero"`
	TeamAdmin         api.Caps `json:"team_admin,omitzero"`
	// Maker has those that a member or an agent has set for an agent of its own.
	Maker api.Caps `json:"maker,omitzero"`
}

// MemberLayers are the CapLayers of one member.
type MemberLayers struct {
	api.Scope
	CapLayers
}

// Hold is a time in which a node kept a sandbox paused because its allowance had ended.
type Hold struct {
	Ref
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
}

// An allowance is how much longer a sandbox may run before a budget above it is spent. Nodes ask for
// them on core NATS, and pause a sandbox at the end of its allowance even if nobody answers any more.
const (
	AllowanceInterval = 500 * time.Millisecond
	// FirstAllowance is for a sandbox under a budget until its node has had an answer.
	FirstAllowance = 5 * time.Second
)

// AllowanceQuery comes from one run of a node, which DownSince tells from the others.
type AllowanceQuery struct {
	Node      string    `json:"node"`
	DownSince time.Time `json:"down_since,omitzero"`
}

// Allowance is that of some sandboxes of one node. A running sandbox that is in none has no limit.
type Allowance struct {
	Left      time.Duration `json:"left"`
	Sandboxes []string      `json:"sandboxes"`
}
