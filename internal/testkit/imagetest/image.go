package imagetest

import (
	"bytes"
	"io"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"
)

// Config is an image's settings.
type Config struct {
	// Env has entries of the form NAME=VALUE.
	Env              []string
	User, WorkingDir string
	// Architecture defaults to the host's.
	Architecture string
}

// New makes an image of layers, bottom first.
func New(t testing.TB, config Config, layers ...Layer) v1.Image {
	t.Helper()
	if config.Architecture == "" {
		config.Architecture = runtime.GOARCH
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: config.Architecture, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Env: config.Env, User: config.User, WorkingDir: config.WorkingDir},
	})
	require.NoError(t, err)
	for _, layer := range layers {
		archive := layer.Tar(t)
		added, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil }, tarball.WithCompressedCaching)
		require.NoError(t, err)
		image, err = mutate.AppendLayers(image, added)
		require.NoError(t, err)
	}
	return image
}

// Index lists images by their platforms.
func Index(t testing.TB, images ...v1.Image) v1.ImageIndex {
	t.Helper()
	var index v1.ImageIndex = empty.Index
	for _, image := range images {
		config, err := image.ConfigFile()
		require.NoError(t, err)
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()}})
	}
	return index
}

// Layout writes an OCI layout of images by their tags, and returns its folder.
func Layout(t testing.TB, images map[string]v1.Image) string {
	t.Helper()
	written, err := layout.Write(filepath.Join(t.TempDir(), "layout"), empty.Index)
	require.NoError(t, err)
	for tag, image := range images {
		require.NoError(t, written.AppendImage(image, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": tag})))
	}
	return string(written)
}

// Archive writes a file for `docker load` of images by names such as "app:v1", and returns its path.
func Archive(t testing.TB, images map[string]v1.Image) string {
	t.Helper()
	tagged, path := map[name.Tag]v1.Image{}, filepath.Join(t.TempDir(), "image.tar")
	for reference, image := range images {
		tag, err := name.NewTag(reference)
		require.NoError(t, err)
		tagged[tag] = image
	}
	require.NoError(t, tarball.MultiWriteToFile(path, tagged))
	return path
}
