package stack

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/store/auditlog"
	"godel.dev/godel/services/audit"
)

const (
	logCheckInterval   = 2 * time.Second
	storeCheckInterval = 10 * time.Second
	// The whole log is read a while after the start, and then daily.
	firstScanAfter, scanInterval = time.Minute, 24 * time.Hour
)

// errInDoubt has the process stop its services and start them again, so that admit decides.
var errInDoubt = errors.New("the services start again")

// guard runs for as long as the services do, and keeps watch over what admit has found.
type guard struct {
	*Stack
	bus    *eventlog.Bus
	stores []store
	// scanner is the services'. damage has the first that it finds, and alarm is closed then.
	scanner eventlog.Scanner
	damage  atomic.Pointer[error]
	alarm   chan struct{}

	mutex sync.Mutex
	// seen is the log's end at the last check.
	seen eventlog.Position
}

func runGuard(ctx context.Context, s *Stack, ready func()) error {
	stores, err := s.openStores(ctx)
	if err != nil {
		return err
	}
	defer closeStores(stores)
	if err := s.admit(ctx, stores); err != nil {
		return err
	}
	bus, err := s.connect()
	if err != nil {
		return err
	}
	defer bus.Close()
	stopAnswering, err := s.answerPresence(bus)
	if err != nil {
		return err
	}
	defer stopAnswering()
	g := &guard{Stack: s, bus: bus, stores: stores, alarm: make(chan struct{})}
	g.scanner.Found = g.raiseAlarm
	if err := g.checkLog(ctx); err != nil {
		return err
	}
	s.guard = g
	ready()
	group, watching := errgroup.WithContext(ctx)
	group.Go(func() error { return watch(watching, bus, logCheckInterval, g.checkLog) })
	group.Go(func() error { return watch(watching, bus, storeCheckInterval, g.checkStores) })
	group.Go(func() error {
		select {
		case <-g.alarm:
			return *g.damage.Load()
		case <-watching.Done():
			return watching.Err()
		}
	})
	if s.role == everything || s.role == "audit" {
		group.Go(func() error { return g.scanLog(watching) })
	}
	return group.Wait()
}

// watch makes a check after each pause and each reconnection, until it fails with errInDoubt. Any other
// error only says that it could not be made.
func watch(ctx context.Context, bus *eventlog.Bus, pause time.Duration, check func(context.Context) error) error {
	conn := bus.JetStream().Conn()
	reconnects := conn.StatusChanged(nats.CONNECTED)
	defer conn.RemoveStatusListener(reconnects)
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-reconnects:
		case <-time.After(pause):
		}
		if !conn.IsConnected() {
			continue
		}
		if err := check(ctx); errors.Is(err, errInDoubt) {
			return err
		}
	}
}

// doubt makes a finding of damage end the services. A server that has failed to write is not judged.
func (g *guard) doubt(err error) error {
	if errors.Is(err, eventlog.ErrDamaged) && (g.embedded == nil || g.embedded.failure() == nil) {
		return fmt.Errorf("%w: %w", errInDoubt, err)
	}
	return err
}

func (g *guard) raiseAlarm(err error) {
	if err = g.doubt(err); errors.Is(err, errInDoubt) && g.damage.CompareAndSwap(nil, &err) {
		close(g.alarm)
	}
}

// checkLog finds a log that has gone back, as when NATS has restarted on a damaged file.
func (g *guard) checkLog(ctx context.Context) error {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	end, err := g.bus.End(ctx)
	if err != nil {
		return err
	}
	if err := g.bus.Check(ctx, g.seen); err != nil {
		return g.doubt(err)
	}
	if end.Sequence > g.seen.Sequence {
		g.seen = end
		g.writeLastSeen(end)
	}
	return nil
}

func (g *guard) checkOwners(ctx context.Context) error {
	for _, store := range g.stores {
		found, err := store.owner(ctx)
		if err != nil {
			return err
		}
		mine, err := g.bus.Installation(ctx)
		if err != nil {
			return err
		}
		if !found.is(mine) {
			return fmt.Errorf("%w: %s is no longer this installation's", errInDoubt, store.location)
		}
	}
	return nil
}

// checkStores also finds an external log that went back before this process had seen its end.
func (g *guard) checkStores(ctx context.Context) error {
	if g.embedded != nil || len(g.stores) == 0 {
		return g.checkOwners(ctx)
	}
	return g.doubt(g.mayRemove(ctx))
}

// scanLog finds damage in the part of the log that no service reads at its start.
func (g *guard) scanLog(ctx context.Context) error {
	for pause := firstScanAfter; ; pause = scanInterval {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
		_, err := g.bus.Scan(ctx, 0)
		if err = g.doubt(err); errors.Is(err, errInDoubt) {
			return err
		} else if err != nil && ctx.Err() == nil {
			slog.Warn("the log was not checked for damage", "error", err)
		}
	}
}

// mayRemove is asked just before something is removed from a store on the log's word.
func (g *guard) mayRemove(ctx context.Context) error {
	if err := g.checkOwners(ctx); err != nil {
		return err
	}
	g.mutex.Lock()
	seen := g.seen
	g.mutex.Unlock()
	return audit.Check(ctx, g.bus, auditlog.Dir(g.BlobDir), seen)
}

// The last position that was seen in an embedded log is kept beside it, to find the loss of entries that
// were not sealed yet. It is written in place and not synced, since an old one is still true.
const lastSeenFormat = "godel-last-seen-v1 %020d %020d\n"

func (s *Stack) writeLastSeen(position eventlog.Position) {
	if s.embedded == nil {
		return
	}
	if file, err := os.OpenFile(s.Home.Path("nats", "last-seen"), os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
		_, _ = fmt.Fprintf(file, lastSeenFormat, position.Sequence, position.Time.UnixNano())
		_ = file.Close()
	}
}

func (s *Stack) readLastSeen() eventlog.Position {
	var sequence uint64
	var nanoseconds int64
	content, _ := os.ReadFile(s.Home.Path("nats", "last-seen"))
	if _, err := fmt.Sscanf(string(content), lastSeenFormat, &sequence, &nanoseconds); err != nil || s.embedded == nil {
		return eventlog.Position{}
	}
	return eventlog.Position{Sequence: sequence, Time: time.Unix(0, nanoseconds)}
}
