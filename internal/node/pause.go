package node

import (
	"context"
	"time"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
)

func (s *sandbox) isPaused() bool {
	paused := s.snapshot().Paused
	return paused != nil && *paused
}

// hold pauses or resumes the commands. The record says "paused" whenever some of them may be, so
// that a host which crashed midway finishes the job or undoes it.
func (s *sandbox) hold(ctx context.Context, paused bool) {
	s.still.Lock()
	defer s.still.Unlock()
	if paused {
		s.noteOrWarn(record{Paused: &paused})
	}
	if !s.freeze(ctx, paused || s.hasDeparted()) {
		return
	}
	if !paused {
		s.noteOrWarn(record{Paused: &paused})
		s.activity.touch()
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.held = paused
	s.announceChange()
}

func (s *sandbox) freeze(ctx context.Context, frozen bool) (done bool) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	err := retry.Until(ctx, "pausing or resuming a sandbox", func() error { return s.host.driver.Pause(ctx, s.snapshot().Instance, frozen) })
	if err != nil {
		s.logger().Error("a sandbox is not as the log has it", "paused", frozen)
	}
	return err == nil
}

// holdForCapture keeps the commands still, and new ones from starting, until it is released. If a
// pause has been ordered by then they stay still, so that its snapshot is not out of date.
func (s *sandbox) holdForCapture(ctx context.Context) (release func(), err error) {
	s.still.Lock()
	if !s.host.node.Capabilities.Pause {
		return s.still.Unlock, nil
	}
	s.noteOrWarn(record{Capturing: new(true)})
	release = func() {
		defer s.still.Unlock()
		if !s.hasDeparted() {
			s.thawAfterCapture(context.WithoutCancel(ctx))
		}
	}
	if err := s.host.driver.Pause(ctx, s.snapshot().Instance, true); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// thawAfterCapture needs still.
func (s *sandbox) thawAfterCapture(ctx context.Context) {
	if s.pauseOrdered.Load() || s.isPaused() || s.freeze(ctx, false) {
		s.noteOrWarn(record{Capturing: new(false)})
	}
}

// unlessStill starts a command when no snapshot is being taken, since it would not be held.
func (s *sandbox) unlessStill(start func() error) error {
	s.still.RLock()
	defer s.still.RUnlock()
	if s.hasDeparted() {
		return s.movingError()
	}
	if s.pauseOrdered.Load() && !s.activity.isWaking() {
		return api.Errorf(api.CodeNotRunning, "sandbox %s is paused; `godel resume %[1]s` lets it go on", s.order.ID)
	}
	return start()
}

// awaitHeld answers when the commands are still, or no longer are, as the query's "paused" has it.
func (r request) awaitHeld() error {
	wanted := httpapi.Flag(r.Request, "paused")
	return r.awaitThat(func(s *sandbox) bool { return s.held == wanted && s.pauseOrdered.Load() == wanted })
}
