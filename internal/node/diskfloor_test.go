package node

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/store/blob"
	"godel.dev/godel/pkg/api"
)

func TestWhichTeamIsStoppedAtTheFloor(t *testing.T) {
	const floor = int64(100 * api.MiB)
	type byTeam = map[string]float64
	for name, test := range map[string]struct {
		level        float64
		held, growth byTeam
		stoppedOnce  string
		wanted       []string
	}{
		"nobody above it":                     {1.1, byTeam{"red": 2}, byTeam{"red": 0.5}, "", nil},
		"the largest":                         {0.9, byTeam{"red": 2, "blue": 1}, byTeam{"red": 0.1, "blue": 0.1}, "", []string{"red"}},
		"not another that writes meanwhile":   {0.6, byTeam{"red": 2, "blue": 1}, byTeam{"blue": 0.1}, "", nil},
		"not the largest for another's flood": {0.9, byTeam{"red": 1, "blue": 2}, byTeam{"red": 0.3, "blue": 0.02}, "", nil},
		"that other at half the floor":        {0.4, byTeam{"red": 1, "blue": 2}, byTeam{"red": 0.3, "blue": 0.02}, "", []string{"red"}},
		"at once if it goes on":               {0.9, byTeam{"red": 1, "blue": 2}, byTeam{"red": 0.3}, "red", []string{"red"}},
		"nobody for a small write":            {0.1, byTeam{"red": 2}, byTeam{"red": 0.001}, "", nil},
		"nobody who takes little":             {0.9, byTeam{"red": 0.2}, byTeam{"red": 0.1}, "", nil},
	} {
		f, held := newDiskFloor(t.TempDir(), "", ""), map[string]diskspace.Amount{}
		for team, floors := range test.held {
			held[team] = diskspace.Amount{Bytes: int64(floors * float64(floor))}
		}
		f.countStop(test.stoppedOnce)
		space := diskspace.Space{Free: diskspace.Amount{Bytes: int64(test.level * float64(floor))}, Total: diskspace.Amount{Bytes: 3 * floor}}
		assert.Equal(t, test.wanted, f.choose(space, held, test.growth), name)
	}
}

func TestATaskThatIsCalledOffSaysWhy(t *testing.T) {
	f, own := newDiskFloor(t.TempDir(), "", ""), &spec{}
	err := f.runTask(t.Context(), own, func(ctx context.Context) error {
		f.runningTasks()[0].cancel(diskFull(own, "so on"))
		return ctx.Err()
	})
	assert.ErrorContains(t, err, "nearly full")
	assert.Empty(t, f.runningTasks())
}

func TestABundleThatDoesNotFitTheQuotaIsLeftToThePull(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawnWithFiles()
		order := r.node.sandboxes.find(first.ID).spec
		order.Stored, order.MaxStorage = 98, 100
		r.stop(control.StopOrder{Capture: &control.Capture{Snapshot: "last"}})

		end := reported(r, control.ObservedEnd)
		assert.Equal(r, &api.Work{Changed: true, Commit: fakeCommit}, end.Work)
		assert.Nil(r, end.Snapshot.Error)
		assert.NoFileExists(r, r.node.storage.blobs.Path(first.ID, blob.Bundle))
	})
}

func TestATeamsPartOfADiskIsWhatItHasOnThatDisk(t *testing.T) {
	// /dev is a file system of its own on every host, and nothing is written to it.
	nodeDir, elsewhere := t.TempDir(), "/dev"
	for name, test := range map[string]struct{ store, full, wanted string }{
		"one disk":            {t.TempDir(), nodeDir, "stores"},
		"the node's, of two":  {elsewhere, nodeDir, "runs"},
		"the store's, of two": {elsewhere, elsewhere, "stores"},
		"beside a bucket":     {"", nodeDir, "runs"},
	} {
		f := newDiskFloor(nodeDir, nodeDir, test.store)
		f.look = func(dir string) (diskspace.Space, error) {
			if dir == test.full {
				return spaceAt(0.9), nil
			}
			return spaceAt(2), nil
		}
		f.held = map[string]diskspace.Amount{"runs": {Bytes: int64(2 * testFloor)}}
		f.countStored("stores", 3*testFloor)
		if test.full == elsewhere {
			f.held["runs"] = diskspace.Amount{Bytes: int64(4 * testFloor)}
		}
		for _, team := range []string{"runs", "stores"} {
			assert.Equal(t, team == test.wanted, f.checkStore(&spec{StartOrder: control.StartOrder{Team: team}}) != nil, "%s: %s", name, team)
		}
	}
}
