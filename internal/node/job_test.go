package node

import (
	"bytes"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/store/blob"
	"godel.dev/godel/internal/store/joblog"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// storedOutput is the text in the blob store.
func (r *rig) storedOutput() string {
	var text bytes.Buffer
	require.NoError(r, joblog.Scan(strings.NewReader(r.stored(blob.Output)), 0, func(_ frame.Kind, data []byte) error {
		text.Write(data)
		return nil
	}))
	return text.String()
}

// finishJob has the job exit, and stops the sandbox as the scheduler would.
func (r *rig) finishJob(guest *fakeGuest, code int) control.EndReport {
	r.Helper()
	guest.exit(api.JobProcess, code)
	require.Equal(r, code, reported(r, control.ObservedExit).ExitCode)
	r.stop(control.StopOrder{})
	return reported(r, control.ObservedEnd)
}

func TestAJobsOutputAndExitAreStored(t *testing.T) {
	onRig(t, func(r *rig) {
		guest := r.spawn(asJob)
		guest.print("hello")
		following := r.call(http.MethodGet, "/logs?follow=true", "")
		require.Empty(r, following)

		end := r.finishJob(guest, 3)
		assert.Equal(r, api.ReasonFinished, end.Reason)
		assert.Equal(r, 3, end.Result.ExitCode)
		assert.Equal(r, "hello", end.Result.Stdout)
		assert.Equal(r, "hello", r.storedOutput())
		r.requireAnswer(following, http.StatusOK, "hello")
		r.assertNothingIsLeft()
	})
}

func TestNoOutputIsLostOrRepeatedOverABreakOrARestart(t *testing.T) {
	onRig(t, func(r *rig) {
		guest := r.spawn(asJob)
		guest.print("one ")
		synctest.Wait()
		guest.edit((*fakeGuest).hangUp)
		guest.print("two ")
		r.advance(time.Second)
		r.shutDown()
		guest.print("three")
		r.boot()
		reported(r, control.ObservedStart)

		r.finishJob(guest, 0)
		assert.Equal(r, "one two three", r.storedOutput())
		assert.Equal(r, 1, guest.started)
	})
}

func TestAJobThatACrashKeptFromStartingIsStartedOnAdoption(t *testing.T) {
	onRig(t, func(r *rig) {
		guest := r.spawn(asJob)
		r.shutDown()
		guest.edit(func(g *fakeGuest) { g.started, g.processes = 0, map[string]*fakeProcess{} })
		r.boot()
		reported(r, control.ObservedStart)

		r.finishJob(guest, 0)
		assert.Equal(r, 1, guest.started)
	})
}

func TestASecretIsRedactedEvenIfABreakCutsItInTwo(t *testing.T) {
	onRig(t, func(r *rig) {
		_, err := r.node.storage.vault.Set(teamName, "KEY", []byte("open-sesame"), api.SecretBinding{})
		require.NoError(r, err)
		guest := r.spawn(asJob, func(order *control.StartOrder) { order.Request.Secret = []string{"KEY:env"} })
		guest.print("say open-se")
		synctest.Wait()
		guest.edit((*fakeGuest).hangUp)
		r.advance(time.Second)
		guest.print("same, not open-s")

		r.finishJob(guest, 0)
		assert.Equal(r, "say ***********, not open-s", r.storedOutput())
	})
}

func TestAJobThatPrintsMoreThanItsDiskIsEnded(t *testing.T) {
	onRig(t, func(r *rig) {
		guest := r.spawn(asJob, func(order *control.StartOrder) { order.Request.Disk = 8 })
		guest.print("fits")
		synctest.Wait()
		guest.print("does not fit")

		assert.Equal(r, api.ReasonDiskLimit, reported(r, control.ObservedExit).Reason)
		r.stop(control.StopOrder{})
		assert.Equal(r, "fits", r.storedOutput())
	})
}

func TestAFailedJobGetsTheLimitThatItRanInto(t *testing.T) {
	onRig(t, func(r *rig) {
		guest := r.spawn(asJob)
		guest.edit(func(g *fakeGuest) { g.hits[api.ReasonProcessLimit]++ })
		assert.Equal(r, api.ReasonProcessLimit, r.finishJob(guest, 1).Reason)
	})
}

func TestACommandIsLoggedOnceEvenIfItEndsAfterARestart(t *testing.T) {
	onRig(t, func(r *rig) {
		guest := r.spawn()
		r.requireAnswer(r.exec("build"), http.StatusCreated, "")
		r.restart()
		guest.exit("build", 0)
		synctest.Wait()
		r.stop(control.StopOrder{})

		require.Len(r, r.facts, 2)
		assert.Equal(r, []string{events.ExecStarted.Name, events.ExecFinished.Name}, []string{r.facts[0].Type, r.facts[1].Type})
	})
}

func TestAJobThatHasExitedIsNotLostWithItsGuest(t *testing.T) {
	onRig(t, func(r *rig) {
		guest := r.spawn(asJob)
		guest.print("done")
		guest.exit(api.JobProcess, 3)
		reported(r, control.ObservedExit)
		r.shutDown()
		guest.edit((*fakeGuest).die)
		r.boot()
		reported(r, control.ObservedStart)
		reported(r, control.ObservedExit)
		r.stop(control.StopOrder{})

		end := reported(r, control.ObservedEnd)
		assert.Equal(r, api.ReasonFinished, end.Reason)
		assert.Nil(r, end.Error)
		assert.Equal(r, 3, end.Result.ExitCode)
		assert.Equal(r, "done", r.storedOutput())
	})
}
