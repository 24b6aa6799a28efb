package node

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/internal/state/control"
)

// enforcing returns a function that answers the node. With no argument the sandbox has no limit.
func (r *rig) enforcing() (answer func(left ...time.Duration)) {
	answers := newMailbox[*allowanceAnswer]()
	r.node.goroutines.Go(func() { _ = r.node.enforceAllowances(r.ctx, answers) })
	synctest.Wait()
	return func(left ...time.Duration) {
		ends := map[string]time.Time{}
		for _, left := range left {
			ends[first.ID] = time.Now().Add(left)
		}
		answers.put(&allowanceAnswer{asked: time.Now(), ends: ends})
		synctest.Wait()
	}
}

func budgeted(order *control.StartOrder) { order.Budgeted = true }

func TestASandboxIsPausedAtItsAllowancesEndUntilThatIsRenewed(t *testing.T) {
	onRig(t, func(r *rig) {
		guest, answer := r.spawn(), r.enforcing()
		answer(20 * time.Second)
		r.advance(20*time.Second - time.Millisecond)
		assert.False(r, guest.isFrozen())
		r.advance(time.Millisecond)
		assert.True(r, guest.isFrozen())

		r.advance(time.Minute)
		answer(time.Millisecond)
		assert.True(r, guest.isFrozen())
		answer(time.Hour)
		assert.False(r, guest.isFrozen())
		hold := reported(r, control.ObservedHold)
		assert.Equal(r, time.Minute, hold.To.Sub(hold.From))
	})
}

func TestTheFirstAllowanceOutlastsAnswersThatCannotKnowTheSandbox(t *testing.T) {
	onRig(t, func(r *rig) {
		guest, answer := r.spawn(budgeted), r.enforcing()
		answer()
		r.advance(control.FirstAllowance)
		assert.True(r, guest.isFrozen())
		answer()
		r.advance(time.Hour)
		assert.False(r, guest.isFrozen())
	})
}

func TestTheSchedulersPauseTakesOverFromTheNodes(t *testing.T) {
	onRig(t, func(r *rig) {
		guest, answer := r.spawn(budgeted), r.enforcing()
		answer(0)
		r.pause(true)
		r.advance(time.Minute)
		answer()
		assert.True(r, guest.isFrozen(), "only an order resumes it")
		r.pause(false)
		r.advance(time.Second)
		assert.False(r, guest.isFrozen(), "the allowance that had ended is forgotten")
		r.requireNoReport()
	})
}
