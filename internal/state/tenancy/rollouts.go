package tenancy

import (
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// RolloutsAndDrains are those that are in force.
type RolloutsAndDrains struct {
	// Rollouts are by id, and Drains by node.
	Rollouts map[string]api.Rollout  `json:"rollouts,omitempty"`
	Drains   map[string]api.Draining `json:"drains,omitempty"`
}

// Apply folds one event of the log. It ignores those that are about something else.
func (r *RolloutsAndDrains) Apply(event events.Event) error {
	switch event.Type {
	case events.RolloutStarted.Name, events.RolloutChanged.Name, events.RolloutProgressed.Name, events.RolloutRemoved.Name:
		return events.Type[api.Rollout]{Name: event.Type}.With(event, func(rollout api.Rollout) {
			setOrDelete(&r.Rollouts, rollout.ID, rollout, event.Type == events.RolloutRemoved.Name)
		})
	case events.DrainChanged.Name:
		return events.DrainChanged.With(event, func(drain api.Draining) { setOrDelete(&r.Drains, drain.Node, drain, drain.Undo) })
	}
	return nil
}

func setOrDelete[T any](entries *map[string]T, key string, value T, gone bool) {
	if *entries == nil {
		*entries = map[string]T{}
	}
	if (*entries)[key] = value; gone {
		delete(*entries, key)
	}
}

// RolloutOf returns the rollout that steers a team's template, or with "" its backend. The team's own
// comes before the fleet's, unless it has ended and the fleet's is newer.
func (r *RolloutsAndDrains) RolloutOf(team, template string) (rollout api.Rollout, found bool) {
	var own, fleet api.Rollout
	for _, candidate := range r.Rollouts {
		switch {
		case candidate.Template != template:
		case candidate.Team == team:
			own = candidate
		case candidate.Team == "":
			fleet = candidate
		}
	}
	if own.ID == "" || (own.State.Ended() && fleet.CreatedAt.After(own.CreatedAt)) {
		return fleet, fleet.ID != ""
	}
	return own, true
}

// IsDraining reports whether a node is to take no sandboxes.
func (r *RolloutsAndDrains) IsDraining(node string) bool {
	_, draining := r.Drains[node]
	return draining
}
