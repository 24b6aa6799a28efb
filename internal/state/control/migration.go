package control

import (
	"time"

	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
)

// Events about moving sandboxes.
var (
	MoveChanged = define[Move](eventwire.KindInternal, "move.changed")
	StayCommand = define[StayOrder](eventwire.KindCommand, "command.stay")
	// ObservedMisplaced and ObservedStage come from the rollout service, which reports as the node RolloutNode.
	ObservedMisplaced = define[MisplacedReport](eventwire.KindObservation, "observed.misplaced")
	ObservedStage     = define[StageReport](eventwire.KindObservation, "observed.stage")
)

// Move is the scheduler's side of a migration that is under way.
type Move struct {
	Source     Ref           `json:"source"`
	SourceNode string        `json:"source_node"`
	Resources  api.Resources `json:"resources"`
	Wanted     api.Migrate   `json:"wanted"`
	Migration  api.Migration `json:"migration"`
	Cause      api.Cause     `json:"cause"`
	Snapshot   string        `json:"snapshot"`
	Rebase     *Rebase       `json:"rebase,omitempty"`
	// Deadline is when the target must have started.
	Deadline time.Time `json:"deadline,omitzero"`
	// Started is the target's report. A Migration.Error says that the move is to be given up.
	Started *StartReport `json:"started,omitempty"`
}

// Departure makes a capture the last that happens in a generation: it waits for a quiet moment, and
// from then on the sandbox is still and takes no calls, until it is stopped or told to stay.
type Departure struct {
	Force   bool         `json:"force,omitempty"`
	Timeout api.Duration `json:"timeout"`
	Rebase  *Rebase      `json:"rebase,omitempty"`
}

// Rebase has the snapshots of two templates, of which one is to take the other's place.
type Rebase struct {
	From string `json:"from"`
	Onto string `json:"onto"`
}

// StayOrder calls off the Departure that came with a snapshot.
type StayOrder struct {
	Ref
	Node     string `json:"node"`
	Snapshot string `json:"snapshot"`
}

// MisplacedReport says that a rollout or a drain wants a sandbox elsewhere.
type MisplacedReport struct {
	Ref
	Wanted api.Migrate `json:"wanted"`
	By     string      `json:"by"`
	// Rollout and Revision are set unless it is a drain.
	Rollout  string `json:"rollout,omitempty"`
	Revision int    `json:"revision,omitempty"`
	// After is the generation of the sandbox's latest migration, so that a repeat starts no other.
	After int `json:"after,omitempty"`
}

// Verdict is what a rollout's stage has come to.
type Verdict string

// The verdicts.
const (
	StagePassed Verdict = "passed"
	StageFailed Verdict = "failed"
	// AllBack ends a rollback.
	AllBack Verdict = "all_back"
)

// StageReport is how one revision of a rollout stands.
type StageReport struct {
	Rollout  string              `json:"rollout"`
	Revision int                 `json:"revision"`
	Progress api.RolloutProgress `json:"progress"`
	Verdict  Verdict             `json:"verdict,omitempty"`
	Reason   string              `json:"reason,omitempty"`
}
