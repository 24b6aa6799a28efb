package node

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
)

func (r *rig) migrate(departure control.Departure) {
	r.snapshot(control.Capture{Snapshot: "move", Departure: &departure})
}

func (r *rig) stay(snapshot string) {
	send(r, control.StayCommand, control.StayOrder{Ref: first, Node: nodeName, Snapshot: snapshot})
}

var withinAMinute = control.Departure{Timeout: api.Duration(time.Minute)}

func TestAMigratingSandboxStaysFrozenUntilItIsDiscarded(t *testing.T) {
	onRig(t, func(r *rig) {
		guest := r.spawn()
		r.migrate(withinAMinute)
		require.Nil(r, reported(r, control.ObservedSnapshot).Error)
		r.advance(time.Hour)
		r.stay("another")
		assert.True(r, guest.isFrozen())
		r.requireAnswer(r.stat(), http.StatusServiceUnavailable, "is moving")

		r.stop(control.StopOrder{Discard: true})
		reported(r, control.ObservedEnd)
		assert.NotContains(r, r.driver.takeCalls(), "Resume", "the source must never run beside its target")
		r.assertNothingIsLeft()
	})
}

func TestAnAbortedMigrationLetsTheSandboxGoOn(t *testing.T) {
	onRig(t, func(r *rig) {
		guest := r.spawn()
		r.migrate(withinAMinute)
		reported(r, control.ObservedSnapshot)

		r.stay("move")
		assert.False(r, guest.isFrozen())
		r.requireAnswer(r.exec("next"), http.StatusCreated, "")
	})
}

func TestAMigrationWaitsForCommandsAndHoldsCallsOnlyAWhileAtATime(t *testing.T) {
	onRig(t, func(r *rig) {
		guest := r.spawn()
		r.requireAnswer(r.exec("build"), http.StatusCreated, "")
		r.migrate(withinAMinute)
		held := r.stat()
		r.advance(firstHold - quietPoll)
		require.Empty(r, held)
		r.advance(quietPoll)
		r.requireAnswer(held, http.StatusOK, "")

		r.advance(betweenHolds)
		held = r.stat()
		r.advance(firstHold)
		require.Empty(r, held, "the second hold is longer")
		r.requireNoReport()

		guest.exit("build", 0)
		r.advance(2 * quietPoll)
		assert.Nil(r, reported(r, control.ObservedSnapshot).Error)
		r.requireAnswer(held, http.StatusServiceUnavailable, "is moving")
	})
}

func TestAMigrationThatFindsNoQuietMomentFails(t *testing.T) {
	for paused, want := range map[bool]api.Code{false: api.CodeTimeout, true: api.CodeConflict} {
		onRig(t, func(r *rig) {
			r.spawn()
			r.requireAnswer(r.exec("build"), http.StatusCreated, "")
			r.pause(paused)
			r.migrate(withinAMinute)
			r.advance(time.Minute + quietPoll)

			assert.Equal(r, want, reported(r, control.ObservedSnapshot).Error.Code)
			r.requireAnswer(r.stat(), http.StatusOK, "")
		})
	}
}

func TestAForcedMigrationWaitsOnlyAMoment(t *testing.T) {
	onRig(t, func(r *rig) {
		guest := r.spawn()
		r.requireAnswer(r.exec("build"), http.StatusCreated, "")
		r.migrate(control.Departure{Force: true})
		r.advance(firstHold - quietPoll)
		r.requireNoReport()

		r.advance(quietPoll)
		assert.Nil(r, reported(r, control.ObservedSnapshot).Error)
		assert.True(r, guest.isFrozen())
	})
}

func TestAStopAbortsAMigrationAndSavesTheWork(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawn().edit(func(g *fakeGuest) { g.work = "commits" })
		r.requireAnswer(r.exec("build"), http.StatusCreated, "")
		r.migrate(withinAMinute)

		r.stop(control.StopOrder{})
		assert.True(r, reported(r, control.ObservedEnd).Work.Changed)
	})
}

func TestATargetOnTheSameNodeTakesTheCallsOnceItsSourceIsDiscarded(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawn()
		r.migrate(withinAMinute)
		reported(r, control.ObservedSnapshot)
		target := r.spawn(func(order *control.StartOrder) {
			order.Generation, order.Beside, order.Request.From, order.Provision.Snapshot = 2, 1, "move", "move"
		})
		r.requireAnswer(r.exec("early"), http.StatusServiceUnavailable, "is moving")

		r.stop(control.StopOrder{Discard: true})
		r.requireAnswer(r.exec("next"), http.StatusCreated, "")
		assert.Equal(r, 1, target.started)
	})
}
