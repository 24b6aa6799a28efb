package node

import (
	"context"
	"sync"

	"godel.dev/godel/pkg/api"
)

// gate keeps out the calls whose effect would be lost if they came after a migration's snapshot.
type gate struct {
	spec    *spec
	changes *notifier

	mutex sync.Mutex
	mode  gateMode
	// inside counts the calls that have passed and not ended.
	inside int
}

type gateMode int

const (
	gateOpen gateMode = iota
	// gateHolding makes new calls wait.
	gateHolding
	// gateClosed refuses them, and the gateway sends them on to the migration's target.
	gateClosed
)

// enter lets a call begin.
func (g *gate) enter(ctx context.Context) (leave func(), err error) {
	var mode gateMode
	err = g.changes.await(ctx, func() bool {
		g.mutex.Lock()
		defer g.mutex.Unlock()
		if mode = g.mode; mode == gateOpen {
			g.inside++
		}
		return mode != gateHolding
	})
	if err != nil {
		return nil, err
	}
	if mode == gateClosed {
		return nil, g.refusal()
	}
	return sync.OnceFunc(func() {
		g.mutex.Lock()
		defer g.mutex.Unlock()
		g.inside--
	}), nil
}

func (g *gate) refusal() error {
	return api.FieldErrorf(api.CodeUnavailable, api.MigrationField, "sandbox %s is moving to another node", g.spec.ID)
}

func (g *gate) isClosed() bool {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return g.mode == gateClosed
}

func (g *gate) set(mode gateMode) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.mode = mode
	g.changes.notify()
}

// closeIfQuiet closes the gate if no call is inside and no command runs.
func (g *gate) closeIfQuiet(isBusy func() bool) (closed bool) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.inside > 0 || isBusy() {
		return false
	}
	g.mode = gateClosed
	g.changes.notify()
	return true
}
