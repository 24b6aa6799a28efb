package node

import (
	"cmp"
	"context"
	"sync"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// A sandbox that is to be migrated waits for a moment with no call and no command under way. To bring
// one about it holds new calls back, but only for a while at a time, since a running command may be
// waiting for one of them. From that moment on it is still, and refuses the calls.
const (
	firstHold, longestHold = time.Second, 8 * time.Second
	holdPause              = 2 * time.Second
	quietPoll              = 5 * time.Millisecond
)

// gate is guarded by the sandbox's mutex.
type gate struct {
	// inside counts the calls that have passed and not ended.
	inside          int
	holding, closed bool
}

// departure is one order to leave.
type departure struct {
	snapshot string
	// callOff ends it, and over is closed when it has ended.
	callOff context.CancelFunc
	over    chan struct{}
}

// enter lets a call begin that would be lost if it came after the snapshot.
func (s *sandbox) enter(ctx context.Context) (leave func(), err error) {
	for {
		s.mutex.Lock()
		now, changed := s.gate, s.changed
		if !now.holding && !now.closed {
			s.gate.inside++
		}
		s.mutex.Unlock()
		switch {
		case now.closed:
			return nil, s.movingError()
		case !now.holding:
			return sync.OnceFunc(func() {
				s.mutex.Lock()
				defer s.mutex.Unlock()
				s.gate.inside--
			}), nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *sandbox) movingError() error {
	return api.FieldErrorf(api.CodeUnavailable, api.MigrationField, "sandbox %s is moving to another node", s.order.ID)
}

func (s *sandbox) hasDeparted() bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.gate.closed
}

func (s *sandbox) setGate(holding, closed bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.gate.holding, s.gate.closed = holding, closed
	s.announceChange()
}

func (s *sandbox) closeIfQuiet(force bool) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.gate.closed = force || (s.gate.inside == 0 && !s.executing.isBusy()); s.gate.closed {
		s.announceChange()
	}
	return s.gate.closed
}

func (s *sandbox) awaitQuiet(ctx context.Context, order *control.Departure) error {
	polls := time.NewTicker(quietPoll)
	defer polls.Stop()
	began, turn, hold, holding := time.Now(), time.Now(), firstHold, false
	// Even force leaves a call that is under way a moment, so that an upload is not cut in two.
	for !s.closeIfQuiet(order.Force && time.Since(began) >= firstHold) {
		switch {
		case order.Force && holding:
		case order.Force:
			holding = true
			s.setGate(true, false)
		case s.pauseOrdered.Load() && s.executing.isBusy():
			return api.FieldErrorf(api.CodeConflict, "force", "sandbox %s is paused, so its commands cannot finish; resume it, or end them with --force", s.order.ID)
		case time.Since(began) > time.Duration(order.Timeout):
			return api.FieldErrorf(api.CodeTimeout, "force", "commands were still running in sandbox %s after %s; --force ends them", s.order.ID, order.Timeout)
		case time.Now().Before(turn):
		case holding:
			holding, turn, hold = false, time.Now().Add(holdPause), min(2*hold, longestHold)
			s.setGate(false, false)
		default:
			holding, turn = true, time.Now().Add(hold)
			s.setGate(true, false)
		}
		select {
		case <-polls.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// beginDeparture needs the mutex. The result is to be called in the capture's place, and calls
// captured when other captures may follow.
func (s *sandbox) beginDeparture(ctx context.Context, order control.Capture) func(captured func()) {
	wanted, callOff := context.WithCancel(ctx)
	earlier, current := s.departure, &departure{snapshot: order.Snapshot, callOff: callOff, over: make(chan struct{})}
	s.departure = current
	return func(captured func()) {
		defer close(current.over)
		defer callOff()
		if earlier != nil {
			earlier.callOff()
			<-earlier.over
		}
		report := control.SnapshotReport{Snapshot: order.Snapshot}
		if err := s.awaitQuiet(wanted, order.Departure); err != nil {
			report.Error = boundedError(err)
		} else {
			report = s.takeSnapshot(wanted, order)
		}
		if wanted.Err() == nil {
			_ = s.host.report(wanted, control.ObservedSnapshot.New(s.meta(), report))
		}
		if captured(); report.Error == nil {
			<-wanted.Done()
		}
		if s.discarded.Load() {
			s.setGate(false, true)
		} else if ctx.Err() == nil {
			s.reopen(ctx)
		}
	}
}

func (s *sandbox) reopen(ctx context.Context) {
	s.still.Lock()
	defer s.still.Unlock()
	if s.hasDeparted() && s.host.node.Capabilities.Pause {
		s.thawAfterCapture(ctx)
	}
	s.setGate(false, false)
}

// stay calls off the departure that came with a snapshot, or with "" any. The result is closed when that is done.
func (s *sandbox) stay(snapshot string) <-chan struct{} {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.departure == nil || cmp.Or(snapshot, s.departure.snapshot) != s.departure.snapshot {
		done := make(chan struct{})
		close(done)
		return done
	}
	s.departure.callOff()
	return s.departure.over
}

// rebase puts another version of the template below the sandbox's own layers, in a snapshot that was just stored.
func (s *sandbox) rebase(ctx context.Context, snapshot string, own lineage, order *control.Rebase) error {
	onto, err := s.host.openOrigin(ctx, s.order.Team, order.Onto)
	if err != nil {
		return err
	}
	if own.Image != nil && onto.Image != nil && (own.Image.User != onto.Image.User || own.Image.Group != onto.Image.Group) {
		return api.FieldErrorf(api.CodeConflict, "template", "the two versions run as different users")
	}
	own.Image = onto.Image
	paths := []string{"/", driver.HomePath, driver.TempPath}
	if s.order.Request.Repo == "" {
		paths = append(paths, api.Workspace)
	}
	return s.host.snapshots.Rebase(ctx, s.order.Team, snapshot, order.From, order.Onto, paths, own.notes())
}
