package node

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

func withPool(size int) func(*rig) { return func(r *rig) { r.config.WarmPool = size } }

var defaultShape = driver.Shape{Isolation: api.IsolationProcess, Resources: api.DefaultResources}

func (r *rig) ready() int {
	synctest.Wait()
	ready, _ := r.node.pool.counts()
	return ready
}

func TestThePoolHandsOutEachInstanceOnceAndRefills(t *testing.T) {
	onRig(t, func(r *rig) {
		pool := r.node.pool
		r.advance(time.Second)
		require.Equal(r, 4, r.ready())
		other := defaultShape
		other.Resources.Memory++
		assert.Nil(r, pool.take(r.ctx, other))

		taken := pool.take(r.ctx, defaultShape)
		defer r.node.backend.discard(r.ctx, taken)
		assert.Equal(r, 3, r.ready(), "a refill waits, so that it does not slow the first command")
		r.advance(refillDelay)
		assert.Equal(r, 4, r.ready())
		for range 4 {
			next := pool.take(r.ctx, defaultShape)
			assert.NotEqual(r, taken.name, next.name)
			r.node.backend.discard(r.ctx, next)
		}
	}, withPool(4))
}

func TestAPoolThatIsHalfEmptyRefillsAtOnce(t *testing.T) {
	onRig(t, func(r *rig) {
		r.advance(time.Second)
		r.node.backend.discard(r.ctx, r.node.pool.take(r.ctx, defaultShape))
		assert.Equal(r, 2, r.ready())
	}, withPool(2))
}

func TestAWarmInstanceThatWentBadCostsNoStart(t *testing.T) {
	for name, spoil := range map[string]func(*rig){
		"nothing":      nil,
		"a dead guest": func(r *rig) { r.driver.guest(r.driver.names()[0]).edit((*fakeGuest).die) },
		"a bad bind":   func(r *rig) { r.driver.intercept("Bind", failTimes(1)) },
	} {
		onRig(t, func(r *rig) {
			warm := r.driver.names()[0]
			if spoil != nil {
				spoil(r)
			}
			synctest.Wait()
			send(r, control.StartCommand, startOrder())
			reported(r, control.ObservedStart)
			assert.Equal(r, spoil == nil, r.node.sandboxes.find(first.ID).record.get().Instance == warm, name)
			assert.Equal(r, spoil == nil, r.driver.guest(warm) != nil, name)
		}, withPool(1))
	}
}

func TestThePoolBacksOffWhileCreatingFails(t *testing.T) {
	onRig(t, func(r *rig) {
		r.advance(time.Minute)
		tries := strings.Count(strings.Join(r.driver.takeCalls(), " "), "Create")
		assert.Equal(r, 11, tries, "pauses double from 50 ms")

		r.driver.intercept("Create", nil)
		r.advance(30 * time.Second)
		assert.Equal(r, 2, r.ready())
	}, withPool(2), func(r *rig) { r.driver.intercept("Create", failAlways) })
}

func TestThePoolShrinksAndIsEmptiedAtTheEnd(t *testing.T) {
	onRig(t, func(r *rig) {
		template := defaultShape
		template.Image = true
		r.node.pool.setTemplates(map[driver.Shape]int{template: 3})
		r.advance(time.Second)
		assert.Len(r, r.driver.names(), 5)

		r.node.pool.setTemplates(nil)
		r.advance(time.Second)
		assert.Len(r, r.driver.names(), 2)

		r.shutDown()
		r.assertNothingIsLeft()
	}, withPool(2))
}

func TestABackendThatChargesForWaitingHasNoPool(t *testing.T) {
	onRig(t, func(r *rig) {
		r.advance(time.Minute)
		assert.Empty(r, r.driver.takeCalls())
	}, withPool(2), func(r *rig) { r.driver.description.Costly = true })
}
