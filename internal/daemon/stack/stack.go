// Package stack wires the services to their bus, listeners and credentials: all in one process, or
// one in each.
package stack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/base/home"
	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/internal/daemon/otlp"
	"godel.dev/godel/internal/node"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	"godel.dev/godel/services/billing"
	"godel.dev/godel/services/gateway"
	"godel.dev/godel/services/scheduler"
	"godel.dev/godel/services/snapshot"
)

// Service runs until ctx ends, and calls ready when it serves.
type Service func(ctx context.Context, s *Stack, ready func()) error

// Stack is what the services of one process share.
type Stack struct {
	Config
	secret   secret
	identity identity
	role     Role
	// embedded is nil with an external NATS server.
	embedded  *embeddedServer
	guard     *guard
	enrolling sync.Mutex
	// suspicious says that the services have just been stopped for a doubt, and repaired that the log has just been rebuilt.
	suspicious, repaired bool
	// halting has a driver's service do what Halt says, in place of running a node.
	halting bool
}

// RunAll runs every service, with an embedded NATS server unless the configuration names another.
func RunAll(ctx context.Context, config Config, drivers ...Service) error {
	// RLM stops before the gateway, through which it stops its workers.
	services := slices.Concat([]Service{runGuard, Audit, Scheduler, Billing, Snapshot, Health, Rollout}, drivers, []Service{Gateway, RLM})
	if config.NATSURL == "" && config.Cell != api.DefaultCell {
		return fmt.Errorf("--cell: the cell %s joins a stack that has the cell %s; give --nats-url that stack's NATS", config.Cell, api.DefaultCell)
	}
	if config.NATSURL == "" {
		services = append([]Service{embeddedNATS}, services...)
	}
	return serve(ctx, config, everything, services)
}

// RunOne runs one service against an external NATS server.
func RunOne(ctx context.Context, config Config, role Role, service Service) error {
	if config.NATSURL == "" {
		return errors.New("a single service needs --nats-url; `godeld` alone runs everything with NATS embedded")
	}
	return serve(ctx, config, role, []Service{runGuard, service})
}

// serve starts the services anew whenever the guard has a doubt. Sandboxes run on meanwhile.
func serve(ctx context.Context, config Config, role Role, services []Service) error {
	for suspicious := false; ; suspicious = true {
		s := &Stack{Config: config, role: role, suspicious: suspicious}
		err := run(ctx, s, services)
		// The service that met the damage may have failed before the guard did.
		if s.guard != nil && s.guard.damage.Load() != nil {
			err = *s.guard.damage.Load()
		}
		if !errors.Is(err, errInDoubt) || ctx.Err() != nil {
			return err
		}
		slog.Error(err.Error())
	}
}

// run starts each service when the one before is ready, and stops them in the opposite order.
func run(ctx context.Context, s *Stack, services []Service) (err error) {
	if s.LogFormat == "json" {
		slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, nil)))
	}
	stopTracing, err := otlp.StartTracing(ctx, "godeld")
	if err != nil {
		return err
	}
	defer stopTracing()
	if _, err := os.Stat(string(s.reserve())); err == nil && s.role != "" {
		s.reserve().MakeRoomToStart(afterFailure)
	}
	// Only a process that can be the whole installation is its first.
	isFirst := s.NATSURL == "" || (s.role == everything && !s.NATSAccounts && s.Cell == api.DefaultCell)
	if s.secret, err = loadSecret(ctx, s.Home, isFirst); err != nil {
		return err
	}
	if s.identity, err = loadIdentity(s.Config); err != nil {
		return err
	}
	var serving atomic.Bool
	stopProbes, err := serveProbes(s.ProbeListen, func() bool { return serving.Load() && (s.embedded == nil || !s.embedded.failed.Load()) })
	if err != nil {
		return err
	}
	defer stopProbes()
	var group errgroup.Group
	defer func() { err = group.Wait() }()
	running, fail := context.WithCancel(ctx)
	defer fail()
	for _, service := range services {
		own, cancel := context.WithCancel(context.WithoutCancel(ctx))
		ready, stopped := make(chan struct{}), make(chan struct{})
		defer func() {
			cancel()
			<-stopped
		}()
		group.Go(func() error {
			defer close(stopped)
			defer fail()
			if err := service(own, s, func() { close(ready) }); own.Err() == nil {
				return err
			}
			return nil
		})
		select {
		case <-ready:
		case <-running.Done():
			return nil
		}
	}
	slog.Info("serving", "home", s.Home)
	serving.Store(true)
	<-running.Done()
	serving.Store(false)
	return nil
}

// lock gives a process that was just killed a moment to let go.
func (s *Stack) lock(ctx context.Context, role string) (unlock func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	return s.Home.Lock(ctx, role)
}

// Scheduler is the scheduler service.
func Scheduler(ctx context.Context, s *Stack, ready func()) error {
	bus, err := s.connect()
	if err != nil {
		return err
	}
	defer bus.Close()
	sealer, err := s.sealer()
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	if s.role != everything {
		// Budgets must hold while the billing service is down.
		ledger, err := s.connect()
		if err != nil {
			return err
		}
		defer ledger.Close()
		group.Go(func() error {
			return retry.Until(ctx, "watching budgets", func() error { return billing.Watch(ctx, ledger) })
		})
	}
	config := scheduler.Config{
		Bus: bus, Cell: s.Cell, Sealer: sealer, Ready: ready,
		ConnectTeam: func(team api.Team) (*eventlog.Bus, error) { return s.connectTeam(ctx, team) },
	}
	group.Go(func() error { return scheduler.Run(ctx, config) })
	return group.Wait()
}

// Billing is the billing service.
func Billing(ctx context.Context, s *Stack, ready func()) error {
	bus, err := s.connect()
	if err != nil {
		return err
	}
	defer bus.Close()
	return billing.Run(ctx, billing.Config{Bus: bus, WebhookSecret: s.secret.webhookSecret, Ready: ready})
}

// Snapshot is the snapshot service.
func Snapshot(ctx context.Context, s *Stack, ready func()) error {
	bus, err := s.connect()
	if err != nil {
		return err
	}
	defer bus.Close()
	return snapshot.Run(ctx, snapshot.Config{Bus: bus, Store: s.snapshotStore(), Guard: s.guard.mayRemove, Ready: ready})
}

// Driver is the service that runs a backend as a node.
func Driver(backend driver.Factory) Service {
	return func(ctx context.Context, s *Stack, ready func()) error {
		return s.runNode(ctx, backend, s.Node, s.NodeListen, ready)
	}
}

// VMNode ends the name of a node that runs VMs.
const VMNode = "-vm"

// VMDriver is the service of a node that runs VMs.
func VMDriver(backend driver.Factory) Service { return SuffixedDriver(VMNode, backend) }

// SuffixedDriver is Driver for a node whose name ends in suffix, so that it can run beside others.
func SuffixedDriver(suffix string, backend driver.Factory) Service {
	return func(ctx context.Context, s *Stack, ready func()) error {
		listen := s.NodeListen
		if s.role == everything {
			// Its gateway is in this process.
			listen = ""
		}
		if !api.IsName(s.Node + suffix) {
			return fmt.Errorf("--node: %q must be at most %d characters long", s.Node, 63-len(suffix))
		}
		return s.runNode(ctx, backend, s.Node+suffix, listen, ready)
	}
}

func (s *Stack) runNode(ctx context.Context, backend driver.Factory, name, listen string, ready func()) error {
	role := "node-" + name
	unlock, err := s.lock(ctx, role)
	if err != nil {
		return err
	}
	defer unlock()
	if err := s.checkNotCopied(name); err != nil {
		return err
	}
	if s.halting {
		return s.haltNode(ctx, backend, name)
	}
	bus, err := s.connect()
	if err != nil {
		return err
	}
	defer bus.Close()
	release, err := s.claimNode(ctx, bus, name)
	if err != nil {
		return err
	}
	defer release()
	listener, address, err := s.listen(role, "--node-listen", listen)
	if err != nil {
		return err
	}
	defer listener.Close()
	if s.role != everything && isElsewhere(bus) && !strings.HasPrefix(address, "https:") {
		slog.Warn("the driver listens on loopback, where a gateway on another host cannot reach it; for that, give --node-listen and a certificate")
	}
	network, err := s.network(bus)
	if err != nil {
		return err
	}
	sealer, err := s.sealer()
	if err != nil {
		return err
	}
	config := node.Config{
		Bus: bus, Cell: s.Cell, Node: name, Dir: s.Home.NodeDir(name), BlobDir: s.BlobDir,
		SnapshotStore: s.snapshotStore(), Guest: s.Guest, Private: s.private(), Shared: s.shared,
		Keyring: s.keyring(), Sealer: sealer, Network: network,
		Listener: listener, Address: address, Token: s.secret.nodeToken(),
		WarmPool: s.WarmPool, MaxSandboxes: s.MaxSandboxes, CPUOvercommit: s.CPUOvercommit, MemoryOvercommit: s.MemoryOvercommit,
		Ready: ready,
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.keepNode(ctx, bus, name) })
	group.Go(func() error { return node.Run(ctx, backend, config) })
	return group.Wait()
}

// Gateway is the gateway service.
func Gateway(ctx context.Context, s *Stack, ready func()) error {
	bus, err := s.connect()
	if err != nil {
		return err
	}
	defer bus.Close()
	listener, address, err := s.listen("gateway", "--listen", s.Listen)
	if err != nil {
		return err
	}
	defer listener.Close()
	previews, previewURL, err := s.listenForPreviews()
	if err != nil {
		return err
	}
	defer previews.Close()
	spool, release, err := s.claimSpool(ctx)
	if err != nil {
		return err
	}
	defer release()
	sealer, err := s.sealer()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	announced := home.Stack{URL: address, Token: s.secret.adminToken(), CAFile: s.identity.caFile, Whole: s.role == everything}
	if strings.HasPrefix(address, "https:") {
		announced.Certificate = s.identity.certificatePEM()
	}
	err = gateway.Run(ctx, gateway.Config{
		Bus: bus, Listener: listener, Token: announced.Token, NodeToken: s.secret.nodeToken(), BlobDir: s.BlobDir,
		Keyring: s.keyring(), Sealer: sealer, PreviewListener: previews, PreviewURL: previewURL, Spool: spool,
		SnapshotStore: s.snapshotStore(), TeamAccess: s.teamAccess, RunToken: s.secret.runToken, WebhookSecret: s.secret.webhookSecret, NodeTLS: s.identity.dialing(),
		Ready: func() {
			var err error
			if announced.Whole {
				err = s.Home.SaveSettings(s.settings)
			} else {
				announced.Settings = s.settings
			}
			if err == nil {
				err = s.Home.Announce(announced)
			}
			if err != nil {
				cancel(err)
				return
			}
			slog.Info("the gateway listens", "url", announced.URL)
			ready()
		},
	})
	return cmp.Or(context.Cause(ctx), err)
}
