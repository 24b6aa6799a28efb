package node

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/store/vault"
	"godel.dev/godel/pkg/driver"
)

// A paused sandbox whose memory can be saved falls asleep: its memory goes to a file, and its
// processes end. Whatever needs its guest wakes it, and it stays paused.

const (
	sleepAfter = 500 * time.Millisecond
	// sleepRetry is the wait after a failure, such as a full disk.
	sleepRetry = time.Minute
	wakeTries  = 5
)

// slumber is guarded by the sandbox's mutex. Only the sandbox's own goroutine changes asleep.
type slumber struct {
	asleep bool
	// needs counts those who keep it awake, and notBefore is when it may next fall asleep.
	needs     int
	notBefore time.Time
}

func (h *host) sleepDir() string { return filepath.Join(h.Dir, "asleep") }

func (s *sandbox) sleepPath() string { return filepath.Join(s.host.sleepDir(), s.fileName()) }

func (s *sandbox) sleepState() slumber {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.slumber
}

// keepAwake asks for the guest until done is called.
func (s *sandbox) keepAwake() (done func()) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.keepAwakeLocked()
}

func (s *sandbox) keepAwakeLocked() (done func()) {
	if s.slumber.needs++; s.slumber.asleep {
		select {
		case s.wakes <- struct{}{}:
		default:
		}
	}
	return func() {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		s.slumber.needs, s.slumber.notBefore = s.slumber.needs-1, time.Now().Add(sleepAfter)
	}
}

// awaitAwake follows keepAwake.
func (s *sandbox) awaitAwake(ctx context.Context) error {
	for {
		s.mutex.Lock()
		asleep, changed := s.slumber.asleep, s.changed
		s.mutex.Unlock()
		if !asleep {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// sleepTimer returns nil for a sandbox that cannot fall asleep now.
func (s *sandbox) sleepTimer() <-chan time.Time {
	if !s.host.node.Capabilities.Memory || !s.isPaused() {
		return nil
	}
	return time.After(sleepAfter)
}

// fallAsleep returns the guest if the sandbox is still awake.
func (s *sandbox) fallAsleep(ctx context.Context, guest *guestclient.Client) *guestclient.Client {
	s.mutex.Lock()
	s.slumber.asleep = s.slumber.needs == 0 && time.Now().After(s.slumber.notBefore) && s.pauseOrdered.Load() && !s.gate.closed
	asleep := s.slumber.asleep
	if asleep {
		s.guest = nil
	}
	s.mutex.Unlock()
	if !asleep {
		return guest
	}
	_ = guest.Close()
	done, err := takeTurn(ctx, s.host.creating)
	if err == nil {
		err = s.host.driver.(driver.MemoryKeeper).Sleep(ctx, s.snapshot().Instance, s.keepMemory)
		done()
	}
	if err == nil || ctx.Err() != nil {
		return nil
	}
	s.logger().Error("a paused sandbox keeps its memory", "error", err)
	s.noteOrWarn(record{Asleep: new(false)})
	return s.getUp(ctx, sleepRetry)
}

func (s *sandbox) keepMemory(memory io.WriterTo) error {
	key, err := s.host.vault.MemoryKey(s.order.Team)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(s.sleepPath(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(vault.SealStream(file, key, memory), file.Sync(), file.Close()); err != nil {
		return err
	}
	return s.note(record{Asleep: new(true)})
}

// wake returns nil if the sandbox is lost.
func (s *sandbox) wake(ctx context.Context) *guestclient.Client {
	// A host that is shutting down would otherwise leave it lost.
	patient, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Minute)
	defer cancel()
	s.wakeFault = s.loadMemory(patient)
	for tries := 1; s.wakeFault != nil && tries < wakeTries && s.snapshot().isAsleep(); tries++ {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(sleepAfter << tries):
		}
		s.wakeFault = s.loadMemory(patient)
	}
	if s.wakeFault != nil {
		s.logger().Error("a paused sandbox could not be woken", "error", s.wakeFault)
		s.noteOrWarn(record{Asleep: new(false)})
	}
	return s.getUp(ctx, sleepAfter)
}

func (s *sandbox) loadMemory(ctx context.Context) error {
	memory, err := s.host.openSealed(s.order.Team, s.sleepPath())
	if err != nil {
		return err
	}
	defer memory.Close()
	return s.host.driver.(driver.MemoryKeeper).Wake(ctx, s.snapshot().Instance, memory, func() error { return s.note(record{Asleep: new(false)}) })
}

func (s *sandbox) getUp(ctx context.Context, stayAwake time.Duration) *guestclient.Client {
	_ = os.Remove(s.sleepPath())
	guest := s.redial(ctx)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.slumber.asleep, s.slumber.notBefore = false, time.Now().Add(stayAwake)
	s.announceChange()
	return guest
}
