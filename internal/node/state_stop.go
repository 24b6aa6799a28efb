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
	if s.end.Error == nil {
		s.record.updateOrWarn(record{Stopping: true})
	}
	if s.freezer.pauseOrdered.Swap(false) || s.record.get().isPaused() {
		// A frozen process does not die.
		s.freezer.setPaused(ctx, false)
	}
	s.endCommands(ctx)
	s.job.stopCopying()
	s.network.close()
	return stateSaving
}

// endCommands returns when their exits and the job's last output have been read, or the guest is given up.
func (s *sandbox) endCommands(ctx context.Context) {
	guest := s.guest.current()
	if guest == nil {
		return
	}
	if s.killAll(ctx, guest) != nil {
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
func (s *sandbox) killAll(ctx context.Context, guest *guestclient.Client) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	outcomes := make(chan error, 1)
	for {
		reason, grace := s.stopOrder.Reason, time.Duration(s.stopOrder.Grace)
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
		case s.stopOrder = <-s.stops:
		}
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
