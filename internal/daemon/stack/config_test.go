package stack

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/base/home"
)

func TestOnlyAWholeStackPassesOverALoneGatewaysSettings(t *testing.T) {
	local := home.Home(t.TempDir())
	t.Setenv("GODEL_HOME", string(local))
	require.NoError(t, local.Create())
	require.NoError(t, local.SaveSettings([]string{"GODEL_BLOB_DIR=/whole"}))
	require.NoError(t, local.Announce(home.Stack{URL: "http://127.0.0.1:1", Settings: []string{"GODEL_BLOB_DIR=/lone"}}))
	for whole, expected := range map[bool]string{true: "/whole", false: "/lone"} {
		t.Setenv("GODEL_BLOB_DIR", "")
		require.NoError(t, os.Unsetenv("GODEL_BLOB_DIR"))
		require.NoError(t, UseSavedSettings(whole))
		assert.Equal(t, expected, os.Getenv("GODEL_BLOB_DIR"))
	}
}
