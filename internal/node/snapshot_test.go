package node

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
)

func TestSnapshotsAreTakenInOrderAndOnceEach(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawn()
		proceed := make(chan struct{})
		r.driver.intercept("Folders", func(context.Context) error { <-proceed; return nil })
		for _, id := range []string{"one", "two", "one"} {
			r.snapshot(control.Capture{Snapshot: id})
		}
		r.stop(control.StopOrder{})
		r.snapshot(control.Capture{Snapshot: "late"})
		r.requireNoReport()

		close(proceed)
		assert.Equal(r, "one", reported(r, control.ObservedSnapshot).Snapshot)
		assert.Equal(r, "two", reported(r, control.ObservedSnapshot).Snapshot)
		reported(r, control.ObservedEnd)
		assert.Equal(r, []string{"Folders", "Pause", "Resume", "Folders", "Pause", "Resume", "Destroy"}, r.driver.takeCalls())
	})
}

func TestAForkGoesOnFromItsParentsMemory(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawn()
		r.snapshot(control.Capture{Snapshot: "parent", Memory: true})
		require.Equal(r, api.Holding(true), reported(r, control.ObservedSnapshot).Holds)
		r.driver.takeCalls()

		send(r, control.StartCommand, startOrder(func(order *control.StartOrder) {
			order.ID, order.Request.From, order.Provision.Snapshot = "child", "parent", "parent"
		}))
		assert.Equal(r, "child", reported(r, control.ObservedStart).ID)
		assert.Equal(r, []string{"CreateFromMemory", "Resume"}, r.driver.takeCalls())
	}, withMemory)
}

func TestOnlyASnapshotThatNobodyAskedForFallsBackToFiles(t *testing.T) {
	onRig(t, func(r *rig) {
		guest := r.spawn()
		r.driver.intercept("SaveMemory", failAlways)
		r.snapshot(control.Capture{Snapshot: "asked", Memory: true})
		assert.ErrorContains(r, reported(r, control.ObservedSnapshot).Error, errInjected.Error())
		assert.False(r, guest.isFrozen())

		r.snapshot(control.Capture{Snapshot: "checkpoint", Memory: true, OrFiles: true})
		report := reported(r, control.ObservedSnapshot)
		assert.Nil(r, report.Error)
		assert.Equal(r, api.Holding(false), report.Holds)
	}, withMemory)
}
