// Package audit seals the log into the archive, trims from the stream what is safe there, and reads that
// part back to whoever follows the log.
//
// Ordering: the archive has every cell's entries in the log's order. An entry leaves the stream only
// after it has been read back from the archive. Back-pressure: it reads at its own pace, and holds up no
// writer. Replicas share one folder and need no leader: each segment's name can be taken only once.
package audit

import (
	"context"
	"crypto/ed25519"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/store/auditlog"
	"godel.dev/godel/pkg/api"
)

// The defaults of Config.
const (
	DefaultInterval  = 10 * time.Second
	DefaultRetention = 30 * 24 * time.Hour
)

// Config is what the service needs.
type Config struct {
	// Bus is connected to the services' account.
	Bus *eventlog.Bus
	// Dir is the archive's folder. Home is one of this process's own, for the trusted keys and the last head.
	Dir, Home string
	Key       ed25519.PrivateKey
	// Interval is how often new entries are sealed.
	Interval time.Duration
	// Retention is how long they stay in the stream at least. With 0 they stay for good.
	Retention time.Duration
	// Ready is called once the archive can be read.
	Ready func()
}

type service struct {
	Config
	archive auditlog.Archive

	sealing sync.Mutex
	head    api.Seal
	// witnessed is the head in the home.
	witnessed api.Seal
}

func open(config Config) (*service, error) {
	keys, err := auditlog.Trust(filepath.Join(config.Home, auditlog.KeysFile), auditlog.PublicKey(config.Key))
	return &service{Config: config, archive: auditlog.Archive{Dir: config.Dir, Keys: keys}}, err
}

// Run serves until ctx ends, and then seals what is left.
func Run(ctx context.Context, config Config) error {
	s, err := open(config)
	if err != nil {
		return err
	}
	if err := s.Bus.SetUp(ctx); err != nil {
		return err
	}
	ready := sync.OnceFunc(s.Ready)
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error {
		return retry.Until(running, "serving the archive", func() error { return s.Bus.ServeArchive(running, s, ready) })
	})
	group.Go(func() error { return s.every(running, s.Interval, "sealing the log", s.sealOnly) })
	group.Go(func() error { return s.sealRevocations(running) })
	if s.Retention > 0 {
		group.Go(func() error { return s.every(running, min(s.Retention, time.Hour), "trimming the log", s.trim) })
	}
	err = group.Wait()
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	unsealed := nats.ErrDisconnected
	if s.Bus.JetStream().Conn().IsConnected() {
		unsealed = s.sealOnly(last)
	}
	if unsealed != nil {
		slog.Warn("the log's last entries will be sealed at the next start", "error", unsealed)
	}
	return err
}

// every does work after each pause. The first is at most an Interval, and keeps a backlog from slowing
// the other services' start.
func (s *service) every(ctx context.Context, pause time.Duration, what string, work func(context.Context) error) error {
	for next := min(pause, s.Interval); ; next = pause {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(next):
		}
		if err := work(ctx); err != nil && ctx.Err() == nil {
			slog.Error(what+" failed", "error", err)
		}
	}
}

// Read implements events.Archive.
func (s *service) Read(segment, after uint64, handle func(api.LogRecord) bool) error {
	history, err := s.archive.History(segment)
	if err != nil {
		return err
	}
	return history.Read(after, func(record api.LogRecord) error {
		if !handle(record) {
			return auditlog.ErrStop
		}
		return nil
	})
}

// SequenceBefore implements events.Archive.
func (s *service) SequenceBefore(segment uint64, since time.Time) (uint64, error) {
	history, err := s.archive.History(segment)
	if err != nil {
		return 0, err
	}
	return history.SequenceBefore(since)
}
