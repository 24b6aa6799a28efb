package snapstore

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"godel.dev/godel/pkg/api"
)

func (f *fixture) verify(id string) error { return f.store.Verify(f.Context(), team, id) }

// rootsLater names no roots at a collector's first call, and runs second at its second.
func rootsLater(second func() []string) func(context.Context) ([]string, error) {
	asked := false
	return func(context.Context) ([]string, error) {
		if asked {
			return second(), nil
		}
		asked = true
		return nil, nil
	}
}

func TestCollectFreesWhatNoRootNeeds(t *testing.T) {
	f := newFixture(t)
	require.Zero(t, f.collect())
	require.NoDirExists(t, filepath.Join(f.location, teamsDir, team))

	base := manyFiles(1, 40, 5000).dir(t)
	kept := f.capture("kept", Folder{Path: workspace, Dir: manyFiles(2, 40, 100).dir(t), Lower: []string{base}})
	f.capture("dropped", Folder{Path: workspace, Dir: manyFiles(3, 40, 5000).dir(t), Lower: []string{base}})
	objects := files{partialPrefix + "old": "crashed", partialPrefix + "new": "in flight"}.in(t, filepath.Join(f.location, teamsDir, team, objectsDir))
	require.NoError(t, os.Chtimes(filepath.Join(objects, partialPrefix+"old"), time.Time{}, time.Now().Add(-2*partialLife)))

	require.EqualValues(t, kept.Added, f.collect("kept", "never-finished"))
	require.NoError(t, f.verify("kept"))
	require.True(t, api.HasCode(f.verify("dropped"), api.CodeNotFound))
	require.Empty(t, f.stored(fossilsDir))
	require.NoError(t, os.Remove(filepath.Join(objects, partialPrefix+"new")))

	require.Zero(t, f.collect())
	require.Empty(t, f.stored(objectsDir))
}

func TestCollectSparesACaptureInFlight(t *testing.T) {
	f := newFixture(t)
	folder := Folder{Path: workspace, Dir: manyFiles(1, 40, 5000).dir(t), Lower: []string{manyFiles(2, 40, 5000).dir(t)}}
	settle(t)
	f.capture("deleted", folder)

	// The capture has decided to reuse everything when all of it is condemned.
	decided, condemned := make(chan struct{}), make(chan struct{})
	c := request("new", folder)
	c.Hold = func(context.Context) (func(), error) { return func() { close(decided); <-condemned }, nil }
	var group errgroup.Group
	group.Go(func() error { _, err := f.Capture(t.Context(), c); return err })
	<-decided
	_, err := f.elsewhere().store.Collect(t.Context(), team, rootsLater(func() []string {
		close(condemned)
		require.NoError(t, group.Wait())
		require.Empty(t, f.stored(objectsDir))
		require.NoError(t, f.verify("new"), "readers fall back on fossils")
		return []string{"new"}
	}))
	require.NoError(t, err)
	require.Empty(t, f.stored(fossilsDir))
	require.NoError(t, f.verify("new"))
}

func TestACaptureThatCollectDoesNotWaitForStoresAgain(t *testing.T) {
	f := newFixture(t)
	folder := Folder{Path: workspace, Dir: manyFiles(1, 40, 5000).dir(t), Lower: []string{manyFiles(2, 40, 5000).dir(t)}}
	settle(t)
	f.capture("deleted", folder)
	_, err := f.elsewhere().store.Collect(t.Context(), team, rootsLater(func() []string {
		f.capture("new", folder)
		return nil
	}))
	require.NoError(t, err)
	require.NoError(t, f.verify("new"))
}

func TestASlowCollectorSparesLaterFossils(t *testing.T) {
	f, dir := newFixture(t), manyFiles(1, 40, 5000).dir(t)
	f.capture("deleted", plain(dir))
	_, err := f.store.Collect(t.Context(), team, rootsLater(func() []string {
		f.capture("new", plain(dir))
		// A second collector has not heard of it yet, condemns the same objects, and dies.
		second := collector{teamStore: teamStore{Store: f.store, team: team}, chunksOf: map[LayerID][]digest{}}
		_, err := second.fossilizeUnneeded(t.Context(), nil)
		require.NoError(t, err)
		return nil
	}))
	require.NoError(t, err)
	require.NoError(t, f.verify("new"))
	f.collect("new")
	require.Empty(t, f.stored(fossilsDir))
	require.NoError(t, f.verify("new"))
}

func TestCollectCanDieAtAnyStep(t *testing.T) {
	late, dropped := manyFiles(1, 40, 5000).dir(t), manyFiles(2, 40, 5000).dir(t)
	for step := int64(1); ; step++ {
		f := newFixture(t)
		needed := f.capture("late", plain(late)).Added
		f.capture("dropped", plain(dropped))
		dying := f.elsewhere()
		var calls atomic.Int64
		dying.spy.before = func(string) error {
			if calls.Add(1) >= step {
				return syscall.EIO
			}
			return nil
		}
		_, err := dying.store.Collect(t.Context(), team, rootsLater(func() []string { return []string{"late"} }))
		if calls.Load() < step {
			require.NoError(t, err)
			require.Greater(t, step, int64(10))
			return
		}
		require.Error(t, err)
		require.NoError(t, f.verify("late"))
		require.NotErrorIs(t, f.verify("dropped"), ErrDamaged, "it is whole or gone")
		require.EqualValues(t, needed, f.collect("late"))
		require.Empty(t, f.stored(fossilsDir))
	}
}

func TestCollectorsAndCapturesTogether(t *testing.T) {
	f := newFixture(t)
	var folders []Folder
	for index := range 3 {
		folders = append(folders, Folder{Path: workspace, Dir: manyFiles(index, 30, 300).dir(t), Lower: []string{manyFiles(index+10, 30, 300).dir(t)}})
	}
	var (
		inFlight sync.RWMutex
		live     sync.Map
		done     atomic.Bool
	)
	roots := func(context.Context) (ids []string, _ error) {
		inFlight.Lock()
		defer inFlight.Unlock()
		for id := range live.Range {
			ids = append(ids, id.(string))
		}
		return ids, nil
	}
	var collectors, capturers sync.WaitGroup
	for index := range 2 {
		store, node := f.elsewhere().store, f.elsewhere()
		collectors.Go(func() {
			for !done.Load() {
				_, err := store.Collect(t.Context(), team, roots)
				assert.NoError(t, err)
			}
		})
		capturers.Go(func() {
			for round := range 40 {
				id := fmt.Sprintf("%d-%d", index, round)
				inFlight.RLock()
				_, err := node.Capture(t.Context(), request(id, folders[round%len(folders)]))
				live.Store(id, true)
				inFlight.RUnlock()
				assert.NoError(t, errors.Join(err, node.verify(id)))
				if round > 0 {
					previous := fmt.Sprintf("%d-%d", index, round-1)
					assert.NoError(t, node.verify(previous))
					live.Delete(previous)
				}
			}
		})
	}
	capturers.Wait()
	done.Store(true)
	collectors.Wait()
}

func flipByte(t *testing.T, path string) {
	content := []byte(read(t, path))
	content[len(content)/2] ^= 1
	require.NoError(t, os.WriteFile(path, content, 0o600))
}

func TestDamageIsReportedAndThenHealed(t *testing.T) {
	folder := Folder{Path: workspace, Dir: manyFiles(1, 40, 2000).dir(t), Lower: []string{manyFiles(2, 50, 2000).dir(t)}}
	settle(t)
	for name, damage := range map[string]func(*testing.T, string){
		"corrupt": flipByte,
		"empty":   func(t *testing.T, path string) { require.NoError(t, os.Truncate(path, 0)) },
		"missing": func(t *testing.T, path string) { require.NoError(t, os.Remove(path)) },
	} {
		// A listing and a chunk for each layer.
		for object := range 4 {
			t.Run(fmt.Sprint(name, object), func(t *testing.T) {
				f := newFixture(t)
				f.capture("s", folder)
				expected := f.restore("s")
				require.Len(t, f.stored(objectsDir), 4)
				damage(t, f.stored(objectsDir)[object])

				reader, dir := f.elsewhere(), tempDir(t)
				err := reader.Write(t.Context(), team, f.tree("s").Layers, dir, "")
				require.ErrorIs(t, err, ErrDamaged)
				require.ErrorContains(t, err, strings.Replace(name, "empty", "corrupt", 1))
				require.Len(t, describe(t, dir, false), 1)
				_, err = reader.Layers(t.Context(), team, "", f.tree("s").Layers)
				require.ErrorIs(t, err, ErrDamaged)
				require.Len(t, describe(t, reader.path(scratchDir), false), 1)
				require.ErrorIs(t, reader.verify("s"), ErrDamaged)

				f.capture("later", folder)
				f.collect("s", "later")
				requireSame(t, expected, f.restore("later"))
				require.Empty(t, f.stored(fossilsDir))
			})
		}
	}
}

func TestCollectStopsAtAListingThatItCannotRead(t *testing.T) {
	f := newFixture(t)
	f.capture("s", plain(manyFiles(1, 40, 2000).dir(t)))
	listing, _ := f.tree("s").Layers[0].object()
	flipByte(t, filepath.Join(f.location, teamsDir, team, objectsDir, listing.String()))
	_, err := f.store.Collect(t.Context(), team, keep("s"))
	require.ErrorContains(t, err, "until snapshot s is deleted")
	require.Len(t, f.stored(objectsDir), 1)
	require.Zero(t, f.collect())
}

func TestBadManifests(t *testing.T) {
	f := newFixture(t)
	f.capture("s", plain(tempDir(t)))
	path := f.stored(manifestsDir)[0]
	good := read(t, path)
	for _, bad := range []string{"", good[:20], strings.Replace(good, "workspace", "workspade", 1)} {
		require.NoError(t, os.WriteFile(path, []byte(bad), 0o600))
		require.ErrorIs(t, f.verify("s"), ErrDamaged)
	}
	require.NoError(t, os.WriteFile(path, []byte(`{"version":2,"trees":"other"}`), 0o600))
	require.True(t, api.HasCode(f.verify("s"), api.CodeUnsupported))
}
