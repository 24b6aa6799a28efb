package snapstore

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestASharedFolderIsNotReadAgainAfterARestart(t *testing.T) {
	f, first := newFixture(t), noise(1, 100_000)
	dir := files{"objects/pack/one": first, "objects/pack/two": noise(2, 1000)}.dir(t)
	shared := Folder{Path: StoreMount, Dir: dir, Shared: true}
	f.capture("first", shared)
	f = f.restarted()
	f.capture("same", shared)
	require.Zero(t, f.spy.count("put objects"))

	// Only reading the first file would show that it differs.
	info, err := os.Stat(dir + "/objects/pack/one")
	require.NoError(t, err)
	files{"objects/pack/one": noise(3, 100_000), "objects/pack/two": noise(4, 1000)}.in(t, dir)
	require.NoError(t, os.Chtimes(dir+"/objects/pack/one", time.Time{}, info.ModTime()))
	require.NoError(t, os.Chtimes(dir+"/objects/pack/two", time.Time{}, time.Unix(1, 0)))
	f = f.restarted()
	f.capture("second", shared)
	restored := f.restore("second")
	require.True(t, first == read(t, restored, "objects/pack/one"))
	require.True(t, noise(4, 1000) == read(t, restored, "objects/pack/two"))

	f.collect()
	f = f.restarted()
	f.capture("third", shared)
	requireSame(t, dir, f.restore("third"))
}

func BenchmarkSharedFolderAfterARestart(b *testing.B) {
	f := newFixture(b)
	shared := Folder{Path: StoreMount, Dir: largeFile(b, 256<<20), Shared: true}
	f.capture("s", shared)
	for b.Loop() {
		f.restarted().capture("s", shared)
	}
}
