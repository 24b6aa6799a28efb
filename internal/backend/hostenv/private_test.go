package hostenv

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/pkg/driver"
)

func TestOnlyPrivateFoldersThatExistCanBeShared(t *testing.T) {
	shared, err := ParseShared("")
	require.NoError(t, err)
	assert.Empty(t, shared)
	for list, cause := range map[string]string{
		"/etc": "neither a folder in /opt", "/opt/../etc": "neither", "opt": "neither", "/usr/src/one": "neither", "/opt/no-such-folder": "no such file",
	} {
		_, err := ParseShared(list)
		assert.ErrorContains(t, err, cause, list)
	}
}

func TestGodelsOwnFilesStayCoveredInAShownFolder(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	for _, folder := range []string{"/opt/open/state/blobs", "/opt/closed/state", "/unused"} {
		require.NoError(t, os.MkdirAll(dir+folder, 0o755))
	}
	require.NoError(t, os.WriteFile(dir+"/opt/keyring", nil, 0o600))
	for folder, mode := range map[string]os.FileMode{"/opt": 0o755, "/opt/open": 0o755, "/opt/closed": 0o700} {
		require.NoError(t, os.Chmod(dir+folder, mode))
	}
	host := Host{driver.Settings{Dir: dir + "/opt/open/state", Private: []string{dir + "/opt/open/state/blobs", dir + "/opt/closed/state", dir + "/opt/keyring"}}}
	t.Setenv("HOME", "")
	assert.Equal(t, []jail.Mount{
		{Target: dir + "/opt", Source: dir + "/opt"}, {Target: dir + "/opt/open/state", Source: "/empty"},
		{Target: dir + "/opt/closed", Source: "/empty"}, {Target: dir + "/opt/keyring", Source: os.DevNull},
	}, host.PrivateMounts([]string{dir + "/opt", dir + "/unused", dir + "/missing", dir + "/opt/open/state"}, "/empty"))
}
