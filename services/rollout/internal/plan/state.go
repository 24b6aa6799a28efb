// Package plan works out from the log how each rollout stands, and which sandboxes are to move. It has no
// I/O and no clock.
package plan

import (
	"strings"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Version is that of a State's JSON and of the fold's meaning.
const Version = 1

// State is the fold. Its JSON is a checkpoint.
type State struct {
	tenancy.RolloutsAndDrains
	// Sandboxes has those that have not ended.
	Sandboxes map[string]*Sandbox `json:"sandboxes"`
	// Stats are by the rollout's id.
	Stats map[string]*StageStats `json:"tallies"`
}

// Sandbox is what a plan needs of one.
type Sandbox struct {
	control.Ref
	Cell  string    `json:"cell"`
	Team  string    `json:"team"`
	Agent string    `json:"agent"`
	State api.State `json:"state"`
	Node  string    `json:"node,omitempty"`
	// Job says that it runs one command, and Restartable that its restart policy lets it run again.
	Job         bool `json:"job,omitempty"`
	Restartable bool `json:"reruns,omitempty"`

	Backend   Assignment     `json:"backend"`
	Template  Assignment     `json:"template"`
	PlacedAt  time.Time      `json:"placed_at,omitzero"`
	Migration *api.Migration `json:"migration,omitempty"`
}

// Assignment is a backend or a template that a sandbox has.
type Assignment struct {
	Name  string    `json:"name,omitempty"`
	Since time.Time `json:"since,omitzero"`
	// Pinned says that its request named it, so no rollout is about the sandbox.
	Pinned bool `json:"pinned,omitempty"`
}

// StageStats counts what has happened on a rollout's destination in its present stage.
type StageStats struct {
	StageAt time.Time `json:"stage_at"`
	Starts  int       `json:"starts"`
	Slow    int       `json:"slow"`
	Errors  int       `json:"errors"`
	// LoggedAt is the time of the rollout's last fact.
	LoggedAt time.Time `json:"logged_at"`
}

// New returns the state of an empty log.
func New() *State { return &State{Sandboxes: map[string]*Sandbox{}, Stats: map[string]*StageStats{}} }

// Apply folds one decision.
func (s *State) Apply(event events.Event) error {
	switch event.Type {
	case events.SandboxQueued.Name:
		return events.SandboxQueued.With(event, func(admission events.Admission) { s.admit(event, &admission) })
	case events.SandboxFinished.Name, events.RequestRepeated.Name:
	case control.MoveChanged.Name:
		return control.MoveChanged.With(event, func(move control.Move) {
			if sandbox := s.Sandboxes[event.Subject]; sandbox != nil && move.Started == nil && move.Migration.Error == nil {
				sandbox.PlacedAt = event.Time
			}
		})
	case events.RolloutStarted.Name, events.RolloutChanged.Name, events.RolloutProgressed.Name, events.RolloutRemoved.Name:
		defer s.resetStats(event)
		return s.RolloutsAndDrains.Apply(event)
	default:
		if view, carries := events.SandboxOf(event); carries {
			s.observe(event, &view)
		}
	}
	return s.RolloutsAndDrains.Apply(event)
}

func (s *State) resetStats(event events.Event) {
	rollout, found := s.Rollouts[event.Subject]
	if !found {
		delete(s.Stats, event.Subject)
		return
	}
	// A rollback keeps the counts that led to it.
	if stats := s.Stats[rollout.ID]; stats == nil || (!stats.StageAt.Equal(rollout.StageAt) && !rollout.State.GoesBack()) {
		s.Stats[rollout.ID] = &StageStats{StageAt: rollout.StageAt}
	}
	s.Stats[rollout.ID].LoggedAt = event.Time
}

func (s *State) admit(event events.Event, admission *events.Admission) {
	sandbox := s.Sandboxes[admission.ID]
	switch previous := admission.Previous; {
	case admission.Provision.Recipe != nil:
		return
	case sandbox == nil:
		sandbox = &Sandbox{Cell: control.DecidedBy(event), Team: admission.Team, Agent: admission.Agent(), Job: admission.IsJob(), Restartable: admission.Restart.Restarts()}
		s.Sandboxes[admission.ID] = sandbox
	case previous != nil && previous.Generation == sandbox.Generation:
		s.countEnd(sandbox, previous.Error, previous.Result)
	}
	sandbox.Backend.Pinned, sandbox.Template.Pinned = admission.Request.Backend != "", admission.Attempts.ExactTemplate
	s.observe(event, &admission.Sandbox)
}

func (s *State) observe(event events.Event, view *api.Sandbox) {
	sandbox := s.Sandboxes[view.ID]
	if sandbox == nil {
		return
	}
	switch event.Type {
	case events.SandboxStarting.Name:
		sandbox.Backend.set(view.Backend, event.Time)
		sandbox.Template.set(view.Template, event.Time)
		if !view.IsMigrating() {
			sandbox.PlacedAt = event.Time
		}
	case events.SandboxRunning.Name:
		s.count(sandbox, func(rollout *api.Rollout, stats *StageStats) {
			if stats.Starts++; event.Time.Sub(sandbox.PlacedAt) > time.Duration(rollout.MaxLatency) {
				stats.Slow++
			}
		})
	case events.SandboxUnhealthy.Name:
		// One that restarts for it is counted when it ends.
		if !sandbox.Restartable {
			s.count(sandbox, func(_ *api.Rollout, stats *StageStats) { stats.Errors++ })
		}
	case events.SandboxStayed.Name:
		// Only what the target did is held against it.
		if tried := *sandbox; view.Migration.Node != "" && view.Migration.Error.Code != api.CodeConflict {
			tried.State, tried.Backend.Name = api.Starting, view.Migration.To
			if view.Migration.Template != "" {
				tried.Template.Name = view.Migration.Template
			}
			s.countEnd(&tried, view.Migration.Error, nil)
		}
	case events.SandboxStopped.Name, events.SandboxFailed.Name:
		if result := view.JobResult; sandbox.State != api.Queued {
			if view.Reason == api.ReasonRequested {
				result = nil
			}
			s.countEnd(sandbox, view.Error, result)
		}
		delete(s.Sandboxes, view.ID)
	}
	sandbox.Ref, sandbox.State, sandbox.Node, sandbox.Migration = control.Ref{ID: view.ID, Generation: view.Generation}, view.State, view.Node, view.Migration
}

func (p *Assignment) set(name string, at time.Time) {
	if p.Name != name {
		p.Name, p.Since = name, at
	}
}

// countEnd leaves out a failure that the request brought along, such as a bad repository.
func (s *State) countEnd(sandbox *Sandbox, fault *api.Error, result *api.JobResult) {
	if fault != nil && (fault.Code == api.CodeRepository || (fault.Field != "" && fault.Field != "template")) {
		return
	}
	s.count(sandbox, func(rollout *api.Rollout, stats *StageStats) {
		if fault != nil && sandbox.State == api.Starting {
			stats.Starts++
		}
		if fault != nil || (rollout.CountExits && result != nil && result.ExitCode != 0) {
			stats.Errors++
		}
	})
}

// count changes the stats of each rollout under way on whose destination the sandbox is.
func (s *State) count(sandbox *Sandbox, change func(*api.Rollout, *StageStats)) {
	for id, rollout := range s.Rollouts {
		if side, _ := s.sideOf(sandbox, &rollout); side == rollout.To && !rollout.State.Ended() && !rollout.State.GoesBack() {
			change(&rollout, s.Stats[id])
		}
	}
}

// sideOf is the backend or the version that a sandbox has, or "" if the rollout is not about it.
func (s *State) sideOf(sandbox *Sandbox, rollout *api.Rollout) (side string, since time.Time) {
	assignment := sandbox.Backend
	if rollout.Template != "" {
		name, version, _ := strings.Cut(sandbox.Template.Name, ":")
		assignment = Assignment{version, sandbox.Template.Since, sandbox.Template.Pinned}
		if name != rollout.Template {
			return "", since
		}
	}
	if steering, _ := s.RolloutOf(sandbox.Team, rollout.Template); steering.ID != rollout.ID || assignment.Pinned {
		return "", since
	}
	return assignment.Name, assignment.Since
}
