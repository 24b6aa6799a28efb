package events

import (
	"time"

	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
)

// Requests, which teams publish.
var (
	SpawnRequest  = define[api.Spawn](eventwire.KindRequest, "spawn")
	StopRequest   = define[api.Stop](eventwire.KindRequest, "stop")
	PauseRequest  = define[api.Target](eventwire.KindRequest, "pause")
	ResumeRequest = define[api.Target](eventwire.KindRequest, "resume")
	// PulledRequest says that an ended sandbox's work has been fetched, and so may expire.
	PulledRequest = define[api.Target](eventwire.KindRequest, "pulled")
	UsageRequest  = define[api.Spend](eventwire.KindRequest, "usage")
	TokenRequest  = define[api.NewToken](eventwire.KindRequest, "token")
	RevokeRequest = define[api.Target](eventwire.KindRequest, "revoke")
	// VoidRequest is the operator's, and so comes through the gateway.
	VoidRequest = define[api.Void](eventwire.KindRequest, "usage-void")
	// ApplyRequest sets things whole. TeamRequest and OrganisationRequest set only the fields that
	// their data has. All three are the operator's, and so come through the gateway.
	ApplyRequest        = define[api.Config](eventwire.KindRequest, "apply")
	TeamRequest         = define[api.Team](eventwire.KindRequest, "team")
	OrganisationRequest = define[api.Organisation](eventwire.KindRequest, "organisation")
)

// Facts, which a team reads.
var (
	SandboxQueued   = define[Admission](eventwire.KindFact, "sandbox.queued")
	SandboxStarting = define[api.Sandbox](eventwire.KindFact, "sandbox.starting")
	SandboxRunning  = define[api.Sandbox](eventwire.KindFact, "sandbox.running")
	SandboxPaused   = define[api.Sandbox](eventwire.KindFact, "sandbox.paused")
	SandboxResumed  = define[api.Sandbox](eventwire.KindFact, "sandbox.resumed")
	SandboxStopping = define[Stopping](eventwire.KindFact, "sandbox.stopping")
	SandboxStopped  = define[api.Sandbox](eventwire.KindFact, "sandbox.stopped")
	SandboxFailed   = define[api.Sandbox](eventwire.KindFact, "sandbox.failed")
	// SandboxFinished comes once for every job that was admitted, however it ended, when git has read its work.
	SandboxFinished = define[api.Sandbox](eventwire.KindFact, "sandbox.finished")
	// SandboxSaved says that a paused sandbox's snapshot is stored, that a failed save has succeeded, or
	// that git has read the work of one that has ended and is no job.
	SandboxSaved = define[api.Sandbox](eventwire.KindFact, "sandbox.saved")
	// SandboxPulled says that an ended sandbox's work has been fetched, and SandboxExpired that it is no longer kept.
	SandboxPulled  = define[api.Sandbox](eventwire.KindFact, "sandbox.pulled")
	SandboxExpired = define[api.Sandbox](eventwire.KindFact, "sandbox.expired")
	// SandboxDiscarded says that an ended sandbox's files were deleted on request.
	SandboxDiscarded = define[api.Sandbox](eventwire.KindFact, "sandbox.discarded")
	RequestRejected  = define[Rejection](eventwire.KindFact, "request.rejected")
	// RequestRepeated answers a request whose effect was there already, with the sandbox as it is now.
	RequestRepeated = define[api.Sandbox](eventwire.KindFact, "request.repeated")
	ExecStarted     = define[Execution](eventwire.KindFact, "exec.started")
	ExecFinished    = define[Execution](eventwire.KindFact, "exec.finished")

	UsageRecorded   = define[api.Spent](eventwire.KindFact, "usage.recorded")
	UsageVoided     = define[api.Voided](eventwire.KindFact, "usage.voided")
	BudgetAlerted   = define[api.BudgetNotice](eventwire.KindFact, "budget.alerted")
	BudgetExhausted = define[api.BudgetNotice](eventwire.KindFact, "budget.exhausted")
	TokenCreated    = define[api.Token](eventwire.KindFact, "token.created")
	TokenRevoked    = define[api.Token](eventwire.KindFact, "token.revoked")
	// Facts about more than one team go to the administrator's.
	OrganisationConfigured = define[api.Organisation](eventwire.KindFact, "organisation.configured")
	TeamConfigured         = define[api.Team](eventwire.KindFact, "team.configured")
	MemberConfigured       = define[api.Member](eventwire.KindFact, "member.configured")
	PriceSet               = define[api.Price](eventwire.KindFact, "price.set")
	// ConfigApplied answers a change of configuration, after the facts about what changed.
	ConfigApplied = define[api.Applied](eventwire.KindFact, "config.applied")
	// RequestAcknowledged answers a repeat of a request that was not about a sandbox.
	RequestAcknowledged = define[struct{}](eventwire.KindFact, "request.acknowledged")
)

// Admission is a new sandbox with the request that it came from, defaults filled in.
type Admission struct {
	api.Sandbox
	Request api.Spawn `json:"request"`
	// Access is nil if any repository may be read.
	Access    *api.RepoAccess `json:"access,omitempty"`
	Provision Provision       `json:"provision,omitzero"`
	// StayPaused is why it is paused again as soon as it runs.
	StayPaused api.Reason        `json:"stay_paused,omitempty"`
	Attempts   PlacementAttempts `json:"course,omitzero"`
}

// Stopping is a sandbox with the time that its commands get to end.
type Stopping struct {
	api.Sandbox
	Grace api.Duration `json:"grace"`
}

// Rejection is why a request had no effect.
type Rejection struct {
	api.Error
	// Verb is the last part of the subject that the request was published to.
	Verb string `json:"verb"`
}

// Execution is a command that was run through the gateway.
type Execution struct {
	Sandbox   string    `json:"sandbox"`
	Process   string    `json:"process"`
	Command   []string  `json:"command"`
	StartedAt time.Time `json:"started_at"`
	// Duration is until its node learned of its end.
	Duration api.Duration `json:"duration,omitempty"`
	*api.Exit
}
