// Package core is the scheduler's state machine, with no I/O and no clock.
//
// Apply folds one logged event into the State and is the only thing that changes it. Request, Observe,
// Presence and Next look at the State and return the events that should follow; the caller applies each
// result before it asks again. Every result is small enough for one log entry.
//
// A spawn takes two decisions. Request calls dispatch, spawn and admit, and its sandbox.queued puts the
// sandbox into its team's queue. Next calls placeNext, offer and start, which commands a node.
// The packages admin and runs have the verbs that place nothing.
package core

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"godel.dev/godel/internal/state/catalog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/placement"
	"godel.dev/godel/internal/state/rlmruns"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
)

// Version changes when a stored State can no longer be read as it was meant.
const Version = 2

// Limits and deadlines.
const (
	// MaxQueued is for each team, so that none can fill the queue for another.
	MaxQueued    = 10_000
	KeyLifetime  = 24 * time.Hour
	StartTimeout = 300 * time.Second
)

// State is the fold of a cell's decisions. Its exported fields are its checkpoint.
type State struct {
	Sandboxes map[string]*Sandbox `json:"sandboxes"`
	Nodes     map[string]*Node    `json:"nodes"`
	// Keys are the idempotency keys in use.
	Keys      map[string]*Key    `json:"keys"`
	Directory *tenancy.Directory `json:"directory"`
	Catalog   *catalog.Catalog   `json:"catalog"`
	rlmruns.Registry
	// Origins and Captures are by the snapshot's id.
	Origins  map[string]Origin   `json:"origins"`
	Captures map[string]*Capture `json:"captures"`
	// StalePolicies has the sandboxes whose nodes have yet to be told their network policies.
	StalePolicies map[string]bool   `json:"outdated"`
	FairShare     control.FairShare `json:"turns"`
	// Moves are the migrations under way, by the sandbox's id.
	Moves    map[string]*control.Move `json:"moves"`
	Breakers placement.Breakers       `json:"breakers"`
	// LastPlaced has, for each team, the value of Applied when one of its sandboxes was last placed.
	LastPlaced map[string]uint64 `json:"served"`
	Cursors    control.Cursors   `json:"cursors"`
	// Applied counts events. It orders the queue and makes each event's id unique.
	Applied uint64    `json:"applied"`
	Now     time.Time `json:"now"`

	// queues has each waiting team's sandboxes, in the order in which they are offered room.
	queues map[string][]*Sandbox
	// queuedSize is that of the requests in each queue.
	queuedSize map[queuePart]queueSize
	used       map[api.Scope]tenancy.Use
	// budgetChecks are running sandboxes that may be over a budget.
	budgetChecks []*Sandbox
	deadlines    deadlineHeap
	// keyExpiry and sandboxExpiry are in order of time, oldest first.
	keyExpiry     []*Key
	sandboxExpiry []*Sandbox
	// nextSweep is no later than the first expiry of a snapshot, and expired are those that it has found.
	nextSweep time.Time
	expired   []string
	// orphanedForks are those whose snapshot has failed.
	orphanedForks []string
	// onLostNodes are the sandboxes on nodes that are given up, and retries those that wait for their next round.
	onLostNodes, retries []*Sandbox
	// lastNext is the time of the last call of Next.
	lastNext time.Time
}

// Sandbox is a sandbox with what the scheduler needs to act on it.
type Sandbox struct {
	placement.Workload
	Access *api.RepoAccess `json:"access,omitempty"`
	// Rerun is kept while it is a failed fork that can be retried.
	Rerun *Rerun `json:"rerun,omitempty"`
	// Saving is the snapshot of its present pause or its stop.
	Saving     string     `json:"saving,omitempty"`
	StayPaused api.Reason `json:"stay_paused,omitempty"`
	// WillRestart says that its stop is to be followed by a restart.
	WillRestart bool `json:"interim,omitempty"`
	// CheckpointedAt is when its last checkpoint was asked for.
	CheckpointedAt time.Time `json:"checkpointed,omitzero"`
	// PolicyChanged says that its policy is no longer the one that it started with.
	PolicyChanged bool `json:"policy_changed,omitempty"`
	// SpawnCause and StopCause are the requests that its facts answer.
	SpawnCause api.Cause    `json:"spawned"`
	StopCause  api.Cause    `json:"stopped"`
	Grace      api.Duration `json:"grace,omitempty"`
	// Deadline is when it must have started, when its TTL ends, or when its work is due or expires.
	Deadline time.Time `json:"deadline,omitzero"`
	// ReservedAt is when room was first gathered for it.
	ReservedAt time.Time `json:"reserved,omitzero"`
}

func (s *Sandbox) ref() control.Ref { return control.Ref{ID: s.View.ID, Generation: s.View.Generation} }

func (s *Sandbox) startTimeout() time.Duration {
	if s.Provision.Recipe != nil {
		return BuildStartTimeout
	}
	return StartTimeout
}

// Key is the first outcome of a request.
type Key struct {
	control.KeyUse
	Time time.Time `json:"time"`
}

func (k *Key) expired(now time.Time) bool { return now.Sub(k.Time) >= KeyLifetime }

// Restore makes a State from a checkpoint, or an empty one from nil.
func Restore(checkpoint *State) *State {
	s := &State{Sandboxes: map[string]*Sandbox{}, Nodes: map[string]*Node{}, Keys: map[string]*Key{}, Directory: tenancy.New()}
	s.LastPlaced, s.queues, s.used = map[string]uint64{}, map[string][]*Sandbox{}, map[api.Scope]tenancy.Use{}
	s.Catalog, s.Origins, s.Captures = catalog.New(), map[string]Origin{}, map[string]*Capture{}
	s.Cursors.Requests, s.StalePolicies = map[string]uint64{}, map[string]bool{}
	s.Moves, s.Breakers, s.queuedSize = map[string]*control.Move{}, placement.Breakers{}, map[queuePart]queueSize{}
	if checkpoint == nil {
		return s
	}
	s.Applied, s.Now, s.Directory, s.FairShare = checkpoint.Applied, checkpoint.Now, checkpoint.Directory, checkpoint.FairShare
	s.Catalog, s.Origins, s.Captures, s.Registry = checkpoint.Catalog, checkpoint.Origins, checkpoint.Captures, checkpoint.Registry
	for _, snapshot := range s.Catalog.Snapshots {
		if s.noteExpiry(snapshot); snapshot.State == api.Broken {
			s.orphanedForks = append(s.orphanedForks, snapshot.Forks...)
		}
	}
	slices.Sort(s.orphanedForks)
	maps.Copy(s.StalePolicies, checkpoint.StalePolicies)
	maps.Copy(s.LastPlaced, checkpoint.LastPlaced)
	s.advanceCursors(checkpoint.Cursors)
	maps.Copy(s.Nodes, checkpoint.Nodes)
	maps.Copy(s.Keys, checkpoint.Keys)
	maps.Copy(s.Sandboxes, checkpoint.Sandboxes)
	s.keyExpiry = slices.SortedFunc(maps.Values(s.Keys), func(a, b *Key) int { return a.Time.Compare(b.Time) })
	for _, sandbox := range slices.SortedFunc(maps.Values(s.Sandboxes), byOrder) {
		s.index(sandbox)
	}
	maps.Copy(s.Breakers, checkpoint.Breakers)
	for id, move := range checkpoint.Moves {
		s.setMove(id, move)
	}
	s.findOnLostNodes()
	return s
}

func byOrder(a, b *Sandbox) int { return cmp.Compare(a.Order, b.Order) }

func compareTurns(a, b *Sandbox) int { return a.Turn().Compare(b.Turn()) }

// find returns the sandbox if ref is its current generation and it was placed on that node.
func (s *State) find(node string, ref control.Ref) *Sandbox {
	if sandbox := s.Sandboxes[ref.ID]; sandbox != nil && sandbox.View.Node == node && sandbox.View.Generation == ref.Generation {
		return sandbox
	}
	return nil
}

func (s *State) viewOf(id string) *api.Sandbox {
	if sandbox := s.Sandboxes[id]; sandbox != nil {
		return &sandbox.View
	}
	return nil
}
