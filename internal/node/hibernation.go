package node

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/store/vault"
	"godel.dev/godel/pkg/driver"
)

const (
	hibernateAfter = 500 * time.Millisecond
	// hibernateRetry is the wait after a failure, such as a full disk.
	hibernateRetry = time.Minute
	wakeTries      = 5
)

// hibernation frees the memory of a paused sandbox, on a backend that can save it. The memory goes to
// an encrypted file, and the processes end. Whatever needs the guest wakes the sandbox, which stays paused.
// Only the sandbox's goroutine calls hibernate and wake.
type hibernation struct {
	spec      *spec
	path      string
	backend   *backend
	storage   *storage
	record    *recordFile
	guest     *guestConn
	reconnect func(context.Context)
	changes   *notifier
	// wanted asks the sandbox's goroutine to wake it.
	wanted signal
	// wakeFault is why it could not be woken.
	wakeFault error

	mutex      sync.Mutex
	hibernated bool
	// users counts those who keep it awake, and notBefore is when it may next hibernate.
	users     int
	notBefore time.Time
}

func (h *hibernation) isHibernated() bool {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return h.hibernated
}

func (h *hibernation) isNeeded() bool {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return h.users > 0
}

// keepAwake asks for the guest until done is called.
func (h *hibernation) keepAwake() (done func()) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.users++
	if h.hibernated {
		h.wanted.send()
	}
	return func() {
		h.mutex.Lock()
		defer h.mutex.Unlock()
		h.users, h.notBefore = h.users-1, time.Now().Add(hibernateAfter)
	}
}

// awaitAwake follows keepAwake.
func (h *hibernation) awaitAwake(ctx context.Context) error {
	return h.changes.await(ctx, func() bool { return !h.isHibernated() })
}

// due says when to try hibernate. That is never for a sandbox that is not paused.
func (h *hibernation) due() <-chan time.Time {
	if !h.backend.Capabilities.Memory || !h.record.get().isPaused() {
		return nil
	}
	return time.After(hibernateAfter)
}

// hibernate reports whether it did so. If the driver fails, the sandbox keeps its memory for a while.
func (h *hibernation) hibernate(ctx context.Context, allowed func() bool) bool {
	guest := h.takeGuestIfUnused(allowed)
	if guest == nil {
		return false
	}
	_ = guest.Close()
	err := h.saveMemory(ctx)
	if err == nil || ctx.Err() != nil {
		return true
	}
	h.spec.logger().Error("a paused sandbox keeps its memory", "error", err)
	h.record.updateOrWarn(record{Hibernated: new(false)})
	h.markAwake(ctx, hibernateRetry)
	return false
}

// takeGuestIfUnused takes the connection away under the mutex, so that a caller of keepAwake either
// prevents this or finds no connection and waits for the next.
func (h *hibernation) takeGuestIfUnused(allowed func() bool) *guestclient.Client {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.users > 0 || !time.Now().After(h.notBefore) || !allowed() {
		return nil
	}
	h.hibernated = true
	return h.guest.swap(nil)
}

func (h *hibernation) saveMemory(ctx context.Context) error {
	release, err := h.backend.creating.acquire(ctx, h.spec.Team)
	if err != nil {
		return err
	}
	defer release()
	return h.backend.driver.(driver.MemoryKeeper).Sleep(ctx, h.record.get().Instance, h.writeFile)
}

func (h *hibernation) writeFile(memory io.WriterTo) error {
	key, err := h.storage.vault.MemoryKey(h.spec.Team)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(h.path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	claim := diskspace.Claim{Dir: h.path}
	if err := errors.Join(vault.SealStream(claim.Writer(file), key, memory), file.Sync(), file.Close()); err != nil {
		return err
	}
	return h.record.update(record{Hibernated: new(true)})
}

// wake leaves the sandbox without a guest if it fails. It stays hibernated only if ctx ends between tries.
func (h *hibernation) wake(ctx context.Context) {
	// A node that is shutting down would otherwise leave it lost.
	bounded, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Minute)
	defer cancel()
	h.wakeFault = h.loadMemory(bounded)
	pause := backoff.New(time.Second, time.Minute)
	for tries := 1; h.wakeFault != nil && tries < wakeTries && h.record.get().isHibernated(); tries++ {
		if pause.Wait(ctx) != nil {
			return
		}
		h.wakeFault = h.loadMemory(bounded)
	}
	if h.wakeFault != nil {
		h.spec.logger().Error("a paused sandbox could not be woken", "error", h.wakeFault)
		h.record.updateOrWarn(record{Hibernated: new(false)})
	}
	h.markAwake(ctx, hibernateAfter)
}

func (h *hibernation) loadMemory(ctx context.Context) error {
	memory, err := h.storage.openMemory(h.spec.Team, h.path)
	if err != nil {
		return err
	}
	defer memory.Close()
	spent := func() error { return h.record.update(record{Hibernated: new(false)}) }
	return h.backend.driver.(driver.MemoryKeeper).Wake(ctx, h.record.get().Instance, memory, spent)
}

func (h *hibernation) markAwake(ctx context.Context, stayAwake time.Duration) {
	_ = os.Remove(h.path)
	h.reconnect(ctx)
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.hibernated, h.notBefore = false, time.Now().Add(stayAwake)
	h.changes.notify()
}
