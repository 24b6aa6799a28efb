// Package core is the scheduler's state machine, with no I/O and no clock.
//
// Apply folds one logged event into the State and is the only thing that changes it. The other
// methods look at the State and return the events that should follow; the caller applies each
// result before it asks again. Every result is small enough for one log entry.
package core

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"godel.dev/godel/internal/state/catalog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/rlmruns"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Version changes when a stored State can no longer be read as it was meant.
const Version = 1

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
	Keys      map[string]*Key     `json:"keys"`
	Directory *tenancy.Directory  `json:"directory"`
	Catalog   *catalog.Catalog    `json:"catalog"`
	rlmruns.Book
	// Origins and Captures are by the snapshot's id.
	Origins  map[string]Origin   `json:"origins"`
	Captures map[string]*Capture `json:"captures"`
	// Outdated has the sandboxes whose nodes have yet to be told their policies.
	Outdated map[string]bool   `json:"outdated"`
	Turns    control.FairShare `json:"turns"`
	// Moves are by the sandbox's id. Breakers has those that have seen a failure.
	Moves    map[string]*control.Move        `json:"moves"`
	Breakers map[string]control.BreakerCount `json:"breakers"`
	// Served has, for each team, the value of Applied when it last got room.
	Served  map[string]uint64 `json:"served"`
	Cursors control.Cursors   `json:"cursors"`
	// Applied counts events. It orders the queue and makes each event's id its own.
	Applied uint64    `json:"applied"`
	Now     time.Time `json:"now"`

	// queues has each waiting team's sandboxes, in the order in which they start.
	queues map[string][]*Sandbox
	used   map[api.Scope]tenancy.Use
	// suspects are running sandboxes that may be over a budget.
	suspects  []*Sandbox
	deadlines timeline
	// keyExpiry and sandboxExpiry are in order of time, oldest first.
	keyExpiry     []*Key
	sandboxExpiry []*Sandbox
	// nextSweep is no later than the first expiry of a snapshot, and expired are those that it has found.
	nextSweep time.Time
	expired   []string
	// orphans are forks whose snapshot has failed.
	orphans []string
	// stranded are the sandboxes on nodes that are given up, and retries those that wait for their next round.
	stranded, retries []*Sandbox
	// considered is the time of the last call of Next.
	considered time.Time
}

// Sandbox is a sandbox with what the scheduler needs to act on it.
type Sandbox struct {
	View api.Sandbox `json:"view"`
	// Request is kept until the sandbox has ended.
	Request   *api.Spawn       `json:"request,omitempty"`
	Access    *api.RepoAccess  `json:"access,omitempty"`
	Provision events.Provision `json:"provision,omitzero"`
	// Saving is the snapshot of its present pause or its stop.
	Saving     string                   `json:"saving,omitempty"`
	StayPaused api.Reason               `json:"stay_paused,omitempty"`
	Attempts   events.PlacementAttempts `json:"course,omitzero"`
	// Interim says that its stop is to be followed by a restart.
	Interim bool `json:"interim,omitempty"`
	// Checkpointed is when its last checkpoint was asked for.
	Checkpointed time.Time `json:"checkpointed,omitzero"`
	// PolicyChanged says that its policy is no longer the one that it started with.
	PolicyChanged bool   `json:"policy_changed,omitempty"`
	Order         uint64 `json:"order"`
	// Spawned and Stopped are the requests that its facts answer.
	Spawned api.Cause    `json:"spawned"`
	Stopped api.Cause    `json:"stopped"`
	Grace   api.Duration `json:"grace,omitempty"`
	// Deadline is when it must have started, or when its TTL ends.
	Deadline time.Time `json:"deadline,omitzero"`
	// Reserved is when room was first gathered for it.
	Reserved time.Time `json:"reserved,omitzero"`
}

// Key is the first outcome of a request.
type Key struct {
	control.KeyUse
	Time time.Time `json:"time"`
}

// Restore makes a State from a checkpoint, or an empty one from nil.
func Restore(checkpoint *State) *State {
	s := &State{Sandboxes: map[string]*Sandbox{}, Nodes: map[string]*Node{}, Keys: map[string]*Key{}, Directory: tenancy.New()}
	s.Served, s.queues, s.used = map[string]uint64{}, map[string][]*Sandbox{}, map[api.Scope]tenancy.Use{}
	s.Catalog, s.Origins, s.Captures = catalog.New(), map[string]Origin{}, map[string]*Capture{}
	s.Cursors.Requests, s.Outdated = map[string]uint64{}, map[string]bool{}
	s.Moves, s.Breakers = map[string]*control.Move{}, map[string]control.BreakerCount{}
	if checkpoint == nil {
		return s
	}
	s.Applied, s.Now, s.Directory, s.Turns = checkpoint.Applied, checkpoint.Now, checkpoint.Directory, checkpoint.Turns
	s.Catalog, s.Origins, s.Captures, s.Book = checkpoint.Catalog, checkpoint.Origins, checkpoint.Captures, checkpoint.Book
	for _, snapshot := range s.Catalog.Snapshots {
		if s.noteExpiry(snapshot); snapshot.State == api.Broken {
			s.orphans = append(s.orphans, snapshot.Forks...)
		}
	}
	slices.Sort(s.orphans)
	maps.Copy(s.Outdated, checkpoint.Outdated)
	maps.Copy(s.Served, checkpoint.Served)
	s.advance(checkpoint.Cursors)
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
	s.strand()
	slices.SortStableFunc(s.sandboxExpiry, func(a, b *Sandbox) int { return a.View.EndedAt.Compare(b.View.EndedAt) })
	return s
}

func byOrder(a, b *Sandbox) int { return cmp.Compare(a.Order, b.Order) }

func byTurn(a, b *Sandbox) int {
	return cmp.Or(cmp.Compare(b.View.Priority, a.View.Priority), byOrder(a, b))
}

// Apply folds one of the cell's decisions into the state.
func (s *State) Apply(event events.Event) error {
	s.Applied++
	if event.Time.After(s.Now) {
		s.Now = event.Time
		s.forget()
	}
	switch event.Type {
	case events.SandboxQueued.Name:
		return events.SandboxQueued.With(event, func(admission events.Admission) {
			sandbox := &Sandbox{
				View: admission.Sandbox, Request: &admission.Request, Access: admission.Access, Provision: admission.Provision,
				StayPaused: admission.StayPaused, Attempts: admission.Attempts, Order: s.Applied, Spawned: event.Cause,
			}
			if earlier := s.Sandboxes[admission.ID]; earlier != nil {
				s.charge(earlier, -1)
				s.settle(earlier.View.Node, admission.ID)
				delete(s.Outdated, admission.ID)
				// The queues of deadlines and suspects pass over it from here on.
				earlier.View.State, earlier.Deadline, sandbox.Order = api.Stopped, time.Time{}, earlier.Order
			}
			s.Sandboxes[sandbox.View.ID] = sandbox
			s.index(sandbox)
		})
	case events.SandboxStopping.Name:
		return events.SandboxStopping.With(event, func(stopping events.Stopping) {
			if sandbox := s.move(stopping.Sandbox, event.Time); sandbox != nil {
				sandbox.Stopped, sandbox.Grace = event.Cause, stopping.Grace
			}
		})
	case events.SandboxStarting.Name, events.SandboxRunning.Name, events.SandboxStopped.Name, events.SandboxDiscarded.Name,
		events.SandboxFailed.Name, events.SandboxSaved.Name, events.SandboxPaused.Name, events.SandboxResumed.Name:
		view, ok := events.SandboxOf(event)
		if !ok {
			return fmt.Errorf("%s %s carries no sandbox", event.Type, event.ID)
		}
		if sandbox := s.move(view, event.Time); sandbox != nil && view.State == api.Running {
			sandbox.Saving = ""
		}
	case events.SandboxHealthy.Name, events.SandboxUnhealthy.Name, events.SandboxRestarting.Name:
		return events.Type[api.Sandbox]{Name: event.Type}.With(event, func(view api.Sandbox) { s.Sandboxes[view.ID].View = view })
	case events.SandboxMigrating.Name, events.SandboxMigrated.Name, events.SandboxStayed.Name:
		return events.Type[api.Sandbox]{Name: event.Type}.With(event, s.applyMigration)
	case control.MoveChanged.Name:
		return control.MoveChanged.With(event, func(move control.Move) { s.setMove(move.Source.ID, &move) })
	case control.BreakerCounted.Name:
		return control.BreakerCounted.With(event, s.countBreaker)
	case events.DrainChanged.Name:
		defer s.strand()
	case control.StartCommand.Name:
		return control.StartCommand.With(event, func(order control.StartOrder) { s.settle(order.Node, order.ID) })
	case control.StopCommand.Name:
		return control.StopCommand.With(event, s.applyStop)
	case control.SnapshotCommand.Name:
		return control.SnapshotCommand.With(event, func(order control.SnapshotOrder) { s.Captures[order.Snapshot].Commanded = true })
	case control.PoolsCommand.Name:
		s.node(event.Subject).Unstocked = false
	case events.SnapshotRequested.Name, events.SnapshotCreated.Name, events.SnapshotFailed.Name, events.SnapshotRemoved.Name:
		snapshots := events.Type[api.Snapshot]{Name: event.Type}
		return errors.Join(s.Catalog.Apply(event), snapshots.With(event, func(snapshot api.Snapshot) { s.applySnapshot(event, snapshot) }))
	case events.VolumeRemoved.Name:
		return errors.Join(s.Catalog.Apply(event), events.VolumeRemoved.With(event, s.applyVolumeRemoval))
	case events.TemplateBuilt.Name, events.TemplateRemoved.Name:
		s.unstockAll()
	case control.PauseCommand.Name:
		return control.PauseCommand.With(event, func(order control.PauseOrder) { s.settle(order.Node, order.ID) })
	case control.FairShareChanged.Name:
		return control.FairShareChanged.With(event, func(turns control.FairShare) {
			if reserved := s.Sandboxes[turns.Reserved]; reserved != nil && reserved.Reserved.IsZero() {
				reserved.Reserved = event.Time
			}
			s.Turns = turns
		})
	case events.TeamConfigured.Name:
		s.suspectAll()
		return errors.Join(events.TeamConfigured.With(event, s.configureTeam), s.Directory.Apply(event))
	case events.BudgetExhausted.Name, events.OrganisationConfigured.Name, events.MemberConfigured.Name:
		s.suspectAll()
	case events.SandboxReconfigured.Name:
		return events.SandboxReconfigured.With(event, s.reconfigure)
	case control.PolicyCommand.Name:
		delete(s.Outdated, event.Subject)
	case control.NodeJoined.Name:
		defer s.strand()
		return control.NodeJoined.With(event, s.join)
	case control.NodeChanged.Name:
		defer s.strand()
		return control.NodeChanged.With(event, func(node api.Node) { s.node(node.Name).Node = node })
	case control.KeyUsed.Name:
		return control.KeyUsed.With(event, func(use control.KeyUse) {
			s.Keys[use.Key] = &Key{use, event.Time}
			s.keyExpiry = append(s.keyExpiry, s.Keys[use.Key])
		})
	case control.InputRead.Name:
		return control.InputRead.With(event, s.advance)
	}
	return errors.Join(s.Directory.Apply(event), s.Catalog.Apply(event), s.Book.Apply(event))
}

func (s *State) suspectAll() {
	s.suspects = nil
	for _, sandbox := range s.Sandboxes {
		if sandbox.View.State == api.Running {
			s.suspects = append(s.suspects, sandbox)
		}
	}
	slices.SortFunc(s.suspects, byOrder)
}

func (s *State) advance(cursors control.Cursors) {
	maps.Copy(s.Cursors.Requests, cursors.Requests)
	s.Cursors.Observations = max(s.Cursors.Observations, cursors.Observations)
}

func (s *State) move(view api.Sandbox, now time.Time) *Sandbox {
	sandbox := s.Sandboxes[view.ID]
	if sandbox == nil {
		return nil
	}
	if sandbox.View.State == api.Queued {
		s.dequeue(sandbox)
	}
	s.charge(sandbox, -1)
	sandbox.View, sandbox.Deadline = view, time.Time{}
	switch view.State {
	case api.Starting:
		sandbox.Deadline, s.Served[view.Team] = now.Add(sandbox.startTimeout()), s.Applied
	case api.Running, api.Paused:
		sandbox.Deadline = view.ExpiresAt
	case api.Stopped, api.Failed:
		sandbox.Request, sandbox.Access, sandbox.Provision = nil, nil, events.Provision{}
		delete(s.Outdated, view.ID)
	}
	s.settle(view.Node, view.ID)
	s.index(sandbox)
	return sandbox
}

func (s *Sandbox) startTimeout() time.Duration {
	if s.Provision.Recipe != nil {
		return BuildStartTimeout
	}
	return StartTimeout
}

func (s *State) dequeue(sandbox *Sandbox) {
	team := sandbox.View.Team
	place, _ := slices.BinarySearchFunc(s.queues[team], sandbox, byTurn)
	if s.queues[team] = slices.Delete(s.queues[team], place, place+1); len(s.queues[team]) == 0 {
		// A team that waits for nothing owes nothing and is owed nothing.
		delete(s.queues, team)
		delete(s.Turns.Lead, team)
	}
	if s.Turns.Reserved == sandbox.View.ID {
		s.Turns.Reserved = ""
	}
}

func (s *State) index(sandbox *Sandbox) {
	s.charge(sandbox, 1)
	if sandbox.View.State == api.Running {
		s.suspects = append(s.suspects, sandbox)
	}
	switch {
	case sandbox.View.State == api.Queued:
		place, _ := slices.BinarySearchFunc(s.queues[sandbox.View.Team], sandbox, byTurn)
		s.queues[sandbox.View.Team] = slices.Insert(s.queues[sandbox.View.Team], place, sandbox)
		if !sandbox.Attempts.NotBefore.IsZero() {
			s.retries = append(s.retries, sandbox)
		}
	case sandbox.View.State.Ended() && !sandbox.View.Unsaved():
		s.sandboxExpiry = append(s.sandboxExpiry, sandbox)
	case !sandbox.Deadline.IsZero():
		s.deadlines.add(sandbox)
	}
}

func (s *State) charge(sandbox *Sandbox, count int) {
	if view := &sandbox.View; tenancy.Holds(view) {
		for _, scope := range view.Scopes() {
			if s.used[scope] = s.used[scope].Plus(count, view.Resources); s.used[scope].Sandboxes == 0 {
				delete(s.used, scope)
			}
		}
		s.node(view.Node).take(count, view.Resources)
	}
}

// find returns the sandbox if ref is its current generation and it was placed on that node.
func (s *State) find(node string, ref control.Ref) *Sandbox {
	if sandbox := s.Sandboxes[ref.ID]; sandbox != nil && sandbox.View.Node == node && sandbox.View.Generation == ref.Generation {
		return sandbox
	}
	return nil
}

// forget drops what no repeat of a request can ask about any more.
func (s *State) forget() {
	for len(s.keyExpiry) > 0 && s.keyExpiry[0].expired(s.Now) {
		if key := s.keyExpiry[0]; s.Keys[key.Key] == key {
			delete(s.Keys, key.Key)
		}
		s.keyExpiry[0], s.keyExpiry = nil, s.keyExpiry[1:]
	}
	for len(s.sandboxExpiry) > 0 && s.Now.Sub(s.sandboxExpiry[0].View.EndedAt) >= KeyLifetime {
		delete(s.Sandboxes, s.sandboxExpiry[0].View.ID)
		s.sandboxExpiry[0], s.sandboxExpiry = nil, s.sandboxExpiry[1:]
	}
}

func (k *Key) expired(now time.Time) bool { return now.Sub(k.Time) >= KeyLifetime }
