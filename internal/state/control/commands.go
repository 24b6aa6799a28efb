package control

import (
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Commands, from the scheduler to one node.
var (
	StartCommand = define[StartOrder](eventwire.KindCommand, "command.start")
	StopCommand  = define[StopOrder](eventwire.KindCommand, "command.stop")
	PauseCommand = define[PauseOrder](eventwire.KindCommand, "command.pause")
)

// Ref names one generation of a sandbox.
type Ref struct {
	ID         string `json:"id"`
	Generation int    `json:"generation"`
}

// StartOrder tells a node to start a sandbox. A repeat has no further effect.
type StartOrder struct {
	Ref
	Node string `json:"node"`
	Team string `json:"team"`
	// Request has its defaults filled in, and the exact isolation to use.
	Request api.Spawn `json:"request"`
	// Access is nil if any repository may be read.
	Access    *api.RepoAccess  `json:"access,omitempty"`
	Provision events.Provision `json:"provision,omitzero"`
	Policy    Policy           `json:"policy,omitzero"`
	// Room is how much a build's image may add to the store, or 0 for any amount.
	Room api.Size `json:"room,omitempty"`
	// Stored is what the team keeps in the stores, and MaxStorage is its quota, or 0 for none.
	Stored     api.Size `json:"stored,omitempty"`
	MaxStorage api.Size `json:"max_storage,omitempty"`
	// Budgeted says that its time counts towards a budget.
	Budgeted bool `json:"budgeted,omitempty"`
	// Beside is a generation that stays the sandbox until it is stopped, if the node has it.
	Beside int `json:"beside,omitempty"`
	// Recover is set for a sandbox that has run on the node, which has its files but has lost its record.
	Recover *Recovery `json:"recover,omitempty"`
}

// Recovery is what the sandbox's StartReport said.
type Recovery struct {
	Instance string `json:"instance"`
	Commit   string `json:"commit,omitempty"`
}

// PauseOrder tells a node to hold a sandbox's commands still, or to let them go on.
type PauseOrder struct {
	Ref
	Node   string `json:"node"`
	Paused bool   `json:"paused"`
	// ForBudget is set in a pause for a spent budget, during which timeouts rest.
	ForBudget bool `json:"for_budget,omitempty"`
}

// StopOrder tells a node to save a sandbox's files, derive git's view of them, and destroy it.
type StopOrder struct {
	Ref
	Node   string       `json:"node"`
	Reason api.Reason   `json:"reason"`
	Grace  api.Duration `json:"grace"`
	// Capture is taken once the commands have ended. Without one, only git's view is saved.
	Capture *Capture `json:"capture,omitempty"`
	// Unconfirmed says that the sandbox is not known to run. If it does, the node reports its exit and
	// waits for the next order, which has a Capture.
	Unconfirmed bool `json:"unconfirmed,omitempty"`
	// Early asks for the end to be reported as soon as the files are saved, and again when git has read them.
	Early bool `json:"early,omitempty"`
	// Holder is the sandbox that last pushed to the branch which this one is to push to.
	Holder *BranchHolder `json:"holder,omitempty"`
	// Discard says that a later generation has taken over or the work is given up, so nothing is saved.
	Discard bool `json:"discard,omitempty"`
	// Interim says that a restart is to follow, so the work is saved but not yet pushed.
	Interim bool `json:"interim,omitempty"`
}

// BranchHolder is a sandbox whose push left a branch at Commit.
type BranchHolder struct {
	ID     string `json:"id"`
	Commit string `json:"commit"`
	// Yields says that it failed or is the earlier attempt, so that it gives way to one that succeeds.
	Yields bool `json:"yields,omitempty"`
}
