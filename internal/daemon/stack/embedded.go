package stack

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/internal/daemon/natsd"
	"godel.dev/godel/internal/service/eventlog"
)

// embeddedServer is the NATS server in this process. After a failed write, as on a full disk, NATS
// takes no other until it is started anew, so this does that. Its clients then connect again.
type embeddedServer struct {
	*Stack
	exposed exposure
	address string
	// failed says that it takes no writes, and onReserve that the reserve has been drawn on.
	failed, onReserve atomic.Bool
	// latest is the server that was started last, for those who cannot wait for the mutex.
	latest atomic.Pointer[natsd.Server]

	mutex sync.Mutex
	// server is nil between two runs.
	server *natsd.Server
}

func embeddedNATS(ctx context.Context, s *Stack, ready func()) error {
	unlock, err := s.lock(ctx, "bus")
	if err != nil {
		return err
	}
	defer unlock()
	go natsd.BoundMemory(ctx)
	e := &embeddedServer{Stack: s}
	if e.exposed, err = s.expose("--nats-listen", s.NATSListen); err != nil {
		return err
	}
	watching, stopWatching := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWatching()
	go e.replaceIfHung(watching, ctx)
	defer e.stop()
	err = bind(s.Home, "bus", s.NATSListen, func(address string) (net.Addr, error) {
		if err := e.start(address, e.exposed); err != nil {
			return nil, err
		}
		return e.server.Addr(), nil
	})
	if err != nil {
		return err
	}
	e.address = e.server.Addr().String()
	s.embedded, s.NATSURL, s.NATSAccounts = e, e.exposed.url("nats", "tls", e.server.Addr()), true
	ready()
	e.keepOpen(ctx)
	return nil
}

func (c *Config) reserve() natsd.Reserve { return natsd.Reserve(c.Home.Path("reserve")) }

func (e *embeddedServer) start(address string, exposed exposure) error {
	teams, err := readRoster(e.Home)
	if err == nil {
		e.server, err = natsd.StartTLS(address, e.Home.Path("nats"), e.secret.accounts(teams), exposed.tls)
		e.latest.Store(e.server)
	}
	return err
}

func (e *embeddedServer) stop() {
	if e.server != nil {
		e.server.Stop()
		e.server = nil
	}
}

func (e *embeddedServer) reload(accounts natsd.Accounts) error {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if e.server == nil {
		return errors.New("the embedded NATS server is not running")
	}
	return e.server.Reload(accounts)
}

// Half of the reserve goes to keep a write from failing. An eighth is left for `godel down`, and for a start.
const beforeFailure, afterFailure = 0.5, 0.125

// keepOpen gives the server room from the reserve, and starts it anew when a write has failed.
func (e *embeddedServer) keepOpen(ctx context.Context) {
	reserve := e.reserve()
	for ticks := time.Tick(250 * time.Millisecond); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		failure := e.failure()
		if failure == nil {
			reserve.Anticipate(beforeFailure)
			e.onReserve.Store(!reserve.Fill())
			continue
		}
		if !e.failed.Swap(true) {
			slog.Error("the log takes no writes, and is opened again as soon as its disk has room", "error", failure)
		}
		if !reserve.MakeRoom(afterFailure) {
			continue
		}
		if err := e.reopen(); err != nil {
			slog.Error("the log was not opened again", "error", err)
			reserve.MakeRoomToStart(afterFailure)
			_ = backoff.Sleep(ctx, time.Second)
			continue
		}
		e.failed.Store(false)
		slog.Info("the log is open again")
	}
}

func (e *embeddedServer) failure() error {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if e.server == nil {
		return errors.New("the server is not running")
	}
	return e.server.Failure()
}

func (e *embeddedServer) reopen() error {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	e.stop()
	return e.start(e.address, e.exposed)
}

// rebuild replaces the server's storage by a log that points to the archive. Streams and checkpoints go
// by the log's sequences, so all of them are set aside with it.
func (e *embeddedServer) rebuild(ctx context.Context, trim eventlog.Trim, setAside bool, finish func(*eventlog.Bus) error) error {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if e.stop(); setAside {
		kept := e.Home.Path("nats-damaged-" + time.Now().UTC().Format("20060102T150405.000Z"))
		if err := os.Rename(e.Home.Path("nats"), kept); err != nil {
			return err
		}
		slog.Warn("the damaged log is set aside, and can be removed", "folder", kept)
	}
	// On a port of its own, no service on another host can write to the log before it is whole.
	if err := e.start(anyLoopbackPort, exposure{}); err != nil {
		return err
	}
	login := e.secret.services()
	bus, err := eventlog.Connect(fmt.Sprintf("nats://%s:%s@%s", login.Name, login.Password, e.server.Addr()))
	if err == nil {
		if err = bus.RebuildLog(ctx, trim); err == nil {
			err = finish(bus)
		}
		bus.Close()
	}
	if e.stop(); err != nil {
		return err
	}
	return e.start(e.address, e.exposed)
}
