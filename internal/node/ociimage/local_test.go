package ociimage

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	ocilayout "github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/imagetest"
	"godel.dev/godel/pkg/api"
)

func writeFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "an:image")
	require.NoError(t, os.WriteFile(path, content, 0o644))
	return path
}

func blobPath(digest v1.Hash) string { return "blobs/sha256/" + digest.Hex }

func manifestOf(t *testing.T, image v1.Image) *v1.Manifest {
	manifest, err := image.Manifest()
	require.NoError(t, err)
	return manifest
}

func withManifest(t *testing.T, members testLayer, saved tarball.Descriptor) testLayer {
	saved.RepoTags = []string{"app:v1"}
	listing, err := json.Marshal([]tarball.Descriptor{saved})
	require.NoError(t, err)
	return members.With(testLayer{"manifest.json": {Content: string(listing)}})
}

// oldSave is what Docker wrote before version 25.
func oldSave(t *testing.T) testLayer {
	config, err := sample(t).RawConfigFile()
	require.NoError(t, err)
	name := manifestOf(t, sample(t)).Config.Digest.Hex + ".json"
	return withManifest(t, testLayer{
		name:          {Content: string(config)},
		"a/layer.tar": {Content: string(sampleLayers[0].Tar(t))},
		"b/layer.tar": {Content: string(sampleLayers[1].Tar(t))},
		"c/layer.tar": {Link: "../b/layer.tar"},
	}, tarball.Descriptor{Config: name, Layers: []string{"a/layer.tar", "b/layer.tar", "c/layer.tar"}})
}

func layoutFiles(t *testing.T) testLayer {
	members, dir := testLayer{}, os.DirFS(imagetest.Layout(t, tagged{"v1": sample(t)}))
	require.NoError(t, fs.WalkDir(dir, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(dir, name)
		members["./"+name] = imagetest.File{Content: string(content)}
		return err
	}))
	return members
}

func newSave(t *testing.T) testLayer {
	manifest := manifestOf(t, sample(t))
	saved := tarball.Descriptor{Config: blobPath(manifest.Config.Digest)}
	for _, layer := range manifest.Layers {
		saved.Layers = append(saved.Layers, blobPath(layer.Digest))
	}
	return withManifest(t, layoutFiles(t), saved)
}

func TestEveryLocalForm(t *testing.T) {
	var gzipped bytes.Buffer
	writer := gzip.NewWriter(&gzipped)
	_, err := writer.Write(oldSave(t).Tar(t))
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	encoder, err := zstd.NewWriter(nil)
	require.NoError(t, err)
	zstdLayer := testLayer{"a/layer.tar": {Content: string(encoder.EncodeAll(sampleLayers[0].Tar(t), nil))}}

	dir, old := imagetest.Layout(t, tagged{"v1": sample(t)}), writeFile(t, oldSave(t).Tar(t))
	for name, source := range map[string]string{
		"layout": "oci:" + dir, "layout with a tag": "oci:" + dir + ":v1", "bare layout": dir,
		"layout in an archive": writeFile(t, layoutFiles(t).Tar(t)),
		"old save":             "docker-archive:" + old, "bare save": old, "save with a tag": old + ":v1",
		"save with a name": "docker-archive:" + old + ":docker.io/library/app:v1",
		"new save":         "docker-archive:" + writeFile(t, newSave(t).Tar(t)) + ":app:v1",
		"gzipped save":     writeFile(t, gzipped.Bytes()),
		"zstd layer":       writeFile(t, oldSave(t).With(zstdLayer).Tar(t)),
		"crane's save":     imagetest.Archive(t, tagged{"app:v1": sample(t)}),
	} {
		t.Run(name, func(t *testing.T) { assertSample(t, open(t, source)) })
	}
}

func TestTagChoosesAmongImages(t *testing.T) {
	one, two := marked(t, "one", ""), marked(t, "two", "")
	dir, archive := imagetest.Layout(t, tagged{"v1": one, "v2": two}), imagetest.Archive(t, tagged{"a:v1": one, "b:v1": two})
	assert.Equal(t, "two", open(t, dir+":v2").Env["MARK"])
	assert.Equal(t, "two", open(t, archive+":b:v1").Env["MARK"])
	assert.Equal(t, "two", open(t, imagetest.Layout(t, tagged{"v1": one, "latest": two})).Env["MARK"])
	refused(t, dir, api.CodeInvalid, "name one of: v1, v2")
	refused(t, archive+":v1", api.CodeInvalid, "name one of: a:v1, b:v1")
	refused(t, dir+":v3", api.CodeNotFound, "no tag v3; its tags are: v1, v2")
}

func TestLayoutPicksThisPlatform(t *testing.T) {
	index := imagetest.Index(t, marked(t, "foreign", "s390x"), marked(t, "own", ""))
	flat, err := ocilayout.Write(t.TempDir(), index)
	require.NoError(t, err)
	nested, err := ocilayout.Write(t.TempDir(), empty.Index)
	require.NoError(t, err)
	require.NoError(t, nested.AppendIndex(index))
	for _, dir := range []ocilayout.Path{flat, nested} {
		assert.Equal(t, "own", open(t, string(dir)).Env["MARK"])
	}
}

func TestBadLocalImages(t *testing.T) {
	whole, pipe := oldSave(t).Tar(t), filepath.Join(t.TempDir(), "pipe")
	require.NoError(t, syscall.Mkfifo(pipe, 0o600))
	changed := func(name, content string) string {
		return writeFile(t, oldSave(t).With(testLayer{name: {Content: content}}).Tar(t))
	}
	config := manifestOf(t, sample(t)).Config.Digest
	layoutWith := func(change func(config string) error) string {
		dir := imagetest.Layout(t, tagged{"v1": sample(t)})
		require.NoError(t, change(filepath.Join(dir, blobPath(config))))
		return dir
	}
	refused(t, "oci:"+t.TempDir()+"/missing:v1", api.CodeNotFound, "no such file or folder")
	for source, want := range map[string]string{
		t.TempDir():                          "no index.json and no manifest.json",
		writeFile(t, accounts.Tar(t)):        "no index.json and no manifest.json",
		writeFile(t, []byte("text")):         "not a whole tar archive",
		writeFile(t, whole[:len(whole)/2+1]): "not a whole tar archive",
		writeFile(t, gzipMagic):              "decompressing it",
		pipe:                                 "not a regular file",
		changed("manifest.json", "{"):        "manifest.json cannot be read",
		changed("manifest.json", "[]"):       "holds no image",
		changed(config.Hex+".json", "{}"):    "another digest",
		changed("b/layer.tar", ""):           "another digest",
		layoutWith(os.Remove):                "a part of it is missing",
		layoutWith(func(path string) error { return os.WriteFile(path, []byte("{}"), 0o644) }): "another digest",
		layoutWith(func(path string) error {
			outside := filepath.Join(t.TempDir(), "outside")
			require.NoError(t, os.Rename(path, outside))
			return os.Symlink(outside, path)
		}): "escapes",
	} {
		refused(t, source, api.CodeInvalid, want)
	}
}

func TestDamagedLayerEndsInAnError(t *testing.T) {
	// Open stops at the layer with /etc/passwd, and so does not see the damage below it.
	image := imagetest.New(t, imagetest.Config{}, testLayer{"file": {Content: "real"}}, accounts)
	dir := imagetest.Layout(t, tagged{"v1": image})
	forged := testLayer{"file": {Content: "fake"}}.Tar(t)
	require.NoError(t, os.WriteFile(filepath.Join(dir, blobPath(manifestOf(t, image).Layers[0].Digest)), forged, 0o644))
	_, err := readLayer(open(t, dir).Layers()[0])
	assert.ErrorContains(t, err, "another digest")
}
