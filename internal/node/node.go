package node

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/internal/node/egress"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/service/spool"
	"godel.dev/godel/internal/service/telemetry"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	"godel.dev/godel/pkg/events"
)

// node is what the sandboxes of one backend share.
type node struct {
	Config
	info      api.Node
	backend   *backend
	journal   journal
	storage   *storage
	pool      *pool
	templates *templatePools
	proxy     *egress.Proxy
	// peers dials the other nodes.
	peers     *http.Transport
	sandboxes *registry
	answers   answerSpace
	// setAside are the instances of an earlier run that may hold work, but had no record.
	setAside []string
	// goroutines are those of the sandboxes.
	goroutines sync.WaitGroup
	// lastAlive is when the run before this one last had a heartbeat.
	lastAlive time.Time
}

// Run is a node until ctx ends. Its sandboxes go on running, for the next Run to adopt.
func Run(ctx context.Context, factory driver.Factory, config Config) error {
	opened, err := factory(ctx, driver.Settings{Node: config.Node, Dir: filepath.Join(config.Dir, "driver"), Guest: config.Guest, Private: config.Private, Shared: config.Shared})
	if err != nil {
		return err
	}
	defer opened.Close()
	log := &logJournal{bus: config.Bus, subject: eventlog.ObservationSubject(config.Cell, config.Node)}
	n, err := newNode(ctx, opened, log, config)
	if err != nil {
		return err
	}
	defer n.storage.close()
	if log.facts, err = spool.Open(filepath.Join(n.Dir, "facts.jsonl"), n.Bus, eventlog.NodeFactSubject(n.Cell, n.Node)); err != nil {
		return err
	}
	defer log.facts.Close()
	defer telemetry.Offer(func(_ context.Context, report telemetry.Report) {
		ready, wanted := n.pool.counts()
		report(telemetry.PoolReady, float64(ready), n.Node)
		report(telemetry.PoolWanted, float64(wanted), n.Node)
	})()
	if err := n.Bus.SetUp(ctx); err != nil {
		return err
	}
	if err := n.loadRecords(ctx); err != nil {
		return err
	}
	// The scheduler repeats, after the inventory, every command that it still wants carried out.
	joined, err := n.Bus.Append(ctx, log.subject, n.inventory())
	if err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	n.runAdopted(ctx)
	group.Go(func() error { return httpapi.Serve(ctx, boundedListener{n.Listener}, n.routes()) })
	group.Go(func() error { return n.runCommands(ctx, joined) })
	group.Go(func() error { return n.pool.run(ctx) })
	group.Go(func() error { return n.templates.run(ctx) })
	group.Go(func() error { return n.serveLinks(ctx) })
	group.Go(func() error { return log.facts.Run(ctx) })
	group.Go(func() error { return n.sendHeartbeats(ctx) })
	group.Go(func() error { return n.prune(ctx) })
	group.Go(func() error { return n.guardDisk(ctx) })
	group.Go(func() error { return n.holdToAllowances(ctx) })
	group.Go(func() error { return n.heldMemory().collect(ctx) })
	group.Go(func() error { return n.awaitAdmission(ctx, joined) })
	if teams := n.backend.teams; teams != nil {
		group.Go(func() error { return teams.run(ctx, n.Bus, n.pool.setTeams) })
	}
	defer n.goroutines.Wait()
	return group.Wait()
}

func newNode(ctx context.Context, opened driver.Driver, journal journal, config Config) (*node, error) {
	if err := driver.Check(opened); err != nil {
		return nil, err
	}
	description := opened.Describe()
	n := &node{
		Config: config, journal: journal, sandboxes: newRegistry(),
		peers: &http.Transport{TLSClientConfig: config.Network.NodeTLS, DisableKeepAlives: true},
		info: api.Node{
			Name: config.Node, Backend: description.Backend, Address: config.Address, Capabilities: description.Capabilities,
			Capacity: api.Capacity{
				Sandboxes: config.MaxSandboxes,
				CPU:       api.CPU(float64(description.CPU) * config.CPUOvercommit),
				Memory:    api.Size(float64(description.Memory) * config.MemoryOvercommit),
			},
		},
	}
	if alive, err := os.Stat(n.alivePath()); err == nil {
		// It ran for up to one more interval.
		n.lastAlive = alive.ModTime().UTC().Add(control.HeartbeatInterval)
	}
	err := n.makeFolders()
	if err != nil {
		return nil, err
	}
	network := config.Network
	n.proxy, err = egress.New(egress.Config{
		Dir: filepath.Join(n.Dir, "egress"), Listeners: network.Listeners, CompanyProxy: network.Proxy, NoProxy: network.NoProxy, ExtraCAs: network.ExtraCAs,
	})
	if err != nil {
		return nil, err
	}
	if n.storage, err = openStorage(ctx, &n.Config, opened); err != nil {
		return nil, err
	}
	n.backend = newBackend(opened, n.recordDir(), n.storage.layers.Forget)
	n.pool = newPool(n.backend, config.WarmPool)
	n.templates = newTemplatePools(n.pool, n.storage)
	return n, nil
}

func (n *node) makeFolders() error {
	if err := os.RemoveAll(n.downloadDir()); err != nil {
		return err
	}
	for _, dir := range []string{n.recordDir(), n.outputDir(), n.hibernationDir(), n.downloadDir()} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	return os.WriteFile(n.alivePath(), nil, 0o600)
}

func (n *node) meta(subject string, cause api.Cause) events.Meta {
	return events.Meta{ID: rand.Text(), Source: control.NodeSource(n.Node), Subject: subject, Time: time.Now(), Cause: cause}
}

func (n *node) inventory() events.Event {
	inventory := control.Inventory{DownSince: n.lastAlive, Allowances: n.info.Capabilities.Pause, Node: n.info, Sandboxes: []control.Ref{}, SetAside: n.setAside}
	for _, s := range n.sandboxes.all() {
		inventory.Sandboxes = append(inventory.Sandboxes, s.Ref)
		if s.record.get().isPaused() {
			inventory.Paused = append(inventory.Paused, s.ID)
		}
	}
	return control.ObservedInventory.New(n.meta(n.Node, api.Cause{}), inventory)
}

func (n *node) awaitAdmission(ctx context.Context, inventory uint64) error {
	admitted := errors.New("admitted")
	return retry.Until(ctx, "waiting for the scheduler", func() error {
		err := n.Bus.Follow(ctx, eventlog.DecisionSubjects(n.Cell), inventory, func(entry events.Entry) error {
			for _, event := range entry.Events {
				if event.Type == control.NodeJoined.Name && event.Subject == n.Node {
					return admitted
				}
			}
			return nil
		})
		if !errors.Is(err, admitted) {
			return err
		}
		n.Ready()
		return nil
	})
}

// sendHeartbeats also kills the commands of sandboxes that the driver finds over a limit.
func (n *node) sendHeartbeats(ctx context.Context) error {
	ticker := time.NewTicker(control.HeartbeatInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case breach := <-n.backend.driver.Breaches():
			for _, s := range n.sandboxes.all() {
				if s.record.get().Instance == breach.Name {
					go s.guest.killCommands(ctx, breach.Reason)
				}
			}
		case <-ticker.C:
			now := time.Now()
			_ = os.Chtimes(n.alivePath(), now, now)
			info := n.info
			info.Pressure = n.backend.driver.Pressure()
			// A lost heartbeat needs no handling: the next one follows.
			_ = n.Bus.SendHeartbeat(n.Cell, control.Heartbeat.New(n.meta(n.Node, api.Cause{}), info))
		}
	}
}

// prune removes what has been kept for long enough and is not in use.
func (n *node) prune(ctx context.Context) error {
	const interval = 5 * time.Minute
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
		if err := n.storage.prune(n.cachesInUse()); err != nil {
			slog.Warn("tidying up failed", "error", err)
		}
		n.sandboxes.pruneEnded(2 * interval)
	}
}
