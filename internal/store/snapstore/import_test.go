package snapstore

import (
	"archive/tar"
	"bytes"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
)

type member struct {
	tar.Header
	content string
}

func tarFile(name, content string) member {
	return member{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: int64(len(content)), Uid: 77}, content}
}

func tarEntry(kind byte, name, target string) member {
	return member{Header: tar.Header{Typeflag: kind, Name: name, Linkname: target, Mode: 0o750}}
}

func archive(t *testing.T, members ...member) []byte {
	var out bytes.Buffer
	writer := tar.NewWriter(&out)
	for _, m := range members {
		require.NoError(t, writer.WriteHeader(&m.Header))
		_, err := writer.Write([]byte(m.content))
		require.NoError(t, err)
	}
	require.NoError(t, writer.Close())
	return out.Bytes()
}

func (f *fixture) importImage(room api.Size, archives ...[]byte) (Summary, error) {
	var layers []func() (io.ReadCloser, error)
	for _, content := range archives {
		layers = append(layers, func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil })
	}
	return f.Import(f.Context(), team, "image", Image{Layers: layers}, map[string]string{"user": "app"}, room)
}

func TestImportAppliesLayers(t *testing.T) {
	f, large := newFixture(t), noise(1, 3<<20)
	program := tarFile("usr/bin/su", large)
	program.Mode, program.PAXRecords = 0o6755, map[string]string{"SCHILY.xattr.user.a": "1", "SCHILY.xattr.trusted.overlay.opaque": "y"}
	summary, err := f.importImage(0, archive(t,
		tarEntry(tar.TypeDir, "./", ""), program, tarEntry(tar.TypeSymlink, "bin", "usr/bin"), tarEntry(tar.TypeLink, "bin/twin", "./bin/su"),
		tarFile("gone/inner", "1"), tarFile("opaque/old", "2"), tarFile("opaque/sub/old", "3"), tarFile("was-file", "4"), tarFile("was-folder/x", "5"),
		tarFile("linked", "old"), tarEntry(tar.TypeLink, "link", "linked"), tarEntry(tar.TypeChar, "dev/null", ""), tarEntry(tar.TypeLink, "dev/too", "dev/null"),
	), archive(t,
		tarFile(".wh.gone", ""), tarFile("missing/.wh.x", ""), tarFile("opaque/sub/new", "6"), tarFile("opaque/.wh..wh..opq", ""), tarFile("opaque/later", "7"),
		tarEntry(tar.TypeDir, "was-file/", ""), tarFile("was-folder", "8"), tarFile("linked", "new"), tarFile("bin/sh", "9"), tarEntry(tar.TypeDir, "usr", ""),
		tarFile("own", "10"), tarFile(".wh.own", ""), tarEntry(tar.TypeFifo, "pipe", ""),
	))
	require.NoError(t, err)
	require.Equal(t, 11, summary.Files)
	require.InDelta(t, len(large), int(summary.Size), 100)
	require.Equal(t, Tree{"/", f.tree("image").Layers[:1], 1}, f.tree("image"))

	root := f.restore("image")
	described := describe(t, root, true)
	require.Equal(t, strings.Fields(`. bin dev link linked opaque opaque/later opaque/sub opaque/sub/new own pipe
		usr usr/bin usr/bin/sh usr/bin/su usr/bin/twin was-file was-folder`), slices.Sorted(maps.Keys(described)))
	require.Equal(t, large, read(t, root, "bin/twin"))
	require.Equal(t, "old new", read(t, root, "link")+" "+read(t, root, "linked"))
	require.Contains(t, described["usr/bin/twin"], `-rwxr-xr-x 0 =usr/bin/su user.a="1" `)
	require.Contains(t, described["usr"], "drwxr-x---")
}

func TestImportStaysInsideItsRoot(t *testing.T) {
	f := newFixture(t)
	outside := files{"kept": "safe"}.dir(t)
	_, err := f.importImage(0, archive(t,
		tarEntry(tar.TypeSymlink, "absolute", outside), tarEntry(tar.TypeSymlink, "a/up", "../../.."), tarFile("../../climbed", "1"),
		tarFile("absolute/through", "2"), tarFile("a/up/top", "3"), tarEntry(tar.TypeSymlink, "last", outside+"/kept"), tarFile("last", "4"),
	), archive(t, tarFile("absolute/.wh.kept", ""), tarFile("a/.wh...", ""), tarFile("absolute/.wh..", "")))
	require.NoError(t, err)
	root := f.restore("image")
	require.Equal(t, "1234", read(t, root, "climbed")+read(t, root, outside, "through")+read(t, root, "top")+read(t, root, "last"))
	require.Equal(t, "safe", read(t, outside, "kept"))
	entries, err := os.ReadDir(outside)
	require.NoError(t, err)
	require.Len(t, entries, 1)
}

func TestImportRefusesBadLayers(t *testing.T) {
	f := newFixture(t)
	for message, layer := range map[string][]byte{
		"invalid tar header":   []byte(noise(1, 2000)),
		"unexpected EOF":       archive(t, tarFile("small", noise(1, 9000)))[:5000],
		"ends too soon":        archive(t, tarFile("large", noise(1, 3<<20)))[:2<<20],
		"no file of the image": archive(t, tarEntry(tar.TypeLink, "link", "../missing")),
		"more than 40 links":   archive(t, tarEntry(tar.TypeSymlink, "loop", "loop"), tarFile("loop/x", "")),
		"1 to 255 bytes":       archive(t, tarFile(strings.Repeat("n", 256), "")),
	} {
		_, err := f.importImage(0, archive(t), layer)
		require.ErrorContains(t, err, message)
		require.ErrorContains(t, err, "layer 2")
		require.True(t, api.HasCode(err, api.CodeInvalid), err)
	}
	_, err := f.importImage(api.MiB, archive(t, tarFile("large", noise(1, 9<<20))))
	require.True(t, api.HasCode(err, api.CodeOverQuota), err)

	// A registry's client reports a wrong digest only after the last byte.
	_, err = f.Import(t.Context(), team, "image", Image{Layers: []func() (io.ReadCloser, error){func() (io.ReadCloser, error) {
		return io.NopCloser(io.MultiReader(bytes.NewReader(archive(t, tarFile("a", "1"))), iotest.ErrReader(io.ErrNoProgress))), nil
	}}}, nil, 0)
	require.ErrorContains(t, err, io.ErrNoProgress.Error())
	require.Empty(t, f.stored(manifestsDir))
}
