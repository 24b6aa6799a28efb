package node

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

func TestEveryStateCanBeReachedAndLeadsToTheEnd(t *testing.T) {
	reachable := func(from ...state) map[state]bool {
		seen := map[state]bool{}
		for ; len(from) > 0; from = from[1:] {
			if !seen[from[0]] {
				seen[from[0]], from = true, append(from, states[from[0]].next...)
			}
		}
		return seen
	}
	assert.Len(t, reachable(stateStarting, stateAdopting), len(states)+1)
	for current, entry := range states {
		assert.True(t, reachable(current)[stateGone], current)
		for _, next := range entry.next {
			assert.False(t, entry.closed && next != stateGone && !states[next].closed, "calls are refused for good, but %s leads to %s", current, next)
		}
	}
}

func TestASandboxRunsUntilItIsStopped(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawn()
		r.advance(time.Hour)
		r.requireAnswer(r.stat(), http.StatusOK, "")
		r.requireNoReport()

		r.stop(control.StopOrder{Reason: api.ReasonRequested})
		assert.Equal(r, api.ReasonRequested, reported(r, control.ObservedEnd).Reason)
		r.requireAnswer(r.stat(), http.StatusConflict, "has ended")
		r.assertNothingIsLeft()
	})
}

func TestAFailedStartLeavesNothing(t *testing.T) {
	for _, method := range []string{"Create", "Bind"} {
		onRig(t, func(r *rig) {
			r.driver.intercept(method, failAlways)
			send(r, control.StartCommand, startOrder(asJob))
			end := reported(r, control.ObservedEnd)
			assert.Equal(r, api.ReasonStartFailed, end.Reason)
			assert.ErrorContains(r, end.Error, errInjected.Error())
			r.assertNothingIsLeft()
		})
	}
}

func TestAStartWhoseRulesAreRefusedFetchesNothing(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawn()
		r.snapshot(control.Capture{Snapshot: "parent"})
		require.Nil(r, reported(r, control.ObservedSnapshot).Error)

		child := newSandbox(r.node, startOrder(func(order *control.StartOrder) {
			order.ID, order.Provision.Snapshot, order.Policy.Own = "child", "parent", []string{"not a rule"}
		}), api.Cause{})
		starting := newStarter(child)
		require.ErrorContains(r, starting.fetchFiles(r.ctx), "not a rule")
		assert.Empty(r, starting.workspace.Trees)
	})
}

func TestAStopBreaksOffAStartThatIsStuck(t *testing.T) {
	onRig(t, func(r *rig) {
		r.driver.intercept("Bind", hang)
		send(r, control.StartCommand, startOrder())
		waiting := r.stat()
		r.advance(time.Minute)
		r.requireNoReport()

		r.stop(control.StopOrder{Reason: api.ReasonStartTimeout})
		assert.Equal(r, api.ReasonStartTimeout, reported(r, control.ObservedEnd).Reason)
		r.requireAnswer(waiting, http.StatusConflict, "is stopping")
		r.assertNothingIsLeft()
	})
}

func TestAStartThatComesTwiceRunsTheJobOnce(t *testing.T) {
	onRig(t, func(r *rig) {
		guest := r.spawn(asJob)
		send(r, control.StartCommand, startOrder(asJob))
		r.stop(control.StopOrder{})
		reported(r, control.ObservedEnd)
		send(r, control.StartCommand, startOrder(asJob))

		r.requireNoReport()
		assert.Equal(r, 1, guest.started)
		assert.NotContains(r, r.driver.takeCalls(), "Create")
	})
}

func TestALaterGenerationStartsWhenTheEarlierIsGone(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawn()
		send(r, control.StartCommand, startOrder(func(order *control.StartOrder) { order.Generation = 2 }))

		assert.Equal(r, 1, reported(r, control.ObservedEnd).Generation)
		assert.Equal(r, 2, reported(r, control.ObservedStart).Generation)
		assert.Equal(r, []string{"Destroy", "Create", "Bind"}, r.driver.takeCalls())
	})
}

func TestAStopForASandboxThatIsNotHereIsAnswered(t *testing.T) {
	onRig(t, func(r *rig) {
		r.stop(control.StopOrder{Reason: api.ReasonRequested})
		assert.Equal(r, control.EndReport{Ref: first, Reason: api.ReasonRequested}, reported(r, control.ObservedEnd))
	})
}

func TestASecondStopCutsTheGraceShort(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawn(asJob).edit(func(g *fakeGuest) { g.ignoresTerm = true })
		r.stop(control.StopOrder{Grace: api.Duration(10 * time.Minute)})
		r.advance(time.Minute)
		r.requireNoReport()
		r.requireAnswer(r.stat(), http.StatusConflict, "is stopping")

		r.stop(control.StopOrder{})
		assert.Equal(r, 143, reported(r, control.ObservedEnd).Result.ExitCode)
	})
}

func TestAPausedSandboxIsThawedToBeStopped(t *testing.T) {
	onRig(t, func(r *rig) {
		guest := r.spawn(asJob)
		settled := r.call(http.MethodGet, "/held?paused=true", "")
		require.Empty(r, settled)
		r.pause(true)
		r.requireAnswer(settled, http.StatusNoContent, "")
		assert.True(r, guest.isFrozen())
		r.requireAnswer(r.exec("late"), http.StatusConflict, "is paused")

		r.stop(control.StopOrder{})
		assert.Equal(r, 143, reported(r, control.ObservedEnd).Result.ExitCode)
		assert.Equal(r, []string{"Pause", "Resume", "Destroy"}, r.driver.takeCalls())
	})
}

func TestABrokenConnectionIsDialledAgain(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawn().edit((*fakeGuest).hangUp)
		r.requireNoReport()
		r.requireAnswer(r.stat(), http.StatusOK, "")
	})
}

func TestALostGuestIsReportedWithItsCause(t *testing.T) {
	for want, lose := range map[api.Reason]func(*fakeGuest){
		api.ReasonLost:        (*fakeGuest).die,
		api.ReasonOutOfMemory: func(g *fakeGuest) { g.hits[api.ReasonOutOfMemory]++; g.die() },
		api.ReasonGuestHung:   func(g *fakeGuest) { g.silent = true },
	} {
		onRig(t, func(r *rig) {
			r.spawn().edit(lose)
			r.advance((1+pingMisses)*pingInterval + time.Second)
			assert.Equal(r, want, reported(r, control.ObservedExit).Reason)
			r.requireAnswer(r.stat(), http.StatusConflict, "is stopping")

			r.stop(control.StopOrder{Reason: api.ReasonRequested})
			assert.Equal(r, want, reported(r, control.ObservedEnd).Reason)
			r.assertNothingIsLeft()
		})
	}
}

func TestAnIdleSandboxIsReportedAndACallTakesThatBack(t *testing.T) {
	onRig(t, func(r *rig) {
		guest := r.spawn(func(order *control.StartOrder) { order.Request.IdleTimeout = api.Duration(time.Minute) })
		r.requireAnswer(r.exec("build"), http.StatusCreated, "")
		r.advance(time.Hour)
		guest.exit("build", 0)
		r.advance(time.Minute - time.Second)
		r.requireNoReport()

		r.advance(time.Second)
		assert.True(r, reported(r, control.ObservedIdle).Idle)
		r.requireAnswer(r.stat(), http.StatusOK, "")
		assert.False(r, reported(r, control.ObservedIdle).Idle)
	})
}

func TestAGuestCannotChooseWhyItsSandboxEnded(t *testing.T) {
	for _, claimed := range []api.Reason{"", api.ReasonLost, api.ReasonSaveFailed, api.ReasonNoBudget, "anything"} {
		assert.Equal(t, api.ReasonFinished, endReason(api.Exit{Reason: claimed}), claimed)
	}
	assert.Equal(t, api.ReasonTimeout, endReason(api.Exit{Reason: api.ReasonTimeout}))
}

func TestANodeRefusesADriverThatDeclaresWhatItLacks(t *testing.T) {
	onlyTheBasics := struct{ driver.Driver }{newFakeDriver("")}
	err := Run(t.Context(), func(context.Context, driver.Settings) (driver.Driver, error) { return onlyTheBasics, nil }, Config{Dir: t.TempDir()})
	assert.EqualError(t, err, "the fake driver declares Capabilities.Snapshots but does not implement driver.Snapshotter")
}

func TestAShutdownDoesNotSpareASandboxThatIsBeingDiscarded(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawn()
		r.driver.intercept("Folders", hang)
		r.snapshot(control.Capture{Snapshot: "slow"})
		r.stop(control.StopOrder{Discard: true})
		require.Len(r, r.driver.names(), 1)

		r.shutDown()
		assert.Empty(r, r.driver.names())
	})
}
