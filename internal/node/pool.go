package node

import (
	"context"
	"crypto/rand"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// instance is a connected guest that belongs to no sandbox yet.
type instance struct {
	name  string
	key   []byte
	guest *guestclient.Client
}

func (h *host) create(ctx context.Context, shape driver.Shape) (*instance, error) {
	return h.createBy(ctx, func(name string, key []byte) error { return h.createShaped(ctx, name, key, shape) })
}

func (h *host) createShaped(ctx context.Context, name string, key []byte, shape driver.Shape) error {
	if shape.Fixtures == nil {
		shape.Fixtures = h.pool.fixturesOf("", nil, nil)
	}
	if h.pool.teams != nil {
		if err := h.pool.teams.keep(ctx, shape.Fixtures.Team); err != nil {
			return err
		}
	}
	return h.driver.Create(ctx, name, key, shape)
}

func (h *host) createBy(ctx context.Context, create func(name string, key []byte) error) (*instance, error) {
	done, err := takeTurn(ctx, h.creating)
	if err != nil {
		return nil, err
	}
	defer done()
	created := &instance{name: strings.ToLower(rand.Text()[:12]), key: []byte(rand.Text())}
	if err = create(created.name, created.key); err == nil {
		created.guest, err = h.connect(ctx, created.name, created.key)
	}
	if err != nil {
		h.destroy(ctx, created.name)
		return nil, err
	}
	return created, nil
}

func (h *host) connect(ctx context.Context, name string, key []byte) (*guestclient.Client, error) {
	conn, err := h.driver.Dial(ctx, name)
	if err != nil {
		return nil, err
	}
	return guestclient.New(ctx, conn, key)
}

// destroy goes on after ctx has ended. What it fails to remove, the next start finds and removes.
func (h *host) destroy(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	h.files.Forget(name)
	if err := h.driver.Destroy(ctx, name); err != nil {
		slog.Error("an instance was not destroyed", "instance", name, "error", err)
	}
}

func (h *host) discard(ctx context.Context, unused *instance) {
	_ = unused.guest.Close()
	h.destroy(ctx, unused.name)
}

// refillDelay keeps a refill from competing with the first command of the sandbox that caused it.
// That takes longer in a VM.
const refillDelay, vmRefillDelay = 25 * time.Millisecond, 150 * time.Millisecond

// pool keeps instances ready, of the default shape and of the templates' shapes. Each is handed out
// once, and none is ever put back.
type pool struct {
	host *host
	// isolation is the level that a request gets by default, or "" if the node has neither.
	isolation             api.Isolation
	changed               chan struct{}
	takesFixtures, costly bool
	// width is how many instances it makes at once.
	width int
	// teams is nil unless the driver is a TeamKeeper.
	teams *teamView

	mutex sync.Mutex
	// sizes follows from templates, settings and seen, the teams that have had a sandbox here.
	sizes, templates map[driver.Shape]int
	settings         []api.Team
	seen             map[string]bool
	ready            map[driver.Shape][]*instance
	making           map[driver.Shape]int
	// failing keeps a shape that cannot be made from holding up the others.
	failing map[driver.Shape]backoff
}

type backoff struct {
	pause time.Duration
	until time.Time
}

func newPool(h *host) *pool {
	description := h.driver.Describe()
	p := &pool{
		host: h, changed: make(chan struct{}, 1), takesFixtures: description.Fixtures, costly: description.Costly, width: max(1, description.Concurrency/4),
		seen: map[string]bool{}, ready: map[driver.Shape][]*instance{}, making: map[driver.Shape]int{}, failing: map[driver.Shape]backoff{},
	}
	if keeper, keeps := h.driver.(driver.TeamKeeper); keeps {
		p.teams = &teamView{keeper: keeper, loaded: make(chan struct{}), changed: make(chan struct{}, 1)}
	}
	for _, level := range []api.Isolation{api.IsolationVM, api.IsolationProcess} {
		if _, offered := h.node.Capabilities.Isolations[level]; offered {
			p.isolation = level
		}
	}
	p.resize(nil)
	return p
}

// resize sets how many to keep beside those of the default shape.
func (p *pool) resize(templates map[driver.Shape]int) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.templates = templates
	p.plan()
}

func (p *pool) setTeams(settings []api.Team) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.settings = settings
	p.plan()
}

// plan needs the mutex. Where each team has a pool of its own, only those that are likely to use it get one.
func (p *pool) plan() {
	if p.isolation == "" || p.costly {
		return
	}
	sizes, shared := map[driver.Shape]int{}, map[string]*driver.Fixtures{}
	add := func(shape driver.Shape, count int) {
		if shape.Fixtures != nil {
			identity := fixturesIdentity(shape.Fixtures)
			if shared[identity] == nil {
				shared[identity] = p.knownLocked(shape.Fixtures)
			}
			shape.Fixtures = shared[identity]
		}
		sizes[shape] += count
	}
	for shape, count := range p.templates {
		add(shape, count)
	}
	defaults := p.host.node.Capabilities.DefaultResources()
	if p.teams == nil {
		add(driver.Shape{Isolation: p.isolation, Resources: defaults, Fixtures: p.fixturesOf("", nil, nil)}, p.host.WarmPool)
	}
	for _, team := range p.settings {
		if p.seen[team.Name] || team.DefaultBackend == p.host.node.Backend {
			add(driver.Shape{Isolation: p.isolation, Resources: team.Defaults.Or(defaults), Fixtures: p.fixturesOf(team.Name, nil, nil)}, p.host.WarmPool)
		}
	}
	p.sizes = sizes
	maps.DeleteFunc(p.failing, func(shape driver.Shape, _ backoff) bool { return sizes[shape] == 0 })
	signal(p.changed)
}

// take returns nil if no instance of that shape is ready.
func (p *pool) take(ctx context.Context, shape driver.Shape) *instance {
	if p.teams != nil {
		p.see(shape.Fixtures.Team)
	}
	for {
		warm := p.pop(shape)
		if warm == nil || isConnected(warm.guest) {
			return warm
		}
		p.host.discard(ctx, warm)
	}
}

func (p *pool) see(team string) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if !p.seen[team] {
		p.seen[team] = true
		p.plan()
	}
}

func (p *pool) pop(shape driver.Shape) *instance {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.popLocked(shape)
}

func (p *pool) popLocked(shape driver.Shape) *instance {
	ready := p.ready[shape]
	if len(ready) == 0 {
		return nil
	}
	if p.ready[shape] = ready[1:]; len(ready) == 1 {
		delete(p.ready, shape)
	}
	signal(p.changed)
	return ready[0]
}

// neediest needs the mutex. It returns the shape that lacks the most, or else one that has too many,
// and by how much.
func (p *pool) neediest() (shape driver.Shape, lack int) {
	for candidate, ready := range p.ready {
		if len(ready) > p.sizes[candidate] {
			shape, lack = candidate, -1
		}
	}
	for candidate, size := range p.sizes {
		missing := size - len(p.ready[candidate]) - p.making[candidate]
		if missing > max(lack, 0) && !time.Now().Before(p.failing[candidate].until) {
			shape, lack = candidate, missing
		}
	}
	return shape, lack
}

func (p *pool) isLow() bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	shape, lack := p.neediest()
	return lack > 0 && 2*lack >= p.sizes[shape]
}

func (p *pool) run(ctx context.Context) error {
	defer p.drain(ctx)
	group, running := errgroup.WithContext(ctx)
	if p.teams != nil {
		group.Go(func() error { return p.host.keepTeams(running) })
	}
	for range p.width {
		group.Go(func() error { return p.keepFull(running) })
	}
	return group.Wait()
}

func (p *pool) keepFull(ctx context.Context) error {
	for {
		p.fill(ctx)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-p.changed:
		}
		switch {
		case p.isLow():
		case p.host.node.Capabilities.Monitor != "":
			time.Sleep(vmRefillDelay)
		default:
			time.Sleep(refillDelay)
		}
	}
}

func (p *pool) fill(ctx context.Context) {
	for ctx.Err() == nil {
		p.mutex.Lock()
		switch shape, lack := p.neediest(); {
		case lack == 0:
			p.mutex.Unlock()
			return
		case lack < 0:
			spare := p.popLocked(shape)
			p.mutex.Unlock()
			p.host.discard(ctx, spare)
		default:
			p.making[shape]++
			p.mutex.Unlock()
			if lack > 1 && p.width > 1 {
				signal(p.changed)
			}
			p.add(ctx, shape)
		}
	}
}

func (p *pool) add(ctx context.Context, shape driver.Shape) {
	// The scheduler bounds the start of a sandbox, but knows nothing of these.
	patient, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	warm, err := p.host.createBy(patient, func(name string, key []byte) error {
		err := p.host.createShaped(patient, name, key, shape)
		if warmer, warms := p.host.driver.(driver.Warmer); warms && err == nil {
			return warmer.Warm(patient, name)
		}
		return err
	})
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.making[shape]--; p.making[shape] == 0 {
		delete(p.making, shape)
	}
	if err == nil {
		delete(p.failing, shape)
		p.ready[shape] = append(p.ready[shape], warm)
	} else if ctx.Err() == nil {
		slog.Warn("filling the warm pool failed; trying again", "error", err)
		pause := min(max(2*p.failing[shape].pause, 50*time.Millisecond), 30*time.Second)
		p.failing[shape] = backoff{pause, time.Now().Add(pause)}
		time.AfterFunc(pause, func() { signal(p.changed) })
	}
}

func (p *pool) drain(ctx context.Context) {
	p.mutex.Lock()
	ready := p.ready
	p.ready = map[driver.Shape][]*instance{}
	p.mutex.Unlock()
	var discarding errgroup.Group
	discarding.SetLimit(p.width)
	for _, instances := range ready {
		for _, spare := range instances {
			discarding.Go(func() error {
				p.host.discard(ctx, spare)
				return nil
			})
		}
	}
	_ = discarding.Wait()
}
