package node

import (
	"context"
	"errors"
	"os"
	"path/filepath"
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

// spawnWithFiles starts a sandbox whose snapshot has something in it.
func (r *rig) spawnWithFiles() *fakeGuest {
	guest := r.spawn()
	guest.edit(withWork)
	dir := filepath.Join(r.driver.dir, r.driver.names()[0])
	require.NoError(r, errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, "file"), []byte("work"), 0o600)))
	return guest
}

var withCapture = control.StopOrder{Capture: &control.Capture{Snapshot: "last"}, Early: true}

func TestTheEndIsReportedOnceTheFilesAreSaved(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawnWithFiles()
		r.stop(withCapture)

		saved := reported(r, control.ObservedEnd)
		assert.Equal(r, 1, saved.Snapshot.Files)
		assert.Equal(r, &api.Work{Changed: true, Pending: true}, saved.Work)
		derived := reported(r, control.ObservedEnd)
		assert.Equal(r, fakeCommit, derived.Work.Commit)
		assert.Zero(r, derived.Work.KeptUntil)
		r.assertNothingIsLeft()
	})
}

func TestGitCanFailWithoutLoss(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawnWithFiles().edit(func(g *fakeGuest) { g.gitFault = "fatal: bad config" })
		r.driver.intercept("Create", failAlways)
		r.stop(control.StopOrder{Capture: withCapture.Capture})

		end := reported(r, control.ObservedEnd)
		assert.Nil(r, end.Error)
		assert.Nil(r, end.Snapshot.Error)
		assert.NotEmpty(r, end.Work.Error)
		assert.Zero(r, end.Work.KeptUntil)
		r.assertNothingIsLeft()
	})
}

func TestAShutdownLetsGitFinishWhatIsQuick(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawnWithFiles().edit(func(g *fakeGuest) { g.gitFault = "fatal: out of memory" })
		r.driver.intercept("Revive", func(context.Context) error {
			time.Sleep(lingerTimeout / 2)
			return errors.New("it is beyond repair")
		})
		r.stop(withCapture)
		require.True(r, reported(r, control.ObservedEnd).Work.Pending)
		r.shutDown()
		assert.Equal(r, fakeCommit, reported(r, control.ObservedEnd).Work.Commit)
		r.boot()
		r.assertNothingIsLeft()
	})
}

func TestAShutdownEndsTheGuestOfGitAndTheNextRunGoesOnFromTheSnapshot(t *testing.T) {
	onRig(t, func(r *rig) {
		guest := r.spawnWithFiles()
		guest.edit(func(g *fakeGuest) { g.gitFault = "fatal: out of memory" })
		r.driver.intercept("Revive", hang)
		r.stop(withCapture)
		require.True(r, reported(r, control.ObservedEnd).Work.Pending)
		guest.edit(func(g *fakeGuest) { g.alive = true })
		r.shutDown()
		assert.False(r, view(guest, func(g *fakeGuest) bool { return g.alive }))

		r.driver.takeCalls()
		r.boot()
		assert.Equal(r, fakeCommit, reported(r, control.ObservedEnd).Work.Commit)
		assert.Equal(r, []string{"Create", "Bind", "Destroy", "Destroy"}, r.driver.takeCalls())
		r.assertNothingIsLeft()
	})
}

func TestFilesAreKeptIfTheirSnapshotFails(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawnWithFiles()
		r.driver.intercept("Folders", failTimes(1))
		r.stop(withCapture)
		failed := reported(r, control.ObservedEnd)
		assert.Equal(r, api.ReasonSaveFailed, failed.Reason)
		assert.NotNil(r, failed.Snapshot.Error)

		r.stop(withCapture)
		r.requireNoReport()
		r.stop(control.StopOrder{Capture: &control.Capture{Snapshot: "again"}})
		assert.Equal(r, "again", reported(r, control.ObservedEnd).Snapshot.Snapshot)
		r.assertNothingIsLeft()
	})
}

func TestAStopThatCrossedTheStartWaitsForOneWithASnapshot(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawnWithFiles()
		r.stop(control.StopOrder{Unconfirmed: true})
		assert.True(r, reported(r, control.ObservedExit).Unconfirmed)
		r.requireNoReport()

		r.stop(control.StopOrder{Capture: withCapture.Capture})
		assert.Equal(r, 1, reported(r, control.ObservedEnd).Snapshot.Files)
	})
}

func TestAStopThatARestartBreaksOffIsNoLoss(t *testing.T) {
	for _, guestDies := range []bool{false, true} {
		onRig(t, func(r *rig) {
			guest, order := r.spawnWithFiles(), control.StopOrder{Reason: api.ReasonRequested, Capture: withCapture.Capture}
			r.driver.intercept("Folders", hang)
			r.stop(order)
			r.shutDown()
			assert.True(r, view(guest, func(g *fakeGuest) bool { return g.alive }), "a shutdown leaves the guest to the next run")
			if guestDies {
				guest.edit((*fakeGuest).die)
			}
			r.driver.intercept("Folders", failTimes(0))
			r.boot()
			reported(r, control.ObservedStart)
			r.stop(order)

			end := reported(r, control.ObservedEnd)
			assert.Equal(r, api.ReasonRequested, end.Reason)
			assert.Nil(r, end.Error)
			assert.Equal(r, 1, end.Snapshot.Files)
			assert.Equal(r, "commits", r.stored(blob.Bundle))
			r.assertNothingIsLeft()
		})
	}
}
