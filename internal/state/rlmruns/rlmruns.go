// Package rlmruns folds the log's facts about recursive agents. The scheduler, the gateway and the
// rlm service each keep their own. It has no I/O and no clock.
package rlmruns

import (
	"maps"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Run is a run with what is needed to carry it out.
type Run struct {
	View api.RLMRun `json:"view"`
	// Order and Models, its usage by model, are kept until it has ended.
	Order  control.RLMOrder        `json:"order,omitzero"`
	Models map[string]api.RLMUsage `json:"models,omitempty"`
	// Cause is the request that its facts answer.
	Cause api.Cause `json:"cause"`
}

// Registry has the runs by id, until api.Retention after their end. Its JSON is part of checkpoints.
type Registry struct {
	Runs map[string]Run `json:"runs,omitempty"`

	pruned time.Time
}

// Apply folds one event of the log. It ignores those that are about something else.
func (r *Registry) Apply(event events.Event) error {
	switch event.Type {
	case events.RLMQueued.Name:
		r.prune(event.Time)
		return events.RLMQueued.With(event, func(view api.RLMRun) {
			if r.Runs == nil {
				r.Runs = map[string]Run{}
			}
			r.Runs[view.ID] = Run{View: view, Cause: event.Cause}
		})
	case control.RLMAdmitted.Name:
		return control.RLMAdmitted.With(event, func(order control.RLMOrder) { r.change(order.ID, func(run *Run) { run.Order = order }) })
	case control.RLMCounted.Name:
		return control.RLMCounted.With(event, func(count control.RLMCount) {
			r.change(count.ID, func(run *Run) { run.Models, run.View = count.Models, Counted(run.View, count) })
		})
	case events.RLMRunning.Name, events.RLMWaiting.Name, events.RLMStopping.Name, events.RLMFinished.Name:
		return events.Type[api.RLMRun]{Name: event.Type}.With(event, func(view api.RLMRun) {
			r.change(view.ID, func(run *Run) {
				if run.View = view; view.State.Ended() {
					run.Order, run.Models = control.RLMOrder{}, nil
				}
			})
		})
	}
	return nil
}

func (r *Registry) change(id string, edit func(*Run)) {
	if run, known := r.Runs[id]; known {
		edit(&run)
		r.Runs[id] = run
	}
}

func (r *Registry) prune(now time.Time) {
	if now.Sub(r.pruned) > time.Hour {
		r.pruned = now
		maps.DeleteFunc(r.Runs, func(_ string, run Run) bool {
			return run.View.State.Ended() && now.Sub(run.View.EndedAt) > api.Retention
		})
	}
}

// Counted is the view with the totals of a count.
func Counted(view api.RLMRun, count control.RLMCount) api.RLMRun {
	view.Agents, view.RLMUsage = count.Agents, api.RLMUsage{}
	for _, used := range count.Models {
		view.RLMUsage = view.Plus(used)
	}
	return view
}

// NoRun is the error for an id that names no run which the caller sees.
func NoRun(id string) error {
	return api.FieldErrorf(api.CodeNotFound, "id", "there is no run %.80q; `godel rlm ls` lists them", id)
}
