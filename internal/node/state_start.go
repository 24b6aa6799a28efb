package node

import (
	"context"
	"fmt"

	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
)

// start is the step of stateStarting.
func (s *sandbox) start(ctx context.Context) state {
	guest, stop, err := s.prepareUnlessStopped(ctx)
	var output *guestclient.Output
	if err == nil && stop == nil && s.isJob() && !s.onlyImports() {
		// Only a job that is known not to have begun may be tried again.
		if output, err = s.job.start(ctx, guest); diskspace.IsFull(err) && !api.HasCode(err, api.CodeUnavailable) {
			err = api.Errorf(api.CodeExhausted, "%v", err)
		}
	}
	switch {
	case ctx.Err() != nil:
		return stateStarting
	case stop != nil:
		s.end.Reason = stop.Reason
		return stateDestroying
	case api.HasCode(err, api.CodeUnavailable) && guest != nil:
		// The job may be running all the same.
		s.reconnect(ctx)
	case err != nil:
		s.end.Reason, s.end.Error = api.ReasonStartFailed, boundedError(err)
		return stateDestroying
	}
	s.goLive(ctx, output)
	return stateRunning
}

// prepareUnlessStopped lets a stop order break off the start, however stuck that is.
func (s *sandbox) prepareUnlessStopped(ctx context.Context) (*guestclient.Client, *control.StopOrder, error) {
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan *control.StopOrder, 1)
	go func() {
		defer cancel()
		select {
		case order := <-s.stops:
			stopped <- &order
		case <-ctx.Done():
			stopped <- nil
		}
	}()
	guest, err := s.startWithinDisk(ctx)
	cancel()
	return guest, <-stopped, err
}

// adopt is the step of stateAdopting.
func (s *sandbox) adopt(ctx context.Context) state {
	if s.record.get().Order == nil {
		s.rebuildRecord(ctx)
	}
	stored := s.record.get()
	if stored.End != nil {
		s.end = *stored.End
		return stateDestroying
	}
	if stored.Saved != nil {
		s.end, s.stopOrder, s.wasAdoptedSaved = *stored.Saved, *stored.Stop, true
		return stateDeriving
	}
	if err := s.job.open(); err != nil {
		s.logger().Error("a job's output cannot be opened", "error", err)
	}
	if stored.Unsaved {
		return stateUnsaved
	}
	if err := s.network.open(&stored); err != nil {
		s.logger().Error("a sandbox's rules cannot be read, so it reaches nothing", "error", err)
	}
	s.secrets.loadMask(stored.secretsInside())
	if stored.isHibernated() {
		// The earlier run may have ended just before it did this.
		_ = s.node.backend.driver.Kill(ctx, stored.Instance)
		s.goLive(ctx, nil)
		return stateHibernated
	}
	s.reconnect(ctx)
	if s.guest.current() == nil {
		s.end.LastAlive = s.node.lastAlive
	} else if stored.isPaused() || stored.isCapturing() {
		s.freezer.setPaused(ctx, stored.isPaused())
	}
	s.goLive(ctx, nil)
	return stateRunning
}

// goLive reports the start, and begins what goes on beside the sandbox's goroutine. output is that of a
// job which has just been started, if there is one.
func (s *sandbox) goLive(ctx context.Context, output *guestclient.Output) {
	stored := s.record.get()
	s.job.startCopying(ctx, output)
	started := control.StartReport{Ref: s.Ref, Commit: stored.Commit, Warm: stored.Warm, Instance: stored.Instance, Warnings: stored.Warnings}
	if s.node.journal.observe(ctx, control.ObservedStart.New(s.observationMeta(), started)) != nil {
		return
	}
	ctx, s.stopWatching = context.WithCancel(ctx)
	s.node.goroutines.Go(func() { s.watchGuest(ctx) })
	if s.Request.HasProbes() {
		s.node.goroutines.Go(func() { s.watchProbes(ctx) })
	}
}

// boundedError keeps what git or a guest said from bloating the log.
func boundedError(err error) *api.Error {
	fault := api.AsError(err)
	fault.Message = fmt.Sprintf("%.2000s", fault.Message)
	return fault
}
