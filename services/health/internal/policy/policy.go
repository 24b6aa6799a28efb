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
	// Wards are the live sandboxes that restart or have checkpoints.
	Wards map[string]*Ward `json:"wards"`
	// Silent has the nodes whose heartbeats have stopped.
	Silent map[string]Silence `json:"silent"`
}

// Silence is how the log has a silent node.
type Silence struct {
	Cell string `json:"cell"`
	Lost bool   `json:"lost,omitempty"`
}

// Ward is what the policy needs of one sandbox.
type Ward struct {
	control.Ref
	Cell     string        `json:"cell"`
	Node     string        `json:"node,omitempty"`
	State    api.State     `json:"state"`
	Interval time.Duration `json:"interval"`
	// Waits says that its restart is pending, and Ails that it is unhealthy and is to restart for that.
	Waits  bool `json:"waits,omitempty"`
	Ails   bool `json:"ails,omitempty"`
	Moving bool `json:"moving,omitempty"`
	// Streak counts the restarts since it last ran for stableTime.
	Streak    int       `json:"streak,omitempty"`
	StartedAt time.Time `json:"started_at,omitzero"`
	// Since is when it was queued, began to run, or last had a checkpoint asked for.
	Since time.Time `json:"since"`
	// Capturing has its snapshots that are pending.
	Capturing []string `json:"capturing,omitempty"`
}

// Restore makes a State from a checkpoint, or an empty one from nil.
func Restore(stored *State) State {
	return *cmp.Or(stored, &State{Wards: map[string]*Ward{}, Silent: map[string]Silence{}})
}

// Apply folds one decision.
func (s State) Apply(event events.Event) error {
	switch event.Type {
	case control.NodeChanged.Name:
		return control.NodeChanged.With(event, func(node api.Node) {
			if s.Silent[node.Name] = (Silence{control.DecidedBy(event), node.Lost}); !node.Silent {
				delete(s.Silent, node.Name)
			}
		})
	case control.NodeJoined.Name:
		delete(s.Silent, event.Subject)
	case events.SnapshotRequested.Name, events.SnapshotCreated.Name, events.SnapshotFailed.Name:
		if ward := s.Wards[event.Subject]; ward != nil {
			return events.Type[api.Snapshot]{Name: event.Type}.With(event, ward.noteSnapshot)
		}
	default:
		if s.Wards[event.Subject] == nil && event.Type != events.SandboxQueued.Name {
			return nil
		}
		if sandbox, carries := events.SandboxOf(event); carries {
			s.noteSandbox(event, &sandbox)
		}
	}
	return nil
}

func (w *Ward) noteSnapshot(snapshot api.Snapshot) {
	if snapshot.State != api.Pending {
		w.Capturing = slices.DeleteFunc(w.Capturing, func(id string) bool { return id == snapshot.ID })
		return
	}
	if w.Capturing = append(w.Capturing, snapshot.ID); snapshot.Occasion == api.ForCheckpoint {
		w.Since = snapshot.CreatedAt
	}
}

func (s State) noteSandbox(event events.Event, sandbox *api.Sandbox) {
	if sandbox.CheckpointInterval == 0 || sandbox.State.Ended() {
		delete(s.Wards, sandbox.ID)
		return
	}
	ward := cmp.Or(s.Wards[sandbox.ID], &Ward{Cell: control.DecidedBy(event), Interval: time.Duration(sandbox.CheckpointInterval)})
	s.Wards[sandbox.ID] = ward
	waits := sandbox.State == api.Queued && sandbox.Reason == api.ReasonAwaitsRestart
	if waits && !ward.Waits {
		if !ward.StartedAt.IsZero() && event.Time.Sub(ward.StartedAt) >= stableTime {
			ward.Streak = 0
		}
		ward.Streak++
	}
	if sandbox.State != ward.State || sandbox.Generation != ward.Generation {
		ward.Since = event.Time
	}
	ward.Ref, ward.Node, ward.State, ward.StartedAt = control.Ref{ID: sandbox.ID, Generation: sandbox.Generation}, sandbox.Node, sandbox.State, sandbox.StartedAt
	ward.Waits, ward.Ails, ward.Moving = waits, sandbox.Health == api.Unhealthy && sandbox.Restart.Restarts(), sandbox.IsMigrating()
}

func backOff(streak int) time.Duration { return min(firstBackOff<<min(streak-1, 20), longestBackOff) }

// Due is a need, with the cell that has the sandbox.
type Due struct {
	Cell string
	control.NeedReport
}

// Due lists the needs at a time, in the order of the sandboxes' ids.
func (s State) Due(now time.Time) (due []Due) {
	for _, ward := range s.Wards {
		var need control.Need
		switch _, silent := s.Silent[ward.Node]; {
		case ward.Waits && now.Sub(ward.Since) >= backOff(ward.Streak):
			need = control.NeedStart
		case ward.State != api.Running || ward.Moving || silent:
			continue
		case ward.Ails:
			need = control.NeedRestart
		case len(ward.Capturing) == 0 && now.Sub(ward.Since) >= ward.Interval:
			need = control.NeedCheckpoint
		default:
			continue
		}
		due = append(due, Due{ward.Cell, control.NeedReport{Ref: ward.Ref, Need: need, Since: ward.Since}})
	}
	slices.SortFunc(due, func(a, b Due) int { return cmp.Compare(a.ID, b.ID) })
	return due
}
