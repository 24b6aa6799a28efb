package core

import (
	"cmp"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Observe decides on what a node reported. A report that is late, repeated or about another
// generation changes nothing, so state never moves backwards.
func (s *State) Observe(now time.Time, observation events.Event) ([]events.Event, error) {
	next, node := s.begin(now), control.NodeOf(observation)
	var err error
	switch observation.Type {
	case control.ObservedInventory.Name:
		err = control.ObservedInventory.With(observation, func(inventory control.Inventory) {
			emit(next, control.NodeJoined, events.Meta{Subject: node}, inventory)
		})
	case control.ObservedStart.Name:
		err = control.ObservedStart.With(observation, func(report control.StartReport) { next.onStarted(node, report) })
	case control.ObservedExit.Name:
		err = control.ObservedExit.With(observation, func(report control.EndReport) { next.onExited(node, report) })
	case control.ObservedEnd.Name:
		err = control.ObservedEnd.With(observation, func(report control.EndReport) { next.onEnded(node, report) })
	case control.ObservedSnapshot.Name:
		err = control.ObservedSnapshot.With(observation, func(report control.SnapshotReport) { next.onSnapshotStored(node, report) })
	case control.ObservedIdle.Name:
		err = control.ObservedIdle.With(observation, func(report control.IdleReport) { next.onIdleChanged(node, report) })
	case control.ObservedStorage.Name:
		err = control.ObservedStorage.With(observation, next.onStorageMeasured)
	case control.ObservedProbe.Name:
		err = control.ObservedProbe.With(observation, func(report control.ProbeReport) { next.onProbe(node, report) })
	case control.ObservedNeed.Name:
		err = control.ObservedNeed.With(observation, next.onHealthAdvice)
	case control.ObservedLoss.Name:
		err = control.ObservedLoss.With(observation, func(report control.LossReport) { next.onNodeLost(report, observation.Time) })
	case control.ObservedMisplaced.Name:
		err = control.ObservedMisplaced.With(observation, next.onMisplaced)
	case control.ObservedStage.Name:
		err = control.ObservedStage.With(observation, next.admin().OnStageJudged)
	case control.ObservedRLM.Name:
		err = control.ObservedRLM.With(observation, next.runs().OnReport)
	case control.ObservedHold.Name:
		err = control.ObservedHold.With(observation, func(hold control.Hold) { next.onHeld(node, hold) })
	case control.ObservedRestore.Name:
		err = control.ObservedRestore.With(observation, func(report control.RestoreReport) { emit(next, control.LogRestored, events.Meta{}, report) })
	case control.ObservedBudget.Name:
		err = control.ObservedBudget.With(observation, next.admin().OnBudgetNotice)
	}
	return next.out.Events, err
}

func (s *step) onStarted(node string, report control.StartReport) {
	sandbox := s.find(node, report.Ref)
	switch move, isTarget := s.moveTo(node, report.Ref); {
	case isTarget:
		move.Started = &report
		emit(s, control.MoveChanged, events.Meta{Subject: report.ID}, move)
	case sandbox == nil || sandbox.View.State.Ended():
		s.stopStray(node, report.Ref)
	case sandbox.View.State == api.Starting:
		s.markRunning(sandbox, report)
	}
}

// markRunning also pauses a sandbox that is to stay paused, and returns the resulting view.
func (s *step) markRunning(sandbox *Sandbox, report control.StartReport) api.Sandbox {
	view := sandbox.View
	view.State, view.StartedAt, view.Commit, view.Warm, view.Instance = api.Running, s.now, report.Commit, report.Warm, report.Instance
	view.Warnings = report.Warnings
	if ttl := time.Duration(sandbox.Request.TTL); ttl > 0 && view.ExpiresAt.IsZero() {
		view.ExpiresAt = s.now.Add(ttl)
	}
	emit(s, events.SandboxRunning, about(view, sandbox.SpawnCause), view)
	s.countSuccess(view.Backend, view.Team)
	if sandbox.StayPaused != "" && s.node(view.Node).Capabilities.Pause {
		running := *sandbox
		running.View = view
		s.pause(&running, sandbox.StayPaused, sandbox.SpawnCause)
		view.State, view.Reason = api.Paused, sandbox.StayPaused
	}
	return view
}

func (s *step) onExited(node string, report control.EndReport) {
	sandbox := s.find(node, report.Ref)
	switch {
	case s.targetEnded(node, report):
		return
	case report.Unconfirmed && sandbox != nil && sandbox.View.State == api.Stopping:
		s.commandStopAgain(sandbox, 0, sandbox.StopCause, sandbox.WillRestart)
		return
	case report.Unconfirmed:
		s.stopStray(node, report.Ref)
		return
	case sandbox == nil || sandbox.View.State == api.Stopping || sandbox.View.State.Ended() || s.restartPaused(sandbox):
		return
	}
	view := sandbox.View
	view.Reason, view.Error, view.LastAlive = report.Reason, report.Error, report.LastAlive
	restarts := report.Reason != api.ReasonCanceled && sandbox.mayRestart(report.Error != nil || report.ExitCode != 0)
	// What a job left in the background has nobody to finish for.
	s.beginStop(sandbox, view, 0, sandbox.SpawnCause, restarts)
}

func (s *step) onEnded(node string, report control.EndReport) {
	sandbox := s.find(node, report.Ref)
	if s.targetEnded(node, report) || sandbox == nil {
		return
	}
	if report.Snapshot != nil {
		s.settleSnapshot(node, *report.Snapshot, report.Work.IsWorthKeeping() && report.Work.KeptUntil.IsZero() && !sandbox.WillRestart)
	}
	view := sandbox.View
	if view.State.Ended() {
		s.onEndedAgain(sandbox, report)
		return
	}
	if view.State == api.Starting && report.Error != nil && report.Reason == api.ReasonStartFailed {
		s.countFailure(view.Backend, view.Team, report.Error)
		if next := s.nextTry(sandbox, report.Reason, report.Error); next != nil {
			s.enqueue(next, sandbox.SpawnCause)
			return
		}
		report.Error = s.whyNoFallback(sandbox, report.Error)
	}
	cause := sandbox.SpawnCause
	if view.State == api.Stopping {
		cause = sandbox.StopCause
	}
	if report.Error != nil || view.Reason == "" {
		view.Reason, view.Error = report.Reason, report.Error
	}
	view.LastAlive = cmp.Or(view.LastAlive, report.LastAlive)
	view.JobResult, view.Work, view.Commit = report.Result, report.Work, cmp.Or(view.Commit, report.Commit)
	if !sandbox.WillRestart || !s.restart(sandbox, view) {
		s.end(sandbox, view, cause)
	}
}
