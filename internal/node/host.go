package node

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/internal/node/egress"
	"godel.dev/godel/internal/node/gitcache"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/service/spool"
	"godel.dev/godel/internal/service/telemetry"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/store/blob"
	"godel.dev/godel/internal/store/snapstore"
	"godel.dev/godel/internal/store/vault"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	"godel.dev/godel/pkg/events"
)

// Config describes a node.
type Config struct {
	Bus  *eventlog.Bus
	Cell string
	// Node is the node's name, which must stay the same over restarts.
	Node string
	// Dir holds the node's state, and BlobDir what outlives sandboxes.
	Dir, BlobDir string
	// SnapshotStore is the folder or the URL of the snapshots and templates, by default in BlobDir.
	SnapshotStore string
	// Keyring is the file that opens the secrets in BlobDir, by default in Dir.
	Keyring string
	Network Network
	// Guest and Private are passed on in Settings.
	Guest   string
	Private []string
	// Listener takes the gateway's requests, which bear Token. Address is its URL.
	Listener       net.Listener
	Address, Token string
	// WarmPool is how many sandboxes of the default shape are kept ready.
	WarmPool     int
	MaxSandboxes int
	// CPUOvercommit and MemoryOvercommit multiply what the backend has into what the node admits.
	CPUOvercommit, MemoryOvercommit float64
	// Ready is called once the scheduler has taken the node in.
	Ready func()
}

// Network is how sandboxes' connections leave the node. Its zero value connects directly.
type Network struct {
	// Proxy is the URL of a company's proxy, and NoProxy lists the hosts that are reached without it.
	Proxy, NoProxy string
	// ExtraCAs are PEM certificates that the node and its sandboxes trust beside the system's.
	ExtraCAs []byte
	// Listeners returns the addresses of Godel's own servers, which no rule opens.
	Listeners func() []netip.AddrPort
	// NodeTLS verifies the other nodes, for links between sandboxes.
	NodeTLS *tls.Config
}

type host struct {
	Config
	driver    driver.Driver
	node      api.Node
	blobs     *blob.Store
	cache     *gitcache.Cache
	snapshots *snapstore.Store
	files     *snapstore.Node
	// stock holds the latest order that has not been acted on.
	stock chan control.PoolsOrder
	proxy *egress.Proxy
	vault *vault.Vault
	// peers dials the other nodes.
	peers      *http.Transport
	pool       *pool
	executions *spool.Spool
	// creating and saving bound the work that a burst of sandboxes would otherwise all do at once.
	creating, saving chan struct{}
	lives            sync.WaitGroup
	// lastAlive is when the run before this one last had a heartbeat.
	lastAlive time.Time

	mutex     sync.Mutex
	sandboxes map[string]*sandbox
	// standbys are the generations that take no calls: a migration's target beside its source, or then the source.
	standbys map[string]*sandbox
	// ended remembers recent sandboxes, so that a start command that comes twice runs no job twice.
	ended map[control.Ref]time.Time
	// stocked are the folders of the templates that have a pool.
	stocked []string
}

// Run is a node until ctx ends. Its sandboxes go on running, for the next Run to adopt.
func Run(ctx context.Context, factory driver.Factory, config Config) error {
	backend, err := factory(ctx, driver.Settings{Node: config.Node, Dir: filepath.Join(config.Dir, "driver"), Guest: config.Guest, Private: config.Private})
	if err != nil {
		return err
	}
	defer backend.Close()
	h, err := newHost(ctx, backend, config)
	if err != nil {
		return err
	}
	defer h.snapshots.Close()
	defer h.executions.Close()
	defer telemetry.Offer(h.pool.report)()
	if err := h.Bus.SetUp(ctx); err != nil {
		return err
	}
	if err := h.recover(ctx); err != nil {
		return err
	}
	// The scheduler repeats, after the inventory, every command that it still wants carried out.
	joined, err := h.Bus.Append(ctx, eventlog.ObservationSubject(h.Cell, h.Node), h.inventory())
	if err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	for _, adopted := range h.all() {
		h.lives.Go(func() { adopted.resume(ctx) })
	}
	group.Go(func() error { return httpapi.Serve(ctx, boundedListener{h.Listener}, h.routes()) })
	group.Go(func() error { return h.obey(ctx, joined) })
	group.Go(func() error { return h.pool.run(ctx) })
	group.Go(func() error { return h.serveLinks(ctx) })
	group.Go(func() error { return h.keepStocked(ctx) })
	group.Go(func() error { return h.executions.Run(ctx) })
	group.Go(func() error { return h.beat(ctx) })
	group.Go(func() error { return h.tidy(ctx) })
	group.Go(func() error { return h.releaseHeld(ctx) })
	group.Go(func() error { return h.awaitAdmission(ctx, joined) })
	defer h.lives.Wait()
	return group.Wait()
}

func newHost(ctx context.Context, backend driver.Driver, config Config) (*host, error) {
	description := backend.Describe()
	h := &host{
		Config: config, driver: backend, sandboxes: map[string]*sandbox{}, standbys: map[string]*sandbox{}, ended: map[control.Ref]time.Time{},
		stock: make(chan control.PoolsOrder, 1), creating: make(chan struct{}, cmp.Or(description.Concurrency, 2*runtime.NumCPU())), saving: make(chan struct{}, 8*runtime.NumCPU()),
		node: api.Node{
			Name: config.Node, Backend: description.Backend, Address: config.Address, Capabilities: description.Capabilities,
			Capacity: api.Capacity{
				Sandboxes: config.MaxSandboxes,
				CPU:       api.CPU(float64(description.CPU) * config.CPUOvercommit),
				Memory:    api.Size(float64(description.Memory) * config.MemoryOvercommit),
			},
		},
	}
	h.pool = newPool(h)
	if info, err := os.Stat(h.alivePath()); err == nil {
		// It ran for up to one more interval.
		h.lastAlive = info.ModTime().UTC().Add(control.HeartbeatInterval)
	}
	err := errors.Join(os.MkdirAll(h.recordDir(), 0o700), os.MkdirAll(h.outputDir(), 0o700), os.MkdirAll(h.sleepDir(), 0o700), os.WriteFile(h.alivePath(), nil, 0o600))
	if err == nil {
		h.blobs, err = blob.Open(config.BlobDir)
	}
	if err == nil {
		h.cache, err = gitcache.Open(gitcache.Options{Dir: filepath.Join(h.Dir, "repos"), Owner: description.LayerOwner, SeenAs: description.UserID})
	}
	if err == nil {
		err = errors.Join(os.RemoveAll(h.downloadDir()), os.MkdirAll(h.downloadDir(), 0o700))
	}
	if err == nil {
		h.snapshots, err = snapstore.Open(ctx, cmp.Or(h.SnapshotStore, blob.SnapshotDir(h.BlobDir)))
	}
	if err == nil {
		h.files, err = snapstore.OpenNode(h.snapshots, snapstore.NodeOptions{Dir: filepath.Join(h.Dir, "layers"), Owner: description.LayerOwner})
	}
	if err == nil {
		h.vault, err = vault.Open(blob.VaultDir(h.BlobDir), cmp.Or(h.Keyring, filepath.Join(h.Dir, "keyring")))
	}
	if network := h.Network; err == nil {
		h.peers = &http.Transport{TLSClientConfig: network.NodeTLS, DisableKeepAlives: true}
		h.proxy, err = egress.New(egress.Config{
			Dir: filepath.Join(h.Dir, "egress"), Listeners: network.Listeners, CompanyProxy: network.Proxy, NoProxy: network.NoProxy, ExtraCAs: network.ExtraCAs,
		})
	}
	if err == nil {
		h.executions, err = spool.Open(filepath.Join(h.Dir, "facts.jsonl"), h.Bus, eventlog.NodeFactSubject(h.Cell, h.Node))
	}
	return h, err
}

func (h *host) downloadDir() string { return filepath.Join(h.Dir, "downloads") }
func (h *host) alivePath() string   { return filepath.Join(h.Dir, "alive") }
func (h *host) recordDir() string   { return filepath.Join(h.Dir, "sandboxes") }
func (h *host) outputDir() string   { return filepath.Join(h.Dir, "output") }

func (h *host) find(id string) *sandbox {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return h.sandboxes[id]
}

func (h *host) all() []*sandbox {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return slices.AppendSeq(slices.Collect(maps.Values(h.sandboxes)), maps.Values(h.standbys))
}

func (h *host) meta(subject string, cause api.Cause) events.Meta {
	return events.Meta{ID: rand.Text(), Source: control.NodeSource(h.Node), Subject: subject, Time: time.Now(), Cause: cause}
}

func (h *host) inventory() events.Event {
	inventory := control.Inventory{Node: h.node, Sandboxes: []control.Ref{}}
	for _, held := range h.all() {
		inventory.Sandboxes = append(inventory.Sandboxes, held.order.Ref)
		if held.isPaused() {
			inventory.Paused = append(inventory.Paused, held.order.ID)
		}
	}
	return control.ObservedInventory.New(h.meta(h.Node, api.Cause{}), inventory)
}

// report returns once the observation is in the log. It fails only if ctx ends.
func (h *host) report(ctx context.Context, observation events.Event) error {
	return retry.Until(ctx, "reporting to the scheduler", func() error {
		_, err := h.Bus.Append(ctx, eventlog.ObservationSubject(h.Cell, h.Node), observation)
		return err
	})
}

func (h *host) awaitAdmission(ctx context.Context, inventory uint64) error {
	admitted := errors.New("admitted")
	return retry.Until(ctx, "waiting for the scheduler", func() error {
		err := h.Bus.Follow(ctx, eventlog.DecisionSubjects(h.Cell), inventory, func(entry events.Entry) error {
			for _, event := range entry.Events {
				if event.Type == control.NodeJoined.Name && event.Subject == h.Node {
					return admitted
				}
			}
			return nil
		})
		if !errors.Is(err, admitted) {
			return err
		}
		h.Ready()
		return nil
	})
}

func (h *host) forget(ref control.Ref) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	for _, place := range []map[string]*sandbox{h.sandboxes, h.standbys} {
		if held := place[ref.ID]; held != nil && held.order.Ref == ref {
			delete(place, ref.ID)
		}
	}
	h.ended[ref] = time.Now()
}

// beat sends heartbeats, and acts on breaches as they come.
func (h *host) beat(ctx context.Context) error {
	ticker := time.NewTicker(control.HeartbeatInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case breach := <-h.driver.Breaches():
			for _, held := range h.all() {
				if held.snapshot().Instance == breach.Name {
					go held.killCommands(ctx, breach.Reason)
				}
			}
		case <-ticker.C:
			now := time.Now()
			_ = os.Chtimes(h.alivePath(), now, now)
			node := h.node
			node.Pressure = h.driver.Pressure()
			// A lost heartbeat needs no handling: the next one follows.
			_ = h.Bus.SendHeartbeat(h.Cell, control.Heartbeat.New(h.meta(h.Node, api.Cause{}), node))
		}
	}
}

// tidy removes what has been kept for long enough.
func (h *host) tidy(ctx context.Context) error {
	const interval = 5 * time.Minute
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
		h.mutex.Lock()
		var checkouts []string
		layers := slices.Clone(h.stocked)
		h.mutex.Unlock()
		for _, held := range h.all() {
			stored := held.snapshot()
			checkouts, layers = append(checkouts, stored.Checkout), append(layers, stored.Layers...)
		}
		now := time.Now()
		if err := errors.Join(h.cache.Prune(checkouts, now), h.files.Prune(layers, time.Hour), h.blobs.Prune(now.Add(-api.Retention-time.Hour))); err != nil {
			slog.Warn("tidying up failed", "error", err)
		}
		h.mutex.Lock()
		maps.DeleteFunc(h.ended, func(_ control.Ref, at time.Time) bool { return now.Sub(at) > 2*interval })
		h.mutex.Unlock()
	}
}

// takeTurn waits for a place among the channel's capacity.
func takeTurn(ctx context.Context, turns chan struct{}) (done func(), err error) {
	select {
	case turns <- struct{}{}:
		return func() { <-turns }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
