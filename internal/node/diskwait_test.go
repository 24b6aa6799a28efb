package node

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/store/blob"
	"godel.dev/godel/pkg/api"
)

const testFloor = 100 * api.MiB

func spaceAt(level float64) diskspace.Space {
	return diskspace.Space{Free: diskspace.Amount{Bytes: int64(level * float64(testFloor))}, Total: diskspace.Amount{Bytes: 3 * int64(testFloor)}}
}

// fillDisk leaves no room, so that the driver's methods fail with fault, until free is called.
func (r *rig) fillDisk(fault error, methods ...string) (free func()) {
	var level atomic.Int64
	r.node.storage.floor.look = func(string) (diskspace.Space, error) { return spaceAt(float64(level.Load())), nil }
	for _, method := range methods {
		r.driver.intercept(method, func(context.Context) error {
			if level.Load() == 0 {
				return fault
			}
			return nil
		})
	}
	return func() {
		level.Store(2)
		r.advance(roomInterval)
	}
}

func TestAStartOnAFullDiskWaitsForRoomAndIsRetryable(t *testing.T) {
	for _, fault := range []error{
		fmt.Errorf("mkdir: %w", syscall.ENOSPC),
		api.FieldErrorf(api.CodeRepository, "repo", "fatal: write error: No space left on device"),
		errors.New("the guest has exited"),
	} {
		onRig(t, func(r *rig) {
			free := r.fillDisk(fault, "Create")
			send(r, control.StartCommand, startOrder())
			r.advance(startPatience / 2)
			r.requireNoReport()
			free()

			end := reported(r, control.ObservedEnd)
			assert.ErrorContains(r, end.Error, fault.Error())
			assert.True(r, end.Error.Retryable, fault)
			r.assertNothingIsLeft()
		})
	}
}

func TestAStartDoesNotWaitForRoomForEver(t *testing.T) {
	onRig(t, func(r *rig) {
		r.driver.intercept("Create", func(context.Context) error { return syscall.EDQUOT })
		send(r, control.StartCommand, startOrder())
		r.advance(startPatience)
		assert.Equal(r, api.CodeExhausted, reported(r, control.ObservedEnd).Error.Code)
	})
	onRig(t, func(r *rig) {
		r.fillDisk(syscall.ENOSPC, "Create")
		send(r, control.StartCommand, startOrder())
		r.stop(control.StopOrder{Reason: api.ReasonRequested})
		assert.Equal(r, api.ReasonRequested, reported(r, control.ObservedEnd).Reason)
	})
}

func TestASaveWaitsForRoom(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawnWithFiles()
		free := r.fillDisk(syscall.ENOSPC, "Folders")
		r.stop(control.StopOrder{Capture: withCapture.Capture})
		r.advance(savePatience - time.Second)
		r.requireNoReport()
		free()

		end := reported(r, control.ObservedEnd)
		require.Nil(r, end.Error)
		assert.Equal(r, 1, end.Snapshot.Files)
		assert.Equal(r, "commits", r.stored(blob.Bundle))
		r.assertNothingIsLeft()
	})
}

func TestOutputIsStoredOnceThereIsRoom(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawn(asJob).print("result")
		free, inTheWay := r.fillDisk(nil), r.node.storage.blobs.Path(first.ID, blob.Output)
		require.NoError(r, os.MkdirAll(filepath.Join(inTheWay, "folder"), 0o700))
		r.stop(control.StopOrder{})
		r.advance(time.Minute)
		r.requireNoReport()
		require.NoError(r, os.RemoveAll(inTheWay))
		free()

		assert.Nil(r, reported(r, control.ObservedEnd).Error)
		assert.Contains(r, r.stored(blob.Output), "result")
	})
}

func TestGitReadsTheWorkOnceThereIsRoom(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawnWithFiles().edit(func(g *fakeGuest) { g.gitFault = "fatal: No space left on device" })
		free := r.fillDisk(syscall.ENOSPC, "Create")
		r.stop(withCapture)
		require.True(r, reported(r, control.ObservedEnd).Work.Pending)
		r.advance(time.Minute)
		r.requireNoReport()
		free()

		work := reported(r, control.ObservedEnd).Work
		assert.Empty(r, work.Error)
		assert.Equal(r, fakeCommit, work.Commit)
		r.assertNothingIsLeft()
	})
}

func TestAFileThatGitHadNoRoomForIsNotLeftOut(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawnWithFiles().edit(func(g *fakeGuest) {
			g.omissions.LeftOut = []api.LeftOut{{Path: "result", Why: "fatal: sha1 file 'index.lock' write error. Out of diskspace"}}
		})
		r.stop(withCapture)
		require.True(r, reported(r, control.ObservedEnd).Work.Pending)
		work := reported(r, control.ObservedEnd).Work
		assert.Empty(r, work.LeftOut)
		assert.Empty(r, work.Error)
	})
}

func TestASaveDoesNotWaitForRoomForEver(t *testing.T) {
	for name, test := range map[string]struct {
		reason            api.Reason
		before, meanwhile func(*rig)
		wait              time.Duration
	}{
		"left alone":              {wait: savePatience},
		"for rm":                  {reason: api.ReasonRequested, wait: stopPatience},
		"rm meanwhile":            {meanwhile: func(r *rig) { r.stop(withCapture) }, wait: stopPatience},
		"the team that gives way": {before: func(r *rig) { r.node.storage.floor.countStored(teamName, testFloor) }},
		"the sandbox's own limit": {wait: time.Second, before: func(r *rig) {
			r.node.storage.floor.look = func(string) (diskspace.Space, error) { return spaceAt(2), nil }
		}},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *rig) {
				r.spawnWithFiles()
				if r.fillDisk(syscall.ENOSPC, "Folders"); test.before != nil {
					test.before(r)
				}
				if r.stop(control.StopOrder{Reason: test.reason, Capture: withCapture.Capture}); test.meanwhile != nil {
					test.meanwhile(r)
				}
				r.advance(test.wait)
				assert.Equal(r, api.ReasonSaveFailed, reported(r, control.ObservedEnd).Reason)
				assert.Len(r, r.driver.names(), 1, "the files are kept")
			})
		})
	}
}

func TestASaveThatWaitsForRoomCanBeDiscarded(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawnWithFiles()
		r.fillDisk(syscall.ENOSPC, "Folders")
		r.stop(withCapture)
		r.stop(control.StopOrder{Discard: true})

		assert.Nil(r, reported(r, control.ObservedEnd).Work)
		r.assertNothingIsLeft()
	})
}

func TestAPullOfALiveSandboxWaitsForRoom(t *testing.T) {
	onRig(t, func(r *rig) {
		guest := r.spawnWithFiles()
		guest.edit(func(g *fakeGuest) { g.gitFault = "fatal: No space left on device" })
		free := r.fillDisk(nil)
		answered := r.call(http.MethodGet, "/work", "")
		r.advance(time.Minute)
		require.Empty(r, answered)
		guest.edit(func(g *fakeGuest) { g.gitFault = "" })
		free()
		assert.Equal(r, "commits", (<-answered).Body.String())

		guest.edit(func(g *fakeGuest) { g.gitFault = "fatal: No space left on device" })
		assert.Contains(r, (<-r.call(http.MethodGet, "/work", "")).Body.String(), "No space left", "with room on the node it fails at once")
	})
}
