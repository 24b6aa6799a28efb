package node

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
)

// meteredDisk is a disk under half its floor, with a guard that looks when the test says so.
type meteredDisk struct {
	*fakeDriver
	rig   *rig
	guard *diskGuard
	level float64
	taken sync.Map
}

func (r *rig) meterDisk() *meteredDisk {
	d := &meteredDisk{fakeDriver: r.driver, rig: r, level: 0.45}
	r.node.backend.driver = d
	d.guard = newDiskGuard(r.node)
	return d
}

func (d *meteredDisk) BytesWritten(string) int64 { return 0 }

func (d *meteredDisk) DiskUse(name string) (bytes, inodes int64, err error) {
	taken, _ := d.taken.LoadOrStore(name, int64(0))
	return taken.(int64), 0, nil
}

// write takes some room, as that instance or as "" for another program.
func (d *meteredDisk) write(instance string) {
	const floors = 0.02
	taken, _, _ := d.DiskUse(instance)
	d.taken.Store(instance, taken+int64(floors*float64(testFloor)))
	d.level -= floors
	d.guard.round(d.rig.ctx, spaceAt(d.level))
	d.rig.advance(time.Second)
}

func TestAStartIsCalledOffOnlyForWhatItWrites(t *testing.T) {
	onRig(t, func(r *rig) {
		disk := r.meterDisk()
		r.driver.intercept("Bind", hang)
		send(r, control.StartCommand, startOrder())
		for range 5 {
			disk.write("")
		}
		r.requireNoReport()
		require.Zero(r, r.node.storage.floor.stopsOf(teamName))

		disk.write(r.driver.names()[0])
		assert.ErrorContains(r, reported(r, control.ObservedEnd).Error, "this sandbox was filling it")
		assert.Equal(r, 1, r.node.storage.floor.stopsOf(teamName))
	})
}

func TestABackgroundWriterIsStoppedAndNotAnotherTeamsStart(t *testing.T) {
	onRig(t, func(r *rig) {
		disk := r.meterDisk()
		r.spawn(func(order *control.StartOrder) { order.ID, order.Team = "idle", "red" })
		writer := r.driver.names()[0]
		r.driver.intercept("Bind", hang)
		send(r, control.StartCommand, startOrder())
		for tries := 0; r.node.storage.floor.stopsOf("red") == 0; tries++ {
			require.Less(r, tries, 10)
			disk.write(writer)
		}
		r.requireNoReport()
		assert.Zero(r, r.node.storage.floor.stopsOf(teamName))
	})
}

func TestOnlySandboxesThatGrowAreKilled(t *testing.T) {
	onRig(t, func(r *rig) {
		disk := r.meterDisk()
		r.spawn()
		writer := r.driver.names()[0]
		r.exec("flood")
		quiet := r.spawn(asJob, func(order *control.StartOrder) { order.ID = "quiet" })
		for tries := 0; r.node.storage.floor.stopsOf(teamName) <= maxStops; tries++ {
			require.Less(r, tries, 20)
			disk.write(writer)
		}
		hasExited := func(process api.Process) bool { return process.Exit != nil }
		assert.False(r, slices.ContainsFunc(view(quiet, (*fakeGuest).list), hasExited))
		assert.True(r, slices.ContainsFunc(view(r.driver.guest(writer), (*fakeGuest).list), hasExited))
		assert.False(r, view(r.driver.guest(writer), func(g *fakeGuest) bool { return g.alive }), "it wrote on")
	})
}

func TestWhoFilledTheDiskIsFoundThoughItsLevelStaysTheSame(t *testing.T) {
	onRig(t, func(r *rig) {
		disk, floor := r.meterDisk(), r.node.storage.floor
		r.spawn(asJob)
		disk.guard.check(r.ctx, spaceAt(0))
		require.Empty(r, floor.largest(floor.disks[0], spaceAt(0)))

		disk.taken.Store(r.driver.names()[0], int64(3*testFloor))
		r.advance(2 * time.Second)
		disk.guard.check(r.ctx, spaceAt(0))
		assert.Equal(r, teamName, floor.largest(floor.disks[0], spaceAt(0)))
	})
}
