package node

import (
	"context"
	"errors"
	"sync"
	"time"

	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/workspace/gitwork"
	"godel.dev/godel/pkg/api"
)

// save is the step of stateSaving. The files come first. Git's view of them follows in stateDeriving.
func (s *sandbox) save(ctx context.Context) state {
	switch s.confirmStop(ctx); {
	case ctx.Err() != nil:
		return stateSaving
	case s.stopOrder.Discard:
		return stateDestroying
	}
	var outputErr, filesErr error
	var work *api.Work
	again := false
	err := s.untilItFits(ctx, func() error {
		var storing sync.WaitGroup
		if !again || outputErr != nil {
			storing.Go(func() { s.end.Result, outputErr = s.job.store(ctx) })
		}
		if !again || filesErr != nil {
			work, filesErr = s.saveFiles(ctx)
		}
		storing.Wait()
		again = true
		return errors.Join(outputErr, filesErr)
	})
	s.end.Commit, s.end.Work = s.record.get().Commit, work
	switch {
	case ctx.Err() != nil:
		return stateSaving
	case s.stopOrder.Discard:
		s.end.Work = nil
		return stateDestroying
	case err != nil:
		s.keepFiles(ctx, err)
		return stateUnsaved
	case work == nil || !work.Pending:
		return s.finishWork(ctx, stateSaving, gitwork.Summary{})
	}
	s.record.updateOrWarn(record{Saved: &s.end, Stop: &s.stopOrder})
	if s.stopOrder.Early {
		_ = s.node.journal.observe(ctx, control.ObservedEnd.New(s.observationMeta(), s.end))
	}
	return stateDeriving
}

// confirmStop gets an order with a snapshot from a scheduler which did not know that the sandbox ran.
func (s *sandbox) confirmStop(ctx context.Context) {
	for s.stopOrder.Unconfirmed && ctx.Err() == nil {
		exit := s.end
		exit.Unconfirmed = true
		_ = s.node.journal.observe(ctx, control.ObservedExit.New(s.observationMeta(), exit))
		select {
		case <-ctx.Done():
		case s.stopOrder = <-s.stops:
		}
	}
}

// saveFiles returns no work if the files are gone or not wanted, and pending work if git has yet to read them.
func (s *sandbox) saveFiles(ctx context.Context) (*api.Work, error) {
	backend, stored := s.node.backend.driver, s.record.get()
	if !isConnected(s.guest.current()) {
		if err := backend.Kill(ctx, stored.Instance); err != nil {
			return nil, s.unlessGone(ctx, err)
		}
	}
	status, _ := backend.Inspect(ctx, stored.Instance)
	if status.Gone {
		return nil, s.unlessGone(ctx, nil)
	}
	var err error
	if s.end.Snapshot = nil; s.stopOrder.Capture != nil && !s.isFailedBuild() {
		s.end.Snapshot, err = s.snapshots.takeLast(ctx, *s.stopOrder.Capture)
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case !s.keepsWork():
		return nil, nil
	case err == nil && status.Untouched:
		return &api.Work{Commit: stored.Commit}, nil
	case err == nil && s.end.Snapshot != nil:
		return s.exporter.foresee(ctx, s.end.Snapshot.Snapshot), nil
	case diskspace.IsFull(err) && s.node.storage.floor.isReached():
		// Git would only take more of the room.
		return nil, err
	}
	// Without a snapshot git's view is all that can be saved. It is not enough if one was wanted.
	work, _, exportErr := s.exporter.store(ctx, "", false)
	if err = errors.Join(err, exportErr); err != nil {
		return nil, s.unlessGone(ctx, err)
	}
	return work, nil
}

func (s *sandbox) isFailedBuild() bool {
	exit := s.record.get().JobExit
	return s.Provision.Recipe != nil && (exit == nil || exit.Code != 0)
}

// unlessGone makes the sandbox a lost one if its files went with its instance, since no retry can save them.
func (s *sandbox) unlessGone(ctx context.Context, err error) error {
	if status, inspectErr := s.node.backend.driver.Inspect(ctx, s.record.get().Instance); err != nil && (inspectErr != nil || !status.Gone) {
		return err
	}
	if s.end.Error == nil {
		s.end.Reason, s.end.Error = s.whyLost(ctx)
	}
	return nil
}

// derive is the step of stateDeriving. The files are safe, so nothing here fails the sandbox.
func (s *sandbox) derive(ctx context.Context) state {
	// After a restart the instance's files may be what a power cut has left of them, and after a failure what git has.
	onlyFromSnapshot := s.wasAdoptedSaved
	var work *api.Work
	var summary gitwork.Summary
	err := s.untilItFits(ctx, func() (err error) {
		work, summary, err = s.exporter.store(ctx, s.end.Snapshot.Snapshot, onlyFromSnapshot)
		onlyFromSnapshot = true
		return err
	})
	if ctx.Err() != nil {
		return stateDeriving
	}
	if err != nil {
		s.logger().Warn("git could not read the work, whose files are saved", "error", err)
		work = &api.Work{Changed: true, Error: boundedError(err).Message}
	}
	s.end.Work = work
	return s.finishWork(ctx, stateDeriving, summary)
}

// finishWork pushes the work if that is wanted, and settles how long it is kept.
func (s *sandbox) finishWork(ctx context.Context, current state, summary gitwork.Summary) state {
	if work := s.end.Work; work != nil {
		if s.Request.Push && !s.isInterim() {
			ended := api.Sandbox{State: api.Stopped, Reason: s.end.Reason, JobResult: s.end.Result}
			_ = s.untilItFits(ctx, func() error {
				// Any other failure, and git's failure to read the work, stay as they are.
				if err := s.exporter.push(ctx, work, s.stopOrder.Holder, s.end.Error == nil && ended.Succeeded()); diskspace.IsFull(err) && work.Error == "" {
					return err
				}
				return nil
			})
		}
		if !work.IsWorthKeeping() || (work.Pushed && !summary.Beside && len(work.LeftOut) == 0) {
			work.KeptUntil = time.Now().UTC().Add(api.Retention)
		}
	}
	if ctx.Err() != nil {
		return current
	}
	s.record.updateOrWarn(record{End: &s.end})
	return stateDestroying
}

// isInterim reports whether a restart is to follow. A stop that has come since calls that off.
func (s *sandbox) isInterim() bool {
	select {
	case later := <-s.stops:
		s.stopOrder.Interim = later.Interim
	default:
	}
	return s.stopOrder.Interim
}

// keepFiles ends the instance's processes, and reports where its files are.
func (s *sandbox) keepFiles(ctx context.Context, cause error) {
	backend, instance := s.node.backend.driver, s.record.get().Instance
	s.record.updateOrWarn(record{Unsaved: true})
	s.guest.set(nil)
	status, _ := backend.Inspect(ctx, instance)
	s.logger().Error("work was not saved", "files", status.Files, "error", errors.Join(cause, backend.Kill(ctx, instance)))
	failed := s.end
	failed.Reason, failed.Work = api.ReasonSaveFailed, nil
	failed.Error = api.Errorf(api.CodeUnavailable, "the work was not saved: %.1500s. Its files are kept in %s on node %s, and `godel rm %s` tries again. "+
		"`godel rm --discard %[4]s` deletes them, and frees their room", cause, status.Files, s.Node, s.ID)
	_ = s.node.journal.observe(ctx, control.ObservedEnd.New(s.observationMeta(), failed))
}

// whileUnsaved is the step of stateUnsaved.
func (s *sandbox) whileUnsaved(ctx context.Context) state {
	select {
	case <-ctx.Done():
		return stateUnsaved
	case order := <-s.stops:
		// An order that crossed the report names the snapshot which that has settled.
		if last := s.stopOrder.Capture; last != nil && order.Capture != nil && order.Capture.Snapshot == last.Snapshot {
			return stateUnsaved
		}
		s.stopOrder = order
		return stateSaving
	}
}

// endSpareGuest is for a node that shuts down. No command is left in these states, and the next run
// would start a new guest anyway.
func (s *sandbox) endSpareGuest(ctx context.Context, current state) {
	if stored := s.record.get(); current == stateDeriving || (current == stateSaving && stored.Unsaved) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), guestTimeout)
		defer cancel()
		if err := s.node.backend.driver.Kill(ctx, stored.Instance); err != nil {
			s.logger().Error("a guest was not ended", "error", err)
		}
	}
}
