package snapstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"godel.dev/godel/pkg/api"
)

func manyFiles(seed, count, size int) files {
	many := files{}
	for index := range count {
		many[fmt.Sprintf("dir%d/file%d", index%7, index)] = noise(seed*100_000+index, size)
	}
	return many
}

func TestEveryKindOfFileSurvives(t *testing.T) {
	f := newFixture(t)
	dir := files{"empty": "", "tiny": "x", "small": noise(1, 3000), "a/large": noise(2, 5<<20), "a/b/run": "#!/bin/sh\n", "new\nline é": "y", "zeros": string(make([]byte, 3<<20))}.dir(t)
	if runtime.GOOS == "linux" {
		files{"not\xffutf8": "z"}.in(t, dir)
	}
	require.NoError(t, errors.Join(
		os.Chmod(dir+"/a/b/run", 0o751), os.Mkdir(dir+"/void", 0o700), os.Chmod(dir+"/void", os.ModeSticky|0o777),
		os.Symlink("../tiny", dir+"/a/near"), os.Symlink(files{"secret": "not the sandbox's"}.dir(t), dir+"/outside"),
		os.Link(dir+"/small", dir+"/a/b/twin"), os.Link(dir+"/a/large", dir+"/twin"), unix.Mkfifo(dir+"/pipe", 0o640),
		unix.Setxattr(dir+"/small", "user.b", []byte("\x00\xff"), 0), unix.Setxattr(dir+"/small", "user.a", []byte("1"), 0),
		unix.Setxattr(dir+"/a", "user.folder", []byte("2"), 0), os.Chtimes(dir+"/tiny", time.Time{}, time.Unix(-5, 123)),
	))
	c := request("s", plain(dir))
	c.Notes = map[string]string{"parent": "none"}
	summary, err := f.Capture(t.Context(), c)
	require.NoError(t, err)
	require.InDelta(t, 5<<20, int(summary.Size), 10_000)
	require.InDelta(t, 5<<20, int(summary.Added), 10_000)
	require.Equal(t, len(describe(t, dir, false))-4, summary.Files)
	requireSame(t, dir, f.restore("s"))
	requireSame(t, dir, f.elsewhere().layers("s")[0])
	require.NoError(t, f.store.Verify(t.Context(), team, "s"))

	manifest, err := f.store.Manifest(t.Context(), team, "s")
	require.NoError(t, err)
	require.Equal(t, Manifest{Version, []string{"files"}, []Tree{{workspace, manifest.Trees[0].Layers, 0}}, c.Notes}, manifest)
}

func TestHolesStayHoles(t *testing.T) {
	f, dir := newFixture(t), tempDir(t)
	for name, offsets := range map[string][]int64{"several": {0, 9 << 20, 20 << 20}, "one": {9 << 20}, "none": nil} {
		file, err := os.Create(filepath.Join(dir, name))
		require.NoError(t, err)
		for _, offset := range offsets {
			_, err := file.WriteAt([]byte(noise(1, 5000)), offset)
			require.NoError(t, err)
		}
		require.NoError(t, errors.Join(file.Truncate(32<<20), file.Close()))
	}
	require.Less(t, f.capture("s", plain(dir)).Size, api.MiB)
	restored := f.restore("s")
	requireSame(t, dir, restored)
	for _, name := range []string{"several", "one", "none"} {
		var stat unix.Stat_t
		require.NoError(t, unix.Stat(filepath.Join(restored, name), &stat))
		require.Less(t, stat.Blocks*512, int64(1<<20), name)
	}
}

// nest returns the innermost of many new folders.
func nest(t *testing.T, dir, name string, depth int) *os.Root {
	root, err := os.OpenRoot(dir)
	require.NoError(t, err)
	for range depth {
		require.NoError(t, root.Mkdir(name, 0o755))
		inner, err := root.OpenRoot(name)
		require.NoError(t, errors.Join(err, root.Close()))
		root = inner
	}
	t.Cleanup(func() { root.Close() })
	return root
}

func TestDeepTrees(t *testing.T) {
	f, dir := newFixture(t), tempDir(t)
	bottom := nest(t, dir, strings.Repeat("n", 255), 100)
	require.NoError(t, errors.Join(bottom.WriteFile("file", []byte(noise(1, 3<<20)), 0o600), bottom.Link("file", "twin"), bottom.Symlink("file", "link")))
	f.capture("long", plain(dir))
	requireSame(t, dir, f.restore("long"))

	dir = tempDir(t)
	bottom = nest(t, dir, "d", maxDepth)
	f.capture("deep", plain(dir))
	require.NoError(t, f.store.Verify(t.Context(), team, "deep"))
	require.NoError(t, bottom.Mkdir("d", 0o755))
	_, err := f.Capture(t.Context(), request("deeper", plain(dir)))
	require.True(t, api.HasCode(err, api.CodeTooLarge), err)
}

func TestRootGetsNoSetIDFiles(t *testing.T) {
	f, dir := newFixture(t), files{"program": "x"}.dir(t)
	require.NoError(t, os.Chmod(dir+"/program", os.ModeSetuid|0o755))
	f.capture("s", plain(dir))
	info, err := os.Stat(f.restore("s") + "/program")
	require.NoError(t, err)
	require.Equal(t, os.Geteuid() != 0, info.Mode()&os.ModeSetuid != 0)
}

func TestOnlyChangesAreAdded(t *testing.T) {
	f := newFixture(t)
	large := noise(1, 12<<20)
	dir := files{"large": large}.in(t, manyFiles(1, 600, 20_000).dir(t))
	first := f.capture("first", plain(dir))

	// Another node has no stat cache, and goes by content alone.
	files{"large": large[:100] + "inserted" + large[100:], "dir3/file3": "changed", "dir5/added": noise(2, 9000)}.in(t, dir)
	require.Less(t, f.elsewhere().capture("second", plain(dir)).Added, first.Added/6)
	requireSame(t, dir, f.restore("second"))

	other, err := f.Capture(t.Context(), Capture{Team: "red", ID: "first", Source: "sandbox", Folders: []Folder{plain(dir)}})
	require.NoError(t, err)
	require.Greater(t, other.Added, first.Added*9/10, "teams share nothing")
	require.NoError(t, f.store.Verify(t.Context(), "red", "first"))
	teams, err := f.store.Teams(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"blue", "red"}, teams)
}

func TestUnchangedFilesKeepTheirPlace(t *testing.T) {
	f, dir := newFixture(t), manyFiles(1, 50, 2000).dir(t)
	settle(t)
	f.capture("first", plain(dir))
	// Neither the size nor the time of modification tells.
	before, err := os.Stat(dir + "/dir1/file1")
	require.NoError(t, err)
	files{"dir1/file1": noise(2, 2000)}.in(t, dir)
	require.NoError(t, os.Chtimes(dir+"/dir1/file1", time.Time{}, before.ModTime()))
	require.Less(t, int(f.capture("second", plain(dir)).Added), 5000)
	requireSame(t, dir, f.restore("second"))

	f.Forget("sandbox")
	require.Greater(t, int(f.capture("third", plain(dir)).Added), 50*2000)
}

func TestFreshStampsAreNotTrusted(t *testing.T) {
	now := time.Unix(1000, 500_000_000)
	require.False(t, stamp{changed: timestamp{1000, 495_000_000}}.settled(now))
	require.True(t, stamp{changed: timestamp{1000, 400_000_000}}.settled(now))
	require.False(t, stamp{changed: timestamp{999, 0}}.settled(now), "the file system may keep only seconds")
}

func TestLowerFoldersAreStoredOnce(t *testing.T) {
	f := newFixture(t)
	base, branch := manyFiles(1, 100, 10_000).dir(t), files{".git/HEAD": "ref: refs/heads/x\n"}.dir(t)
	folder := Folder{Path: workspace, Dir: files{"new": "abc"}.dir(t), Lower: []string{branch, base}}
	var group sync.WaitGroup
	var added atomic.Int64
	for index := range 4 {
		group.Go(func() {
			summary, err := f.Capture(t.Context(), request(fmt.Sprint("s", index), folder))
			assert.NoError(t, err)
			assert.Equal(t, Summary{Size: 3, Files: 1, Added: summary.Added}, summary)
			added.Add(int64(summary.Added))
		})
	}
	group.Wait()
	require.InDelta(t, 1_000_000, added.Load(), 20_000)
	first := f.tree("s0")
	require.Equal(t, 2, first.Base)

	f.spy.calls = nil
	f.capture("warm", folder)
	require.Equal(t, []string{"get epoch", "put snapshots/warm", "sync objects", "sync snapshots"}, f.spy.calls)

	// A lower folder never changes, so a change shows whether it is read again.
	files{"dir1/file1": "unseen"}.in(t, base)
	f = f.restarted()
	f.capture("restarted", folder)
	require.Equal(t, first, f.tree("restarted"))

	require.NoError(t, os.RemoveAll(base))
	settle(t)
	files{"other": "tree"}.in(t, base)
	f.capture("replaced", folder)
	require.Equal(t, "tree", read(t, f.restore("replaced"), "other"))

	require.NoError(t, os.RemoveAll(branch))
	require.NoError(t, f.Prune(nil, 0))
	records, err := os.ReadDir(f.path(recordsDir))
	require.NoError(t, err)
	require.Len(t, records, 1)
}

func TestTheBaseOutlastsSquashing(t *testing.T) {
	f := newFixture(t)
	lower := []string{files{"head": "1"}.dir(t), manyFiles(1, 30, 1000).dir(t)}
	f.capture("0", Folder{Path: workspace, Dir: manyFiles(2, 30, 100_000).dir(t), Lower: lower})
	first := f.tree("0")
	for round := range 12 {
		f = f.restarted()
		// Each fork gets a branch of its own on top.
		lower := append([]string{files{"branch": fmt.Sprint(round)}.dir(t)}, f.layers(fmt.Sprint(round))...)
		f.capture(fmt.Sprint(round+1), Folder{Path: workspace, Dir: files{fmt.Sprint("round", round): "x"}.dir(t), Lower: lower})
		tree := f.tree(fmt.Sprint(round + 1))
		require.Equal(t, 2, tree.Base)
		require.Equal(t, first.Layers, tree.Layers[:3], "the large layer above the base is spared too")
		require.LessOrEqual(t, len(tree.Layers), 2+maxLayers)
	}
	restored := f.restore("12")
	require.Equal(t, "11xx1", read(t, restored, "branch")+read(t, restored, "round0")+read(t, restored, "round11")+read(t, restored, "head"))
}

func TestTheHoldCoversOnlyWhatChanges(t *testing.T) {
	f := newFixture(t)
	dir, objects := tempDir(t), tempDir(t)
	c := request("s", Folder{Path: workspace, Dir: dir, Lower: []string{manyFiles(1, 10, 1000).dir(t)}}, Folder{Path: StoreMount, Dir: objects, Shared: true})
	c.Hold = func(context.Context) (func(), error) {
		require.NotEmpty(t, f.stored(objectsDir), "the base is stored already")
		files{"before": "1"}.in(t, dir)
		return func() {
			require.Empty(t, f.stored(manifestsDir))
			files{"after": "2"}.in(t, dir)
			files{"late": "3"}.in(t, objects)
		}, nil
	}
	_, err := f.Capture(t.Context(), c)
	require.NoError(t, err)
	restored := f.restore("s")
	require.FileExists(t, restored+"/before")
	require.NoFileExists(t, restored+"/after")
	manifest, err := f.store.Manifest(t.Context(), team, "s")
	require.NoError(t, err)
	dirs, err := f.Layers(t.Context(), team, "", manifest.Trees[1].Layers)
	require.NoError(t, err)
	require.FileExists(t, dirs[0]+"/late")

	released := false
	c = request("missing", plain(dir+"/missing"))
	c.Hold = func(context.Context) (func(), error) { return func() { released = true }, nil }
	_, err = f.Capture(t.Context(), c)
	require.ErrorContains(t, err, "no such file")
	require.True(t, released)

	c.Hold = func(context.Context) (func(), error) { return nil, io.ErrClosedPipe }
	_, err = f.Capture(t.Context(), c)
	require.ErrorIs(t, err, io.ErrClosedPipe)
}

func TestASharedFolderGrows(t *testing.T) {
	f := newFixture(t)
	dir := files{"objects/pack/one": noise(1, 100_000), "objects/pack/tmp_pack_x": "half"}.dir(t)
	shared := Folder{Path: StoreMount, Dir: dir, Shared: true}
	settle(t)
	require.Zero(t, f.capture("first", shared).Size)
	f.Forget("sandbox")
	f.capture("same", shared)
	require.Equal(t, f.tree("first"), f.tree("same"))

	files{"objects/pack/two": noise(2, 1000)}.in(t, dir)
	require.Less(t, int(f.capture("grown", shared).Added), 3000)
	made := f.layers("grown")
	require.Len(t, made, 1)
	require.FileExists(t, made[0]+"/objects/pack/two")
	require.NoFileExists(t, made[0]+"/objects/pack/tmp_pack_x")

	f.capture("fork", Folder{Path: StoreMount, Dir: made[0], Shared: true})
	require.Equal(t, f.tree("grown"), f.tree("fork"))

	settle(t)
	f.capture("settled", shared)
	f.collect()
	f.capture("again", shared)
	require.NoError(t, f.store.Verify(t.Context(), team, "again"))
}

func TestAlternatesFollowTheStore(t *testing.T) {
	f := newFixture(t)
	const top, sub = ".git/objects/info/alternates", ".git/modules/m/objects/info/alternates"
	dir := files{top: "/cache/a/objects\n/cache/ab/objects\n", sub: strings.Repeat("/cache/a/objects\n", 20), "alternates": "/cache/a/objects\n"}.dir(t)
	f.capture("s", Folder{Path: workspace, Dir: dir, GitStore: "/cache/a"})
	portable := f.restore("s")
	require.Equal(t, StoreMount+"/objects\n/cache/ab/objects\n", read(t, portable, top))

	f.capture("again", plain(portable))
	moved := tempDir(t)
	require.NoError(t, f.Write(t.Context(), team, f.tree("again").Layers, moved, "/b"))
	require.Equal(t, "/b/objects\n/cache/ab/objects\n", read(t, moved, top))
	require.Equal(t, strings.Repeat("/b/objects\n", 20), read(t, moved, sub))
	require.Equal(t, "/cache/a/objects\n", read(t, moved, "alternates"))
}

func TestRoomBoundsACapture(t *testing.T) {
	f := newFixture(t)
	c := request("s", plain(files{"large": noise(1, 8<<20)}.dir(t)))
	c.Room = 3 * api.MiB
	_, err := f.Capture(t.Context(), c)
	require.True(t, api.HasCode(err, api.CodeOverQuota), err)
	require.Empty(t, f.stored(manifestsDir))
	require.Zero(t, f.collect())

	c.Room = 9 * api.MiB
	summary, err := f.Capture(t.Context(), c)
	require.NoError(t, err)
	require.EqualValues(t, f.collect("s"), summary.Added)
}

func TestAFailureAtAnyStepLeavesNoSnapshot(t *testing.T) {
	folder := Folder{Path: workspace, Dir: manyFiles(1, 30, 20_000).dir(t), Lower: []string{manyFiles(2, 30, 20_000).dir(t)}}
	for step := int64(1); ; step++ {
		f := newFixture(t)
		var calls atomic.Int64
		f.spy.before = func(string) error {
			if calls.Add(1) == step {
				return syscall.EIO
			}
			return nil
		}
		_, err := f.Capture(t.Context(), request("s", folder))
		if calls.Load() < step {
			require.NoError(t, err)
			require.Greater(t, step, int64(10))
			return
		}
		require.True(t, api.HasCode(err, api.CodeUnavailable), err)
		require.Empty(t, f.stored(manifestsDir))
		f.capture("retry", folder)
		require.NoError(t, f.store.Verify(t.Context(), team, "retry"))
	}
}

func TestBadRequests(t *testing.T) {
	f, dir := newFixture(t), files{"file": "x"}.dir(t)
	for _, c := range []Capture{{Team: "../red", ID: "s"}, {Team: team, ID: "a/b"}, {Team: team}, request("s", plain(dir), plain(dir))} {
		_, err := f.Capture(t.Context(), c)
		require.True(t, api.HasCode(err, api.CodeInvalid), err)
	}
	link := filepath.Join(tempDir(t), "link")
	require.NoError(t, os.Symlink(dir, link))
	_, err := f.Capture(t.Context(), request("s", plain(link)))
	require.ErrorContains(t, err, "not a directory")

	cancelled, cancel := context.WithCancel(t.Context())
	c := request("s", plain(dir))
	c.Hold = func(context.Context) (func(), error) { return cancel, nil }
	_, err = f.Capture(cancelled, c)
	require.ErrorIs(t, err, context.Canceled)
	_, err = f.store.Manifest(t.Context(), team, "s")
	require.True(t, api.HasCode(err, api.CodeNotFound), err)

	f.capture("s", plain(dir))
	require.True(t, api.HasCode(f.Write(t.Context(), team, f.tree("s").Layers, dir, ""), api.CodeConflict))
	require.Equal(t, "x", read(t, dir, "file"))
	_, err = f.Layers(t.Context(), team, "", []LayerID{"sha256:../../x"})
	require.ErrorContains(t, err, "does not name a layer")

	for _, location := range []string{"", "file://relative/path", "unknown://bucket", dir + "/file"} {
		_, err = Open(t.Context(), location)
		require.Error(t, err, location)
	}
	require.Equal(t, f.tree("s"), openFixture(t, "file://"+f.location, tempDir(t), -1).tree("s"))
}

func TestLayersAreMadeOnceAndPruned(t *testing.T) {
	f := newFixture(t)
	f.capture("a", plain(manyFiles(1, 60, 1000).dir(t)))
	f.capture("b", plain(files{"b": "2"}.dir(t)))
	f = f.elsewhere()
	ids := f.tree("a").Layers
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			_, err := f.Layers(t.Context(), team, "", ids)
			assert.NoError(t, err)
		})
	}
	group.Wait()
	require.Equal(t, 2, f.spy.count("get objects"), "the listing and one chunk")

	a, b := f.layers("a"), f.layers("b")
	require.NoError(t, f.Prune(nil, time.Hour))
	require.DirExists(t, b[0])
	require.NoError(t, f.Prune(slices.Concat(a, []string{tempDir(t)}), 0))
	require.NoDirExists(t, b[0])
	require.Equal(t, b, f.layers("b"))

	f.restarted()
	require.DirExists(t, a[0])
	files{"made-for": "an earlier boot"}.in(t, f.dir)
	f.restarted()
	require.NoDirExists(t, a[0])
}

func TestAForkNeedsNoReading(t *testing.T) {
	f, dir := newFixture(t), manyFiles(1, 100, 14_000).dir(t)
	f.capture("s", plain(dir))
	requireSame(t, dir, f.layers("s")[0])
	require.Zero(t, f.spy.count("get objects"))
}

// heapGrowth returns the most by which the heap grew, seen at each call of the store.
func (f *fixture) heapGrowth(work func()) int64 {
	heap := func() int64 {
		sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
		metrics.Read(sample)
		return int64(sample[0].Value.Uint64())
	}
	// The second one empties the pools.
	runtime.GC()
	runtime.GC()
	var mutex sync.Mutex
	start, most := heap(), int64(0)
	f.spy.before = func(string) error {
		mutex.Lock()
		defer mutex.Unlock()
		most = max(most, heap()-start)
		return nil
	}
	work()
	return most
}

func largeFile(t testing.TB, size int64) string {
	dir := tempDir(t)
	file, err := os.Create(dir + "/large")
	require.NoError(t, err)
	_, err = io.CopyN(file, noiseSource(1), size)
	require.NoError(t, errors.Join(err, file.Close()))
	return dir
}

func TestLargeFilesStream(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector makes sync.Pool drop buffers")
	}
	f, dir := newFixture(t), largeFile(t, 128<<20)
	require.Less(t, f.heapGrowth(func() { f.capture("s", plain(dir)) }), int64(48<<20))
	require.Less(t, f.heapGrowth(func() { f.layers("s") }), int64(48<<20))
	requireSame(t, dir, f.layers("s")[0])
}
