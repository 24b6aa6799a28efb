package core

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/placement"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Apply folds one of the cell's decisions into the state.
func (s *State) Apply(event events.Event) error {
	s.Applied++
	if event.Time.After(s.Now) {
		s.Now = event.Time
		s.pruneExpired()
	}
	switch event.Type {
	case events.SandboxQueued.Name:
		return events.SandboxQueued.With(event, func(admission events.Admission) { s.applyQueued(admission, event.Cause) })
	case events.SandboxStopping.Name:
		return events.SandboxStopping.With(event, func(stopping events.Stopping) {
			if sandbox := s.transition(stopping.Sandbox, event.Time); sandbox != nil {
				sandbox.StopCause, sandbox.Grace = event.Cause, stopping.Grace
			}
		})
	case events.SandboxStarting.Name, events.SandboxRunning.Name, events.SandboxStopped.Name, events.SandboxDiscarded.Name,
		events.SandboxFailed.Name, events.SandboxSaved.Name, events.SandboxPaused.Name, events.SandboxResumed.Name,
		events.SandboxPulled.Name, events.SandboxExpired.Name:
		view, ok := events.SandboxOf(event)
		if !ok {
			return fmt.Errorf("%s %s carries no sandbox", event.Type, event.ID)
		}
		if sandbox := s.transition(view, event.Time); sandbox != nil && view.State == api.Running {
			sandbox.Saving = ""
		}
	case events.SandboxFinished.Name:
		// Otherwise it repeats the fact before it.
		if sandbox := s.Sandboxes[event.Subject]; sandbox != nil && !sandbox.View.Finished() {
			return events.SandboxFinished.With(event, func(view api.Sandbox) { s.transition(view, event.Time) })
		}
	case events.SandboxHealthy.Name, events.SandboxUnhealthy.Name, events.SandboxRestarting.Name:
		return events.Type[api.Sandbox]{Name: event.Type}.With(event, func(view api.Sandbox) { s.Sandboxes[view.ID].View = view })
	case events.SandboxMigrating.Name, events.SandboxMigrated.Name, events.SandboxStayed.Name:
		return events.Type[api.Sandbox]{Name: event.Type}.With(event, s.applyMigration)
	case control.MoveChanged.Name:
		return control.MoveChanged.With(event, func(move control.Move) { s.setMove(move.Source.ID, &move) })
	case control.BreakerCounted.Name:
		return control.BreakerCounted.With(event, s.Breakers.Set)
	case events.DrainChanged.Name:
		defer s.findOnLostNodes()
	case control.StartCommand.Name:
		return control.StartCommand.With(event, func(order control.StartOrder) { s.markReconciled(order.Node, order.ID) })
	case control.StopCommand.Name:
		return control.StopCommand.With(event, s.applyStop)
	case control.SnapshotCommand.Name:
		return control.SnapshotCommand.With(event, func(order control.SnapshotOrder) { s.Captures[order.Snapshot].Commanded = true })
	case control.PoolsCommand.Name:
		s.node(event.Subject).StalePools = false
	case events.SnapshotRequested.Name, events.SnapshotCreated.Name, events.SnapshotFailed.Name, events.SnapshotRemoved.Name:
		snapshots := events.Type[api.Snapshot]{Name: event.Type}
		return errors.Join(s.Catalog.Apply(event), snapshots.With(event, func(snapshot api.Snapshot) { s.applySnapshot(event, snapshot) }))
	case events.VolumeRemoved.Name:
		return errors.Join(s.Catalog.Apply(event), events.VolumeRemoved.With(event, s.applyVolumeRemoval))
	case events.TemplateBuilt.Name, events.TemplateRemoved.Name:
		s.markPoolsStale()
	case control.PauseCommand.Name:
		return control.PauseCommand.With(event, func(order control.PauseOrder) { s.markReconciled(order.Node, order.ID) })
	case control.FairShareChanged.Name:
		return control.FairShareChanged.With(event, func(share control.FairShare) {
			if reserved := s.Sandboxes[share.Reserved]; reserved != nil && reserved.ReservedAt.IsZero() {
				reserved.ReservedAt = event.Time
			}
			s.FairShare = share
		})
	case events.TeamConfigured.Name:
		s.recheckBudgets()
		return errors.Join(events.TeamConfigured.With(event, s.applyTeamRules), s.Directory.Apply(event))
	case events.BudgetExhausted.Name, events.OrganisationConfigured.Name, events.MemberConfigured.Name:
		s.recheckBudgets()
	case events.SandboxReconfigured.Name:
		return events.SandboxReconfigured.With(event, s.applyReconfigured)
	case control.PolicyCommand.Name:
		delete(s.StalePolicies, event.Subject)
	case control.NodeJoined.Name:
		defer s.findOnLostNodes()
		return control.NodeJoined.With(event, s.applyInventory)
	case control.NodeChanged.Name:
		defer s.findOnLostNodes()
		return control.NodeChanged.With(event, func(node api.Node) { s.node(node.Name).Node = node })
	case control.KeyUsed.Name:
		return control.KeyUsed.With(event, func(use control.KeyUse) {
			s.Keys[use.Key] = &Key{use, event.Time}
			s.keyExpiry = append(s.keyExpiry, s.Keys[use.Key])
		})
	case control.InputRead.Name:
		return control.InputRead.With(event, s.advanceCursors)
	}
	return errors.Join(s.Directory.Apply(event), s.Catalog.Apply(event), s.Registry.Apply(event))
}

// applyQueued puts a sandbox into its team's queue. A later generation replaces the one before, and keeps its order.
func (s *State) applyQueued(admission events.Admission, cause api.Cause) {
	// They are equal, and can be large.
	admission.Request.Note, admission.Request.Label = admission.Notes, admission.Labels
	sandbox := &Sandbox{
		Workload: placement.Workload{View: admission.Sandbox, Request: &admission.Request, Provision: admission.Provision, Attempts: admission.Attempts, Order: s.Applied},
		Access:   admission.Access, StayPaused: admission.StayPaused, SpawnCause: cause,
	}
	if earlier := s.Sandboxes[admission.ID]; earlier != nil {
		s.charge(earlier, -1)
		s.markReconciled(earlier.View.Node, admission.ID)
		delete(s.StalePolicies, admission.ID)
		// The deadlines and the budget checks skip it from here on.
		earlier.View.State, earlier.Deadline, sandbox.Order = api.Stopped, time.Time{}, earlier.Order
	}
	if retried := s.Sandboxes[admission.RetryOf]; retried != nil {
		retried.View.RetriedAs, retried.Rerun = admission.ID, nil
	}
	s.Sandboxes[sandbox.View.ID] = sandbox
	s.index(sandbox)
}

// transition gives a sandbox its next state, and returns it if it is known.
func (s *State) transition(view api.Sandbox, now time.Time) *Sandbox {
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
		sandbox.Deadline, s.LastPlaced[view.Team] = now.Add(sandbox.startTimeout()), s.Applied
	case api.Running, api.Paused:
		sandbox.Deadline = view.ExpiresAt
	case api.Stopped, api.Failed:
		if sandbox.keepForRetry(); !sandbox.awaitsFiles() {
			sandbox.Request, sandbox.Access, sandbox.Provision = nil, nil, events.Provision{}
		}
		s.Catalog.KeepWithWork(&view)
		s.noteExpiry(s.Catalog.Snapshots[view.Snapshot])
		delete(s.StalePolicies, view.ID)
	}
	s.markReconciled(view.Node, view.ID)
	s.index(sandbox)
	return sandbox
}

func (s *State) dequeue(sandbox *Sandbox) {
	team := sandbox.View.Team
	s.countQueued(&sandbox.Workload, -1)
	place, _ := slices.BinarySearchFunc(s.queues[team], sandbox, compareTurns)
	if s.queues[team] = slices.Delete(s.queues[team], place, place+1); len(s.queues[team]) == 0 {
		// A team that waits for nothing owes nothing and is owed nothing.
		delete(s.queues, team)
		delete(s.FairShare.Lead, team)
	}
	if s.FairShare.Reserved == sandbox.View.ID {
		s.FairShare.Reserved = ""
	}
}

// index adds a sandbox to the counts and lists that its state calls for.
func (s *State) index(sandbox *Sandbox) {
	s.charge(sandbox, 1)
	if sandbox.View.State == api.Running {
		s.budgetChecks = append(s.budgetChecks, sandbox)
	}
	switch {
	case sandbox.View.State == api.Queued:
		place, _ := slices.BinarySearchFunc(s.queues[sandbox.View.Team], sandbox, compareTurns)
		s.queues[sandbox.View.Team] = slices.Insert(s.queues[sandbox.View.Team], place, sandbox)
		s.countQueued(&sandbox.Workload, 1)
		if !sandbox.Attempts.NotBefore.IsZero() {
			s.retries = append(s.retries, sandbox)
		}
	case sandbox.View.State.Ended():
		s.indexEnded(sandbox)
	case !sandbox.Deadline.IsZero():
		s.deadlines.add(sandbox)
	}
}

// charge counts a placed sandbox towards its quotas and its node, or with -1 takes it off.
func (s *State) charge(sandbox *Sandbox, count int) {
	if view := &sandbox.View; tenancy.Holds(view) {
		for _, scope := range view.Scopes() {
			if s.used[scope] = s.used[scope].Plus(count, view.Resources); s.used[scope].Sandboxes == 0 {
				delete(s.used, scope)
			}
		}
		s.node(view.Node).TakeFor(view.Team, count, view.Resources)
	}
}

func (s *State) advanceCursors(cursors control.Cursors) {
	maps.Copy(s.Cursors.Requests, cursors.Requests)
	s.Cursors.Observations = max(s.Cursors.Observations, cursors.Observations)
}

// pruneExpired drops what no repeat of a request can ask about any more.
func (s *State) pruneExpired() {
	for len(s.keyExpiry) > 0 && s.keyExpiry[0].expired(s.Now) {
		if key := s.keyExpiry[0]; s.Keys[key.Key] == key {
			delete(s.Keys, key.Key)
		}
		s.keyExpiry[0], s.keyExpiry = nil, s.keyExpiry[1:]
	}
	for len(s.sandboxExpiry) > 0 && s.Now.Sub(s.sandboxExpiry[0].View.EndedAt) >= KeyLifetime {
		// A node that was given up may have come back with its work.
		if sandbox := s.sandboxExpiry[0]; !sandbox.isKept() {
			delete(s.Sandboxes, sandbox.View.ID)
		}
		s.sandboxExpiry[0], s.sandboxExpiry = nil, s.sandboxExpiry[1:]
	}
}
