package node

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"time"

	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
)

// stop is the step of stateStopping.
func (s *sandbox) stop(ctx context.Context) state {
	order := s.stopOrder
	s.end.Reason = cmp.Or(s.end.Reason, order.Reason)
	if s.hibernation.isHibernated() && (!order.Discard || s.hibernation.isNeeded()) {
		s.hibernation.wake(ctx)
	}
	<-s.migration.abort("")
	s.snapshots.wait()
	if order.Discard {
		return stateDestroying
	}
	if s.freezer.pauseOrdered.Swap(false) || s.record.get().isPaused() {
		// A frozen process does not die.
		s.freezer.setPaused(ctx, false)
	}
	s.endCommands(ctx, order)
	s.job.stopCopying()
	s.network.close()
	if order.Capture != nil && !s.isFailedBuild() {
		s.snapshots.takeAndReport(ctx, *order.Capture)
	}
	if s.needsCompanion() {
		s.guest.set(nil)
	}
	return stateSaving
}

// endCommands returns when their exits and the job's last output have been read, or the guest is given up.
func (s *sandbox) endCommands(ctx context.Context, order control.StopOrder) {
	guest := s.guest.current()
	if guest == nil {
		return
	}
	if s.killAll(ctx, guest, order) != nil {
		s.guest.set(nil)
		return
	}
	s.executions.awaitAll(ctx, guest)
	if s.job.copied != nil {
		select {
		case <-s.job.copied:
		case <-guest.Done():
		case <-time.After(guestTimeout):
		}
	}
}

// killAll lets a later stop order cut the grace of an earlier one short.
func (s *sandbox) killAll(ctx context.Context, guest *guestclient.Client, order control.StopOrder) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	outcomes := make(chan error, 1)
	for {
		reason, grace := order.Reason, time.Duration(order.Grace)
		go func() {
			bounded, cancel := context.WithTimeout(ctx, grace+guestTimeout)
			defer cancel()
			select {
			case outcomes <- guest.KillAll(bounded, reason, grace):
			default:
			}
		}()
		select {
		case err := <-outcomes:
			return err
		case order = <-s.stops:
		}
	}
}

func (s *sandbox) isFailedBuild() bool {
	exit := s.record.get().JobExit
	return s.Provision.Recipe != nil && (exit == nil || exit.Code != 0)
}

// save is the step of stateSaving.
func (s *sandbox) save(ctx context.Context) state {
	var outputErr, workErr error
	s.end.Commit = s.record.get().Commit
	s.end.Result, outputErr = s.job.store(ctx)
	s.end.Work, workErr = s.saver.save(ctx)
	if s.end.Work == nil && workErr == nil && s.end.Error == nil {
		s.end.Reason, s.end.Error = s.whyLost(ctx)
	}
	if ctx.Err() != nil {
		return stateSaving
	}
	if err := errors.Join(outputErr, workErr); err != nil {
		s.keepFiles(ctx, err)
		return stateUnsaved
	}
	if s.Request.Push && s.end.Work != nil && !s.interim.Load() {
		s.saver.push(ctx, s.end.Work)
	}
	if ctx.Err() != nil {
		return stateSaving
	}
	s.record.updateOrWarn(record{End: &s.end})
	return stateDestroying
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
	failed.Error = api.Errorf(api.CodeUnavailable, "the work was not saved: %.1500s. Its files are kept in %s on node %s, and `godel rm %s` tries again",
		cause, status.Files, s.Node, s.ID)
	_ = s.node.journal.observe(ctx, control.ObservedEnd.New(s.observationMeta(), failed))
}

// whileUnsaved is the step of stateUnsaved.
func (s *sandbox) whileUnsaved(ctx context.Context) state {
	select {
	case <-ctx.Done():
		return stateUnsaved
	case order := <-s.stops:
		if order.Discard {
			return stateDestroying
		}
		return stateSaving
	}
}

// destroy is the step of stateDestroying. The record goes last, so that a crash on the way leads here again.
func (s *sandbox) destroy(ctx context.Context) state {
	s.guest.set(nil)
	if instance := s.record.get().Instance; instance != "" {
		s.node.backend.destroy(ctx, instance)
	}
	if s.node.journal.observe(ctx, control.ObservedEnd.New(s.observationMeta(), s.end)) != nil {
		// The node is shutting down, and its next run reports the end.
		return stateGone
	}
	s.node.sandboxes.remove(s.Ref)
	for _, path := range []string{s.job.path, s.hibernation.path, s.record.path()} {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			slog.Warn("a file of an ended sandbox was not removed", "error", err)
		}
	}
	return stateGone
}
