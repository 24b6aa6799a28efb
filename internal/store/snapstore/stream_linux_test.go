package snapstore

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/internal/workspace/overlaystream"
)

func streamOf(sent []byte, lower ...string) Folder {
	return Folder{Path: workspace, Lower: lower, Stream: func(context.Context) (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(sent)), nil }}
}

func readOut(t *testing.T, dir string) []byte {
	var sent bytes.Buffer
	require.NoError(t, overlaystream.Part{Dir: dir}.Write(&sent, nil))
	return sent.Bytes()
}

func variedFolder(t testing.TB, size int) string {
	dir := files{"tiny": "1", "deep/er/large": noise(1, size), "odd\n\xff": ""}.dir(t)
	require.NoError(t, errors.Join(
		os.Link(dir+"/tiny", dir+"/deep/again"), os.Symlink("/nowhere", dir+"/link"), unix.Mkfifo(dir+"/fifo", 0o640),
		os.Truncate(dir+"/deep/er/large", int64(8*size)), unix.Setxattr(dir+"/deep", "user.note", []byte("kept"), 0),
	))
	return dir
}

func TestAStreamIsAsItsFolder(t *testing.T) {
	f, dir := newFixture(t), variedFolder(t, 700_000)
	sent := readOut(t, dir)
	require.Less(t, len(sent), 1<<20, "holes are not sent")
	f.capture("s", streamOf(sent))
	requireSame(t, dir, f.restore("s"))
}

func TestAStreamHasAnOverlaysMarks(t *testing.T) {
	hosttest.Require(t, os.Geteuid() == 0, "the right to mount overlays", "run the tests as root")
	f := openFixture(t, tempDir(t), tempDir(t), sandboxID)
	merged, folder := f.mount(files{"moved/file": "1", "remade/old": "2", "gone": "3"}.dir(t))
	require.NoError(t, errors.Join(
		os.Rename(merged+"/moved", merged+"/there"), os.RemoveAll(merged+"/remade"), os.Mkdir(merged+"/remade", 0o755), os.Remove(merged+"/gone"),
	))
	f.capture("s", streamOf(readOut(t, folder.Dir), folder.Lower...))
	require.Equal(t, shown(t, merged), shown(t, f.restore("s")))
}

func TestADamagedStreamFailsOrGivesASoundSnapshot(t *testing.T) {
	f, whole := newFixture(t), readOut(t, variedFolder(t, 20))
	for length := range whole {
		_, err := f.Capture(t.Context(), request("cut", streamOf(whole[:length])))
		require.Error(t, err, length)
	}
	rapid.Check(t, func(r *rapid.T) {
		sent := bytes.Clone(whole)
		sent[rapid.IntRange(0, len(sent)-1).Draw(r, "at")] = rapid.Byte().Draw(r, "byte")
		if _, err := f.Capture(t.Context(), request("s", streamOf(sent))); err == nil {
			require.NoError(r, f.verify("s"))
		}
	})
}
