package ociimage

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/imagetest"
	"godel.dev/godel/pkg/api"
)

type (
	testLayer = imagetest.Layer
	tagged    = map[string]v1.Image
)

var (
	accounts = testLayer{
		"etc/passwd": {Content: "# comment\nroot:x:0:0::/root:/bin/sh\napp:x:1234:50::/home/app:/bin/sh\n"},
		"etc/group":  {Content: "root:x:0:\nwheel:x:10:app\n"},
	}
	// The last repeats the one before, as an empty step of a build does.
	sampleLayers = []testLayer{accounts, {"app/main": {Content: "main"}}, {"app/main": {Content: "main"}}}
)

func sample(t *testing.T) v1.Image {
	config := imagetest.Config{Env: []string{"A=first", "A=1=2", "EMPTY=", "unset"}, User: "app", WorkingDir: "app/"}
	return imagetest.New(t, config, sampleLayers...)
}

func marked(t *testing.T, mark, architecture string) v1.Image {
	return imagetest.New(t, imagetest.Config{Env: []string{"MARK=" + mark}, Architecture: architecture}, accounts)
}

func open(t *testing.T, source string) *Image {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "downloads")
	image, err := Open(t.Context(), source, Options{Dir: dir})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, image.Close()) })
	left, _ := os.ReadDir(dir)
	assert.Empty(t, left)
	return image
}

func refused(t *testing.T, source string, code api.Code, part string) {
	t.Helper()
	_, err := Open(t.Context(), source, Options{Dir: t.TempDir()})
	require.ErrorContains(t, err, part, source)
	assert.Equal(t, code, api.AsError(err).Code, err)
	assert.Equal(t, "image", api.AsError(err).Field)
}

func readLayer(opener func() (io.ReadCloser, error)) ([]byte, error) {
	stream, err := opener()
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	return io.ReadAll(stream)
}

func assertSample(t *testing.T, image *Image) {
	t.Helper()
	assert.Equal(t, map[string]string{"A": "1=2", "EMPTY": ""}, image.Env)
	assert.Equal(t, "/app", image.WorkingDir)
	assert.Equal(t, [2]int{1234, 50}, [2]int{image.User.UID, image.User.GID})
	require.Len(t, image.Layers(), len(sampleLayers))
	for range 2 {
		for index, opener := range image.Layers() {
			content, err := readLayer(opener)
			require.NoError(t, err)
			assert.True(t, bytes.Equal(sampleLayers[index].Tar(t), content), "layer %d", index)
		}
	}
}

func withUser(t *testing.T, user string, layers ...testLayer) string {
	return imagetest.Layout(t, tagged{"v1": imagetest.New(t, imagetest.Config{User: user}, layers...)})
}

func TestUserSettings(t *testing.T) {
	for setting, want := range map[string][2]int{
		"": {0, 0}, "1234": {1234, 50}, "app:wheel": {1234, 10}, "app:7": {1234, 7}, "999": {999, 0}, "999:998": {999, 998}, ":wheel": {0, 10},
	} {
		user := open(t, withUser(t, setting, accounts)).User
		assert.Equal(t, want, [2]int{user.UID, user.GID}, setting)
	}
	assert.Zero(t, open(t, withUser(t, "root:root")).User, "an image with no files")
	for _, setting := range []string{"nobody", "-1", "4294967295"} {
		refused(t, withUser(t, setting, accounts), api.CodeInvalid, "/etc/passwd has no user")
	}
	refused(t, withUser(t, "app:none", accounts), api.CodeInvalid, "/etc/group has no group")
}

func TestUserComesFromTheTopmostPasswd(t *testing.T) {
	other := imagetest.File{Content: "app:x:7:7::/:/bin/sh\n"}
	for name, c := range map[string]struct {
		above testLayer
		uid   int
	}{
		"replaced":            {testLayer{"etc/passwd": other}, 7},
		"untouched":           {testLayer{"etc/passwd-": other, "etc/.wh.pass": {}, "et/.wh..wh..opq": {}}, 1234},
		"opaque and replaced": {testLayer{"etc/.wh..wh..opq": {}, "etc/passwd": other}, 7},
		"linked":              {testLayer{"etc/passwd": {Link: "../store/users"}, "store/users": other}, 7},
		"in a linked folder":  {testLayer{"etc": {Link: "/usr/etc"}, "usr/etc/passwd": other}, 7},
		"removed":             {testLayer{"etc/.wh.passwd": {}}, 0},
		"folder removed":      {testLayer{".wh.etc": {}}, 0},
		"opaque":              {testLayer{"etc/.wh..wh..opq": {}}, 0},
		"folder replaced":     {testLayer{"etc": {}}, 0},
		"linked in a circle":  {testLayer{"etc/passwd": {Link: "passwd"}}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			if source := withUser(t, "app", accounts, c.above); c.uid == 0 {
				refused(t, source, api.CodeInvalid, "/etc/passwd has no user")
			} else {
				assert.Equal(t, c.uid, open(t, source).User.UID)
			}
		})
	}
}
