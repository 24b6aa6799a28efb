package node

import (
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
)

// hibernate returns the file with the memory.
func (r *rig) hibernate() string {
	r.Helper()
	r.pause(true)
	r.advance(hibernateAfter)
	require.Equal(r, []string{"Pause", "Sleep"}, r.driver.takeCalls())
	return r.node.sandboxes.find(first.ID).hibernation.path
}

func TestAPausedSandboxHibernatesAndAResumeWakesIt(t *testing.T) {
	onRig(t, func(r *rig) {
		guest := r.spawn()
		file := r.hibernate()
		content, err := os.ReadFile(file)
		require.NoError(r, err)
		assert.NotContains(r, string(content), fakeMemory)
		r.advance(time.Hour)
		r.requireNoReport()

		r.pause(false)
		assert.Equal(r, []string{"Wake", "Resume"}, r.driver.takeCalls())
		assert.False(r, guest.isFrozen())
		assert.NoFileExists(r, file)
		r.requireAnswer(r.exec("next"), http.StatusCreated, "")
	}, withMemory)
}

func TestOnlyABackendThatSavesMemoryHibernates(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawn()
		r.pause(true)
		r.advance(time.Minute)
		assert.Equal(r, []string{"Pause"}, r.driver.takeCalls())
	})
}

func TestACallWakesASandboxWhichStaysPaused(t *testing.T) {
	onRig(t, func(r *rig) {
		guest := r.spawn()
		r.hibernate()

		r.requireAnswer(r.stat(), http.StatusOK, "")
		assert.True(r, guest.isFrozen())
		r.advance(2 * hibernateAfter)
		assert.Equal(r, []string{"Wake", "Sleep"}, r.driver.takeCalls())
	}, withMemory)
}

func TestASandboxThatIsInUseDoesNotHibernate(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawn()
		done := r.node.sandboxes.find(first.ID).hibernation.keepAwake()
		r.pause(true)
		r.advance(time.Minute)
		assert.Equal(r, []string{"Pause"}, r.driver.takeCalls())

		done()
		r.advance(2 * hibernateAfter)
		assert.Equal(r, []string{"Sleep"}, r.driver.takeCalls())
	}, withMemory)
}

func TestASandboxThatCannotHibernateKeepsItsMemoryAndTriesAgain(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawn()
		r.driver.intercept("Sleep", failTimes(1))
		file := r.hibernate()
		r.advance(hibernateRetry)
		assert.Empty(r, r.driver.takeCalls())
		r.requireNoReport()

		r.advance(hibernateAfter)
		assert.FileExists(r, file)
	}, withMemory)
}

func TestWakingIsTriedAgainBeforeTheSandboxIsLost(t *testing.T) {
	for failures, lost := range map[int]bool{wakeTries - 1: false, wakeTries: true} {
		onRig(t, func(r *rig) {
			r.spawn()
			r.hibernate()
			r.driver.intercept("Wake", failTimes(failures))
			r.pause(false)
			r.advance(time.Minute)

			if lost {
				assert.ErrorContains(r, reported(r, control.ObservedExit).Error, "could not be woken: "+errInjected.Error())
			} else {
				r.requireAnswer(r.exec("next"), http.StatusCreated, "")
			}
			r.requireNoReport()
		}, withMemory)
	}
}

func TestAHibernatedSandboxOutlivesARestart(t *testing.T) {
	onRig(t, func(r *rig) {
		guest := r.spawn(asJob)
		r.hibernate()
		r.restart()
		reported(r, control.ObservedStart)
		r.requireAnswer(r.call(http.MethodGet, "/held?paused=true", ""), http.StatusNoContent, "")
		assert.NotContains(r, r.driver.takeCalls(), "Wake")

		r.pause(false)
		guest.print("awake")
		assert.Equal(r, "awake", r.finishJob(guest, 0).Result.Stdout)
	}, withMemory)
}

func TestAStopWakesASandboxOnlyToSaveIt(t *testing.T) {
	for discard, want := range map[bool][]string{false: {"Wake", "Resume", "Destroy"}, true: {"Destroy"}} {
		onRig(t, func(r *rig) {
			r.spawn()
			r.hibernate()
			r.stop(control.StopOrder{Discard: discard})

			reported(r, control.ObservedEnd)
			assert.Equal(r, want, r.driver.takeCalls())
			r.assertNothingIsLeft()
		}, withMemory)
	}
}

func TestAJobThatIsStoppedWhileHibernatedKeepsItsExitAndLastOutput(t *testing.T) {
	onRig(t, func(r *rig) {
		guest := r.spawn(asJob)
		r.hibernate()
		r.advance(time.Minute)
		guest.print("last words")
		r.stop(control.StopOrder{})
		r.advance(time.Second)

		result := reported(r, control.ObservedEnd).Result
		assert.Equal(r, 143, result.ExitCode)
		assert.Equal(r, "last words", result.Stdout)
	}, withMemory)
}
