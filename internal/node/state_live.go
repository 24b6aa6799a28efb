package node

import (
	"context"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
)

// whileRunning is the step of stateRunning.
func (s *sandbox) whileRunning(ctx context.Context) state {
	guest := s.guest.current()
	if guest == nil {
		// A restart can find the guest gone. That takes nothing from a job that has exited, or from a
		// stop that has begun, which the scheduler orders again.
		if s.reportJobExit(ctx) || s.record.get().Stopping {
			return stateExited
		}
		s.end.Reason, s.end.Error = s.whyLost(ctx)
		s.reportExit(ctx)
		return stateLost
	}
	s.restTimeouts(ctx, guest)
	var idle <-chan time.Time
	if !s.freezer.pauseOrdered.Load() {
		idle = s.idle.check(ctx, s.executions.isWorking, func() activity { return s.measureActivity(ctx, guest) })
	}
	select {
	case <-ctx.Done():
	case <-idle:
	case <-s.hibernation.due():
		if s.hibernation.hibernate(ctx, s.mayHibernate) {
			return stateHibernated
		}
	case <-guest.Done():
		s.reconnect(ctx)
	case <-s.job.copied:
		if s.reportJobExit(ctx) {
			return stateExited
		}
	case policy := <-s.policies:
		s.applyPolicy(ctx, policy)
	case paused := <-s.pauses:
		s.freezer.setPaused(ctx, paused)
	case s.stopOrder = <-s.stops:
		return stateStopping
	}
	return stateRunning
}

func (s *sandbox) mayHibernate() bool { return s.freezer.pauseOrdered.Load() && !s.gate.isClosed() }

// whileHibernated is the step of stateHibernated.
func (s *sandbox) whileHibernated(ctx context.Context) state {
	select {
	case <-ctx.Done():
	case <-s.hibernation.wanted:
		if s.hibernation.isNeeded() {
			s.hibernation.wake(ctx)
		}
	case policy := <-s.policies:
		s.applyPolicy(ctx, policy)
	case paused := <-s.pauses:
		if !paused {
			s.freezer.timeoutsMayRest = true
			s.hibernation.wake(ctx)
		}
		s.freezer.setPaused(ctx, paused)
	case s.stopOrder = <-s.stops:
		return stateStopping
	}
	if s.hibernation.isHibernated() {
		return stateHibernated
	}
	return stateRunning
}

func (s *sandbox) whileExited(ctx context.Context) state { return s.awaitStop(ctx, stateExited) }
func (s *sandbox) whileLost(ctx context.Context) state   { return s.awaitStop(ctx, stateLost) }

// awaitStop still carries out the orders that crossed the report of the exit, since callers wait for them.
func (s *sandbox) awaitStop(ctx context.Context, current state) state {
	select {
	case <-ctx.Done():
	case policy := <-s.policies:
		s.applyPolicy(ctx, policy)
	case paused := <-s.pauses:
		s.freezer.setPaused(ctx, paused)
	case s.stopOrder = <-s.stops:
		return stateStopping
	}
	return current
}

func (s *sandbox) applyPolicy(ctx context.Context, policy control.Policy) {
	s.network.setPolicy(ctx, s.guest.current(), policy)
	s.changes.notify()
}

// reportJobExit returns false unless the job's exit, and so all of its output, has been recorded.
func (s *sandbox) reportJobExit(ctx context.Context) bool {
	exit := s.record.get().JobExit
	if exit != nil {
		s.end.Reason, s.end.ExitCode = endReason(*exit), exit.Code
		s.reportExit(ctx)
	}
	return exit != nil
}

// reportExit fails only when the node is shutting down, and the next run then reports it.
func (s *sandbox) reportExit(ctx context.Context) {
	_ = s.node.journal.observe(ctx, control.ObservedExit.New(s.observationMeta(), s.end))
}

// endReason takes from a guest only the reasons for which a command ends. Others, such as lost, decide
// what is billed.
func endReason(job api.Exit) api.Reason {
	switch job.Reason {
	case api.ReasonTimeout, api.ReasonCanceled, api.ReasonOutOfMemory, api.ReasonProcessLimit, api.ReasonDiskLimit, api.ReasonDiskFull:
		return job.Reason
	}
	return api.ReasonFinished
}

func (s *sandbox) whyLost(ctx context.Context) (api.Reason, *api.Error) {
	status, _ := s.node.backend.driver.Inspect(ctx, s.record.get().Instance)
	switch {
	case s.hibernation.wakeFault != nil:
		return api.ReasonLost, api.Errorf(api.CodeUnavailable, "the paused sandbox could not be woken: %.1000s", s.hibernation.wakeFault)
	case s.guest.hung.Load():
		return api.ReasonGuestHung, api.Errorf(api.CodeUnavailable, "the sandbox's guest gave no sign of life for %s, and was ended", pingMisses*pingInterval)
	case status.Reason != "":
		return status.Reason, api.Errorf(api.CodeUnavailable, "%.1000s", status.Cause)
	case status.Hits[api.ReasonOutOfMemory] > s.executions.lastHits()[api.ReasonOutOfMemory]:
		return api.ReasonOutOfMemory, api.Errorf(api.CodeExhausted, "the sandbox ran out of its %s of memory; raise memory", s.Request.Memory)
	}
	return api.ReasonLost, api.Errorf(api.CodeUnavailable, "the sandbox's guest is gone; its process was killed or its host restarted")
}
