package node

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// refillDelay keeps a refill from competing with the first command of the sandbox that caused it.
// That takes longer in a VM.
const refillDelay, vmRefillDelay = 25 * time.Millisecond, 150 * time.Millisecond

// pool keeps instances ready, of the default shape and of the templates' shapes. Each is handed out
// once, and none is ever put back.
type pool struct {
	backend *backend
	// defaultSize is how many it keeps of the default shape.
	defaultSize int
	// isolation is the level that a request gets by default, or "" if the node has neither.
	isolation api.Isolation
	// workers is how many instances it makes at once.
	workers int
	changed signal

	mutex sync.Mutex
	// sizes follows from templates, teams and seen, the teams that have had a sandbox here.
	sizes, templates map[driver.Shape]int
	teams            []api.Team
	seen             map[string]bool
	ready            map[driver.Shape][]*instance
	making           map[driver.Shape]int
	// failing keeps a shape that cannot be made from holding up the others.
	failing map[driver.Shape]failure
}

type failure struct {
	backoff *backoff.Backoff
	retryAt time.Time
}

func newPool(backend *backend, defaultSize int) *pool {
	p := &pool{
		backend: backend, defaultSize: defaultSize, workers: max(1, backend.Concurrency/4), changed: newSignal(),
		seen: map[string]bool{}, ready: map[driver.Shape][]*instance{}, making: map[driver.Shape]int{}, failing: map[driver.Shape]failure{},
	}
	for _, level := range []api.Isolation{api.IsolationVM, api.IsolationProcess} {
		if _, offered := backend.Capabilities.Isolations[level]; offered {
			p.isolation = level
		}
	}
	p.setTemplates(nil)
	return p
}

// setTemplates says how many to keep beside those of the default shape.
func (p *pool) setTemplates(sizes map[driver.Shape]int) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.templates = sizes
	p.planLocked()
}

// setTeams is for a backend on which each team has a pool of its own.
func (p *pool) setTeams(teams []api.Team) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.teams = teams
	p.planLocked()
}

// planLocked works out the sizes. Where each team has a pool of its own, only those that are likely to use it get one.
func (p *pool) planLocked() {
	if p.isolation == "" || p.backend.Costly {
		return
	}
	sizes, interned := map[driver.Shape]int{}, map[string]*driver.Fixtures{}
	add := func(shape driver.Shape, count int) {
		if shape.Fixtures != nil {
			key := fixturesKey(shape.Fixtures)
			if interned[key] == nil {
				interned[key] = p.internLocked(shape.Fixtures)
			}
			shape.Fixtures = interned[key]
		}
		sizes[shape] += count
	}
	for shape, count := range p.templates {
		add(shape, count)
	}
	defaults := p.backend.Capabilities.DefaultResources()
	if p.backend.teams == nil {
		add(driver.Shape{Isolation: p.isolation, Resources: defaults, Fixtures: p.backend.fixtures("", nil, nil)}, p.defaultSize)
	}
	for _, team := range p.teams {
		if p.seen[team.Name] || team.DefaultBackend == p.backend.Backend {
			add(driver.Shape{Isolation: p.isolation, Resources: team.Defaults.Or(defaults), Fixtures: p.backend.fixtures(team.Name, nil, nil)}, p.defaultSize)
		}
	}
	p.sizes = sizes
	maps.DeleteFunc(p.failing, func(shape driver.Shape, _ failure) bool { return sizes[shape] == 0 })
	p.changed.send()
}

// intern returns the pool's own pointer for such fixtures, if it has one, since shapes compare by that pointer.
func (p *pool) intern(fixtures *driver.Fixtures) *driver.Fixtures {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.internLocked(fixtures)
}

func (p *pool) internLocked(fixtures *driver.Fixtures) *driver.Fixtures {
	key := fixturesKey(fixtures)
	for shape := range p.sizes {
		if fixturesKey(shape.Fixtures) == key {
			return shape.Fixtures
		}
	}
	return fixtures
}

// fixturesKey is the same for fixtures that one pool can serve.
func fixturesKey(fixtures *driver.Fixtures) string {
	if root, isStored := fixtures.Root.(*storedTree); isStored {
		return fmt.Sprint(fixtures.Team, "\x00", root.team, "\x00", fixtures.Image, root.layers)
	}
	return fixtures.Team
}

// take returns nil if no instance of that shape is ready.
func (p *pool) take(ctx context.Context, shape driver.Shape) *instance {
	if p.backend.teams != nil {
		p.markSeen(shape.Fixtures.Team)
	}
	for {
		warm := p.pop(shape)
		if warm == nil || isConnected(warm.guest) {
			return warm
		}
		p.backend.discard(ctx, warm)
	}
}

func (p *pool) markSeen(team string) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if !p.seen[team] {
		p.seen[team] = true
		p.planLocked()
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
	p.changed.send()
	return ready[0]
}

// counts says how many instances are ready, and how many should be.
func (p *pool) counts() (ready, wanted int) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for shape, size := range p.sizes {
		ready, wanted = ready+len(p.ready[shape]), wanted+size
	}
	return ready, wanted
}

// neediestLocked returns the shape that lacks the most, and how many. If none lacks any, it returns
// one that has too many and -1, or else 0.
func (p *pool) neediestLocked() (shape driver.Shape, lack int) {
	for candidate, ready := range p.ready {
		if len(ready) > p.sizes[candidate] {
			shape, lack = candidate, -1
		}
	}
	for candidate, size := range p.sizes {
		missing := size - len(p.ready[candidate]) - p.making[candidate]
		if missing > max(lack, 0) && !time.Now().Before(p.failing[candidate].retryAt) {
			shape, lack = candidate, missing
		}
	}
	return shape, lack
}

func (p *pool) isLow() bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	shape, lack := p.neediestLocked()
	return lack > 0 && 2*lack >= p.sizes[shape]
}

// run keeps the pool full until ctx ends, and then destroys what is in it.
func (p *pool) run(ctx context.Context) error {
	var workers sync.WaitGroup
	for range p.workers {
		workers.Go(func() { p.keepFull(ctx) })
	}
	workers.Wait()
	p.drain(ctx)
	return ctx.Err()
}

func (p *pool) keepFull(ctx context.Context) {
	for {
		p.fill(ctx)
		select {
		case <-ctx.Done():
			return
		case <-p.changed:
		}
		switch {
		case p.isLow():
		case p.backend.runsVMs():
			time.Sleep(vmRefillDelay)
		default:
			time.Sleep(refillDelay)
		}
	}
}

func (p *pool) fill(ctx context.Context) {
	for ctx.Err() == nil {
		p.mutex.Lock()
		switch shape, lack := p.neediestLocked(); {
		case lack == 0:
			p.mutex.Unlock()
			return
		case lack < 0:
			spare := p.popLocked(shape)
			p.mutex.Unlock()
			p.backend.discard(ctx, spare)
		default:
			p.making[shape]++
			p.mutex.Unlock()
			if lack > 1 && p.workers > 1 {
				p.changed.send()
			}
			p.add(ctx, shape)
		}
	}
}

func (p *pool) add(ctx context.Context, shape driver.Shape) {
	// The scheduler bounds the start of a sandbox, but knows nothing of these.
	bounded, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	warm, err := p.backend.createWarm(bounded, shape)
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.making[shape]--; p.making[shape] == 0 {
		delete(p.making, shape)
	}
	switch {
	case err == nil:
		delete(p.failing, shape)
		p.ready[shape] = append(p.ready[shape], warm)
	case ctx.Err() == nil:
		slog.Warn("filling the warm pool failed; trying again", "error", err)
		pauses := cmp.Or(p.failing[shape].backoff, backoff.New(50*time.Millisecond, 30*time.Second))
		pause := pauses.Next()
		p.failing[shape] = failure{pauses, time.Now().Add(pause)}
		time.AfterFunc(pause, p.changed.send)
	}
}

func (p *pool) drain(ctx context.Context) {
	p.mutex.Lock()
	ready := p.ready
	p.ready = map[driver.Shape][]*instance{}
	p.mutex.Unlock()
	var discarding errgroup.Group
	discarding.SetLimit(p.workers)
	for _, instances := range ready {
		for _, spare := range instances {
			discarding.Go(func() error {
				p.backend.discard(ctx, spare)
				return nil
			})
		}
	}
	_ = discarding.Wait()
}
