package remote

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAdoptTakesWhatIsDamagedAndRefusesWhatIsNewer(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{"sound": `{"version":2,"key":"k"}`, "damaged": `{"key":`} {
		require.NoError(t, os.Mkdir(filepath.Join(dir, name), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name, StateFile), []byte(content), 0o600))
	}
	keys := map[string]string{}
	take := func(name string, stored struct{ Key string }) { keys[name] = stored.Key }
	require.NoError(t, Adopt(dir, 2, take))
	require.Equal(t, map[string]string{"sound": "k", "damaged": ""}, keys)
	require.ErrorContains(t, Adopt(dir, 1, take), "upgrade Godel")
}
