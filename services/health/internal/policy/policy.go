// Package policy works out from the log which sandboxes are due for a restart or a checkpoint. It has no
// I/O and no clock.
package policy

import (
	"cmp"
	"slices"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Version is that of a State's JSON and of the fold's meaning.
const Version = 1

// The back-off doubles with each restart, and begins anew after a generation that ran for stableTime.
const (
	firstBackOff   = time.Second
	longestBackOff = 5 * time.Minute
	stableTime     = 10 * time.Minute
)

// State is the fold. Its JSON is a checkpoint.
type State struct {
	// Sandboxes has the live ones that restart or have checkpoints.
	Sandboxes map[string]*Sandbox `json:"wards"`
	// Silent has the nodes whose heartbeats have stopped.
	Silent map[string]SilentNode `json:"silent"`
}

// SilentNode is a node whose heartbeats have stopped.
type SilentNode struct {
	Cell string `json:"cell"`
	Lost bool   `json:"lost,omitempty"`
}

// Sandbox is what the policy needs of one sandbox.
type Sandbox struct {
	control.Ref
	Cell     string        `json:"cell"`
	Node     string        `json:"node,omitempty"`
	State    api.State     `json:"state"`
	Interval time.Duration `json:"interval"`
	// AwaitsRestart says that its restart is pending, and Unhealthy that it is to restart because its probes fail.
	AwaitsRestart bool `json:"waits,omitempty"`
	Unhealthy     bool `json:"ails,omitempty"`
	Migrating     bool `json:"moving,omitempty"`
	// RecentRestarts counts the restarts since it last ran for stableTime.
	RecentRestarts int       `json:"streak,omitempty"`
	StartedAt      time.Time `json:"started_at,omitzero"`
	// Since is when it was queued, began to run, or last had a checkpoint asked for.
	Since time.Time `json:"since"`
	// PendingSnapshots are ids.
	PendingSnapshots []string `json:"capturing,omitempty"`
}

// Restore makes a State from a checkpoint, or an empty one from nil.
func Restore(stored *State) State {
	return *cmp.Or(stored, &State{Sandboxes: map[string]*Sandbox{}, Silent: map[string]SilentNode{}})
}

// Apply folds one decision.
func (s State) Apply(event events.Event) error {
	switch event.Type {
	case control.NodeChanged.Name:
		return control.NodeChanged.With(event, func(node api.Node) {
			if s.Silent[node.Name] = (SilentNode{control.DecidedBy(event), node.Lost}); !node.Silent {
				delete(s.Silent, node.Name)
			}
		})
	case control.NodeJoined.Name:
		delete(s.Silent, event.Subject)
	case events.SnapshotRequested.Name, events.SnapshotCreated.Name, events.SnapshotFailed.Name:
		if tracked := s.Sandboxes[event.Subject]; tracked != nil {
			return events.Type[api.Snapshot]{Name: event.Type}.With(event, tracked.applySnapshot)
		}
	default:
		if s.Sandboxes[event.Subject] == nil && event.Type != events.SandboxQueued.Name {
			return nil
		}
		if sandbox, carries := events.SandboxOf(event); carries {
			s.applySandbox(event, &sandbox)
		}
	}
	return nil
}

func (s *Sandbox) applySnapshot(snapshot api.Snapshot) {
	if snapshot.State != api.Pending {
		s.PendingSnapshots = slices.DeleteFunc(s.PendingSnapshots, func(id string) bool { return id == snapshot.ID })
		return
	}
	if s.PendingSnapshots = append(s.PendingSnapshots, snapshot.ID); snapshot.Occasion == api.ForCheckpoint {
		s.Since = snapshot.CreatedAt
	}
}

func (s State) applySandbox(event events.Event, sandbox *api.Sandbox) {
	if sandbox.CheckpointInterval == 0 || sandbox.State.Ended() {
		delete(s.Sandboxes, sandbox.ID)
		return
	}
	tracked := cmp.Or(s.Sandboxes[sandbox.ID], &Sandbox{Cell: control.DecidedBy(event), Interval: time.Duration(sandbox.CheckpointInterval)})
	s.Sandboxes[sandbox.ID] = tracked
	awaitsRestart := sandbox.State == api.Queued && sandbox.Reason == api.ReasonAwaitsRestart
	if awaitsRestart && !tracked.AwaitsRestart {
		if !tracked.StartedAt.IsZero() && event.Time.Sub(tracked.StartedAt) >= stableTime {
			tracked.RecentRestarts = 0
		}
		tracked.RecentRestarts++
	}
	if sandbox.State != tracked.State || sandbox.Generation != tracked.Generation {
		tracked.Since = event.Time
	}
	tracked.Ref, tracked.Node, tracked.State, tracked.StartedAt = control.Ref{ID: sandbox.ID, Generation: sandbox.Generation}, sandbox.Node, sandbox.State, sandbox.StartedAt
	tracked.AwaitsRestart, tracked.Unhealthy, tracked.Migrating = awaitsRestart, sandbox.Health == api.Unhealthy && sandbox.Restart.Restarts(), sandbox.IsMigrating()
}

func backOff(restarts int) time.Duration {
	return min(firstBackOff<<min(restarts-1, 20), longestBackOff)
}

// Due is a need, with the cell that has the sandbox.
type Due struct {
	Cell string
	control.NeedReport
}

// Due lists the needs at a time, in the order of the sandboxes' ids.
func (s State) Due(now time.Time) (due []Due) {
	for _, tracked := range s.Sandboxes {
		var need control.Need
		switch _, silent := s.Silent[tracked.Node]; {
		case tracked.AwaitsRestart && now.Sub(tracked.Since) >= backOff(tracked.RecentRestarts):
			need = control.NeedStart
		case tracked.State != api.Running || tracked.Migrating || silent:
			continue
		case tracked.Unhealthy:
			need = control.NeedRestart
		case len(tracked.PendingSnapshots) == 0 && now.Sub(tracked.Since) >= tracked.Interval:
			need = control.NeedCheckpoint
		default:
			continue
		}
		due = append(due, Due{tracked.Cell, control.NeedReport{Ref: tracked.Ref, Need: need, Since: tracked.Since}})
	}
	slices.SortFunc(due, func(a, b Due) int { return cmp.Compare(a.ID, b.ID) })
	return due
}
