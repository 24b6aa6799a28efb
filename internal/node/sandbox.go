package node

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"godel.dev/godel/internal/base/mask"
	"godel.dev/godel/internal/node/egress"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/service/telemetry"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/store/joblog"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	"godel.dev/godel/pkg/events"
)

// redialWindow is how long a guest whose process exists may fail to answer before it counts as lost.
const redialWindow = 30 * time.Second

// sandbox is one sandbox's life on this node, which one goroutine leads: begin or resume, then
// live, then finish.
type sandbox struct {
	host  *host
	order control.StartOrder
	cause api.Cause
	// stops and pauses hold the latest order of each kind that has not been acted on.
	stops    chan control.StopOrder
	pauses   chan bool
	policies chan control.Policy
	wakes    chan struct{}
	// memory is what it starts from, if anything, and wakeFault why it could not be woken.
	memory    *driver.Memory
	wakeFault error
	// egress is nil at isolation none, and mask if no secret's value is inside.
	egress *egress.Sandbox
	mask   atomic.Pointer[mask.Set]
	blots  blots
	// traffic is the egress, for others than the sandbox's own goroutine to read its counts.
	traffic atomic.Pointer[egress.Sandbox]
	// starting is the traceparent of its start, and jobSpan is its job's if this process began that.
	starting string
	jobSpan  telemetry.Span
	// lastAlive is set if the guest died while no host was running.
	lastAlive time.Time
	// released is closed when this process is done with the sandbox.
	released chan struct{}
	// still is locked to freeze or thaw the commands, and read-locked to start one.
	still        sync.RWMutex
	pauseOrdered atomic.Bool
	activity     activity
	samples      samples
	// discarded and interim are as the latest stop order has them. hung says why the guest was killed.
	discarded, interim, hung atomic.Bool

	mutex  sync.Mutex
	record record
	log    *joblog.Log
	// guest is nil while there is no connection, and changed is closed whenever it changes.
	guest   *guestclient.Client
	changed chan struct{}
	// closed is why the sandbox takes no more requests.
	closed error
	// held says that the commands are still. changed is closed when it changes too.
	held      bool
	slumber   slumber
	gate      gate
	departure *departure
	executing executionTable
	// ordered has the snapshots that were asked for, and lastCapture is closed when the latest is over.
	ordered     map[string]bool
	lastCapture chan struct{}
}

func newSandbox(h *host, order control.StartOrder, cause api.Cause) *sandbox {
	return &sandbox{
		host: h, order: order, cause: cause, stops: make(chan control.StopOrder, 1), pauses: make(chan bool, 1),
		policies: make(chan control.Policy, 1), wakes: make(chan struct{}, 1), changed: make(chan struct{}), released: make(chan struct{}),
	}
}

// fileName is its own, while another generation is on the node too.
func (s *sandbox) fileName() string { return fmt.Sprint(s.order.ID, "-", s.order.Generation) }

// orderStop is called only by the reader of commands.
func (s *sandbox) orderStop(order control.StopOrder) {
	s.interim.Store(order.Interim)
	if order.Discard {
		s.discarded.Store(true)
	}
	replace(s.stops, order)
}

func (s *sandbox) isJob() bool { return len(s.order.Request.Command) > 0 }

// replace puts the latest order in a channel that holds one. Only the reader of commands calls it.
func replace[T any](orders chan T, order T) {
	select {
	case <-orders:
	default:
	}
	orders <- order
}

func (s *sandbox) setGuest(guest *guestclient.Client) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.guest != nil {
		_ = s.guest.Close()
	}
	s.guest = guest
	s.announceChange()
}

func (s *sandbox) refuseRequests() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.closed = api.Errorf(api.CodeNotRunning, "sandbox %s is stopping", s.order.ID)
	s.announceChange()
}

// announceChange needs the mutex.
func (s *sandbox) announceChange() {
	close(s.changed)
	s.changed = make(chan struct{})
}

// connection returns the guest, waiting while it is being dialled.
func (s *sandbox) connection(ctx context.Context) (*guestclient.Client, error) {
	for {
		s.mutex.Lock()
		guest, changed, closed := s.guest, s.changed, s.closed
		s.mutex.Unlock()
		if closed != nil || isConnected(guest) {
			return guest, closed
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func isConnected(guest *guestclient.Client) bool {
	if guest == nil {
		return false
	}
	select {
	case <-guest.Done():
		return false
	default:
		return true
	}
}

// redial connects to the guest again, and returns nil if it is lost.
func (s *sandbox) redial(ctx context.Context) *guestclient.Client {
	ctx, cancel := context.WithTimeout(ctx, redialWindow)
	defer cancel()
	stored := s.snapshot()
	for pause := time.Millisecond; ctx.Err() == nil && !s.hung.Load(); pause = min(2*pause, 200*time.Millisecond) {
		if status, err := s.host.driver.Inspect(ctx, stored.Instance); err == nil && !status.Alive {
			break
		}
		if guest, err := s.host.connect(ctx, stored.Instance, stored.Key); err == nil {
			if s.carryEgress(ctx, guest) == nil {
				s.setGuest(guest)
				s.watchRunningCommands(ctx, guest)
				return guest
			}
			_ = guest.Close()
		}
		time.Sleep(pause)
	}
	s.setGuest(nil)
	return nil
}

// resume carries on with a sandbox of an earlier run.
func (s *sandbox) resume(ctx context.Context) {
	defer s.release()
	stored := s.snapshot()
	if stored.End != nil {
		s.refuseRequests()
		s.conclude(ctx, *stored.End)
		return
	}
	if err := s.openLog(); err != nil {
		s.logger().Error("a job's output cannot be opened", "error", err)
	}
	if stored.Unsaved {
		s.refuseRequests()
		s.saveUntilDone(ctx, control.EndReport{Ref: s.order.Ref}, true)
		return
	}
	if err := s.openEgress(&stored); err != nil {
		s.logger().Error("a sandbox's rules cannot be read, so it reaches nothing", "error", err)
	}
	s.loadMask(stored.secretsInside())
	if s.sleepState().asleep {
		// The earlier run may have ended just before it did this.
		_ = s.host.driver.Kill(ctx, stored.Instance)
		s.live(ctx, nil, nil)
		return
	}
	guest := s.redial(ctx)
	if guest != nil {
		if s.isPaused() || stored.Capturing != nil && *stored.Capturing {
			s.hold(ctx, s.isPaused())
		}
	} else {
		s.lastAlive = s.host.lastAlive
	}
	s.live(ctx, guest, nil)
}

// release lets go of what this process holds. It ends nothing.
func (s *sandbox) release() {
	defer close(s.released)
	s.closeEgress()
	s.setGuest(nil)
	if log := s.jobLog(); log != nil {
		_ = log.Close()
	}
}

// live watches a started sandbox until it is told to stop. job is the output of a command that has
// just been started, if there is one.
func (s *sandbox) live(ctx context.Context, guest *guestclient.Client, job *guestclient.Output) {
	stored := s.snapshot()
	pump := s.pumpJob(ctx, job)
	defer pump.abort()
	if s.host.report(ctx, control.ObservedStart.New(s.meta(), control.StartReport{Ref: s.order.Ref, Commit: stored.Commit, Warm: stored.Warm})) != nil {
		return
	}
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	s.host.lives.Go(func() { s.watchGuest(watching) })
	if s.order.Request.HasProbes() {
		s.host.lives.Go(func() { s.watchProbes(watching) })
	}
	end := control.EndReport{Ref: s.order.Ref, LastAlive: s.lastAlive}
	for exited := false; ctx.Err() == nil; {
		var jobDone, guestDone <-chan struct{}
		var idle, drowsy <-chan time.Time
		asleep := s.sleepState().asleep
		switch {
		case exited, asleep:
		case guest == nil:
			end.Reason, end.Error = s.whyLost(ctx)
			exited = s.host.report(ctx, control.ObservedExit.New(s.meta(), end)) == nil
			s.refuseRequests()
		default:
			jobDone, guestDone, idle, drowsy = pump.done, guest.Done(), s.idleTimer(ctx), s.sleepTimer()
		}
		select {
		case <-ctx.Done():
		case <-idle:
		case <-drowsy:
			guest = s.fallAsleep(ctx, guest)
		case <-s.wakes:
			if asleep && s.sleepState().needs > 0 {
				guest = s.wake(ctx)
			}
		case <-guestDone:
			guest = s.redial(ctx)
		case <-jobDone:
			if exit := s.snapshot().JobExit; exit != nil {
				end.Reason, end.ExitCode = endReason(*exit), exit.Code
				exited = s.host.report(ctx, control.ObservedExit.New(s.meta(), end)) == nil
			}
		case policy := <-s.policies:
			s.applyPolicy(ctx, guest, policy)
		case paused := <-s.pauses:
			if asleep && !paused {
				guest = s.wake(ctx)
			}
			s.hold(ctx, paused)
		case order := <-s.stops:
			if s.refuseRequests(); asleep && (!order.Discard || s.sleepState().needs > 0) {
				guest = s.wake(ctx)
			}
			s.finish(ctx, order, guest, pump, end)
			return
		}
	}
}

// endReason takes from a guest only the reasons for which a command ends. Others, such as lost, decide
// what is billed.
func endReason(job api.Exit) api.Reason {
	switch job.Reason {
	case api.ReasonTimeout, api.ReasonCanceled, api.ReasonOutOfMemory, api.ReasonProcessLimit, api.ReasonDiskLimit:
		return job.Reason
	}
	return api.ReasonFinished
}

func (s *sandbox) whyLost(ctx context.Context) (api.Reason, *api.Error) {
	status, _ := s.host.driver.Inspect(ctx, s.snapshot().Instance)
	if s.wakeFault != nil {
		return api.ReasonLost, api.Errorf(api.CodeUnavailable, "the paused sandbox could not be woken: %.1000s", s.wakeFault)
	}
	if s.hung.Load() {
		return api.ReasonGuestHung, api.Errorf(api.CodeUnavailable, "the sandbox's guest gave no sign of life for %s, and was ended", pingMisses*pingInterval)
	}
	if status.Reason != "" {
		return status.Reason, api.Errorf(api.CodeUnavailable, "%.1000s", status.Cause)
	}
	if status.Hits[api.ReasonOutOfMemory] > s.executing.lastHits()[api.ReasonOutOfMemory] {
		return api.ReasonOutOfMemory, api.Errorf(api.CodeExhausted, "the sandbox ran out of its %s of memory; raise memory", s.order.Request.Memory)
	}
	return api.ReasonLost, api.Errorf(api.CodeUnavailable, "the sandbox's guest is gone; its process was killed or its host restarted")
}

func (s *sandbox) meta() events.Meta { return s.host.meta(s.order.ID, s.cause) }

// killCommands answers a breach of a limit.
func (s *sandbox) killCommands(ctx context.Context, reason api.Reason) {
	ctx, cancel := context.WithTimeout(ctx, redialWindow)
	defer cancel()
	guest, err := s.connection(ctx)
	if err == nil {
		err = guest.KillAll(ctx, reason, 0)
	}
	if err != nil && !api.HasCode(err, api.CodeNotRunning) && !errors.Is(err, context.Canceled) {
		s.logger().Error("commands over a limit were not killed", "reason", reason, "error", err)
	}
}
