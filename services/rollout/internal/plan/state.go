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
	// Tallies are by the rollout's id.
	Tallies map[string]*Tally `json:"tallies"`
}

// Sandbox is what a plan needs of one.
type Sandbox struct {
	control.Ref
	Cell  string    `json:"cell"`
	Team  string    `json:"team"`
	Agent string    `json:"agent"`
	State api.State `json:"state"`
	Node  string    `json:"node,omitempty"`
	// Job and Reruns say that it is one, and that it may be run again.
	Job    bool `json:"job,omitempty"`
	Reruns bool `json:"reruns,omitempty"`

	Backend   Place          `json:"backend"`
	Template  Place          `json:"template"`
	PlacedAt  time.Time      `json:"placed_at,omitzero"`
	Migration *api.Migration `json:"migration,omitempty"`
}

// Place is a backend or a template that a sandbox has.
type Place struct {
	Name  string    `json:"name,omitempty"`
	Since time.Time `json:"since,omitzero"`
	// Pinned says that its request named it, so no rollout is about the sandbox.
	Pinned bool `json:"pinned,omitempty"`
}

// Tally counts what has happened on a rollout's To in its present stage.
type Tally struct {
	StageAt time.Time `json:"stage_at"`
	Starts  int       `json:"starts"`
	Slow    int       `json:"slow"`
	Errors  int       `json:"errors"`
	// LoggedAt is the time of the rollout's last fact.
	LoggedAt time.Time `json:"logged_at"`
}

// New returns the state of an empty log.
func New() *State { return &State{Sandboxes: map[string]*Sandbox{}, Tallies: map[string]*Tally{}} }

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
		defer s.renewTally(event)
		return s.RolloutsAndDrains.Apply(event)
	default:
		if view, carries := events.SandboxOf(event); carries {
			s.observe(event, &view)
		}
	}
	return s.RolloutsAndDrains.Apply(event)
}

func (s *State) renewTally(event events.Event) {
	rollout, found := s.Rollouts[event.Subject]
	if !found {
		delete(s.Tallies, event.Subject)
		return
	}
	// A rollback keeps the counts that led to it.
	if tally := s.Tallies[rollout.ID]; tally == nil || (!tally.StageAt.Equal(rollout.StageAt) && !rollout.State.GoesBack()) {
		s.Tallies[rollout.ID] = &Tally{StageAt: rollout.StageAt}
	}
	s.Tallies[rollout.ID].LoggedAt = event.Time
}

func (s *State) admit(event events.Event, admission *events.Admission) {
	sandbox := s.Sandboxes[admission.ID]
	switch previous := admission.Previous; {
	case admission.Provision.Recipe != nil:
		return
	case sandbox == nil:
		sandbox = &Sandbox{Cell: control.DecidedBy(event), Team: admission.Team, Agent: admission.Agent(), Job: admission.IsJob(), Reruns: admission.Restart.Restarts()}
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
		sandbox.Backend.become(view.Backend, event.Time)
		sandbox.Template.become(view.Template, event.Time)
		if !view.IsMigrating() {
			sandbox.PlacedAt = event.Time
		}
	case events.SandboxRunning.Name:
		s.count(sandbox, func(rollout *api.Rollout, tally *Tally) {
			if tally.Starts++; event.Time.Sub(sandbox.PlacedAt) > time.Duration(rollout.MaxLatency) {
				tally.Slow++
			}
		})
	case events.SandboxUnhealthy.Name:
		// One that restarts for it is counted when it ends.
		if !sandbox.Reruns {
			s.count(sandbox, func(_ *api.Rollout, tally *Tally) { tally.Errors++ })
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

func (p *Place) become(name string, at time.Time) {
	if p.Name != name {
		p.Name, p.Since = name, at
	}
}

// countEnd leaves out a failure that the request brought along, such as a bad repository.
func (s *State) countEnd(sandbox *Sandbox, fault *api.Error, result *api.JobResult) {
	if fault != nil && (fault.Code == api.CodeRepository || (fault.Field != "" && fault.Field != "template")) {
		return
	}
	s.count(sandbox, func(rollout *api.Rollout, tally *Tally) {
		if fault != nil && sandbox.State == api.Starting {
			tally.Starts++
		}
		if fault != nil || (rollout.CountExits && result != nil && result.ExitCode != 0) {
			tally.Errors++
		}
	})
}

// count changes the tally of each rollout under way on whose To the sandbox is.
func (s *State) count(sandbox *Sandbox, change func(*api.Rollout, *Tally)) {
	for id, rollout := range s.Rollouts {
		if side, _ := s.sideOf(sandbox, &rollout); side == rollout.To && !rollout.State.Ended() && !rollout.State.GoesBack() {
			change(&rollout, s.Tallies[id])
		}
	}
}

// sideOf is the backend or the version that a sandbox has, or "" if the rollout is not about it.
func (s *State) sideOf(sandbox *Sandbox, rollout *api.Rollout) (side string, since time.Time) {
	place := sandbox.Backend
	if rollout.Template != "" {
		name, version, _ := strings.Cut(sandbox.Template.Name, ":")
		place = Place{version, sandbox.Template.Since, sandbox.Template.Pinned}
		if name != rollout.Template {
			return "", since
		}
	}
	if steering, _ := s.RolloutOf(sandbox.Team, rollout.Template); steering.ID != rollout.ID || place.Pinned {
		return "", since
	}
	return place.Name, place.Since
}
