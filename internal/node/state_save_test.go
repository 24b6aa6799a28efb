package node

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/store/blob"
	"godel.dev/godel/pkg/api"
)

func withWork(g *fakeGuest) { g.work = "commits" }

func TestWorkIsStoredBeforeTheInstanceIsDestroyed(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawn().edit(withWork)
		r.driver.intercept("Destroy", func(context.Context) error {
			assert.FileExists(r, r.node.storage.blobs.Path(first.ID, blob.Bundle))
			return nil
		})
		r.stop(control.StopOrder{})

		assert.Equal(r, fakeCommit, reported(r, control.ObservedEnd).Work.Commit)
		assert.Equal(r, "commits", r.stored(blob.Bundle))
		assert.Equal(r, []string{"Destroy"}, r.driver.takeCalls(), "the sandbox's own guest did the saving")
	})
}

func TestAnUntouchedWorkspaceNeedsNoGit(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawn().edit(func(g *fakeGuest) { g.gitFault = "git must not run" })
		r.stop(control.StopOrder{})

		end := reported(r, control.ObservedEnd)
		assert.Nil(r, end.Error)
		assert.False(r, end.Work.Changed)
	})
}

func TestTheWorkOfALostGuestIsSavedByANewOne(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawn().edit(func(g *fakeGuest) { withWork(g); g.die() })
		reported(r, control.ObservedExit)
		r.stop(control.StopOrder{})

		assert.Equal(r, api.ReasonLost, reported(r, control.ObservedEnd).Reason)
		assert.Contains(r, r.driver.takeCalls(), "Revive")
		assert.Equal(r, "commits", r.stored(blob.Bundle))
	})
}

func TestFilesThatWentWithTheirInstanceAreReportedLost(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawn().edit(func(g *fakeGuest) { withWork(g); g.gone = true })
		r.stop(control.StopOrder{Reason: api.ReasonRequested})

		end := reported(r, control.ObservedEnd)
		assert.Equal(r, api.ReasonLost, end.Reason)
		assert.Nil(r, end.Work)
		r.assertNothingIsLeft()
	})
}

// failToSave leaves a sandbox in stateUnsaved.
func (r *rig) failToSave() *fakeGuest {
	r.Helper()
	guest := r.spawn()
	guest.edit(func(g *fakeGuest) { withWork(g); g.gitFault = "fatal: bad config" })
	r.stop(control.StopOrder{Reason: api.ReasonRequested})
	end := reported(r, control.ObservedEnd)
	require.Equal(r, api.ReasonSaveFailed, end.Reason)
	require.ErrorContains(r, end.Error, "fatal: bad config")
	require.ErrorContains(r, end.Error, "kept in /fake/"+r.driver.names()[0])
	return guest
}

func TestFilesAreKeptUntilALaterStopSavesThem(t *testing.T) {
	for _, restart := range []bool{false, true} {
		onRig(t, func(r *rig) {
			guest := r.failToSave()
			if restart {
				r.restart()
			}
			r.advance(24 * time.Hour)
			r.requireNoReport()
			require.NotContains(r, r.driver.takeCalls(), "Destroy")

			guest.edit(func(g *fakeGuest) { g.gitFault = "" })
			r.stop(control.StopOrder{})
			end := reported(r, control.ObservedEnd)
			assert.Nil(r, end.Error)
			assert.NotEqual(r, api.ReasonSaveFailed, end.Reason)
			assert.Equal(r, "commits", r.stored(blob.Bundle))
			r.assertNothingIsLeft()
		})
	}
}

func TestUnsavedWorkCanBeDiscarded(t *testing.T) {
	onRig(t, func(r *rig) {
		r.failToSave()
		r.stop(control.StopOrder{Discard: true})

		assert.Nil(r, reported(r, control.ObservedEnd).Work)
		r.assertNothingIsLeft()
	})
}

func TestAFailedPushLosesNoWork(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawn(func(order *control.StartOrder) { order.Request.Push, order.Request.RepoSecret = true, "MISSING" }).edit(withWork)
		r.stop(control.StopOrder{})

		end := reported(r, control.ObservedEnd)
		assert.Nil(r, end.Error)
		assert.Contains(r, end.Work.PushError, "repo_secret")
		assert.Equal(r, "commits", r.stored(blob.Bundle))
	})
}
