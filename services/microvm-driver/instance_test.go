//go:build linux && amd64

package microvm

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/backend/statefile"
)

func TestWhichInstancesOfAnEarlierRunAreBound(t *testing.T) {
	d := &microvm{instances: map[string]*instance{}, syncer: statefile.NewSyncer(), life: t.Context()}
	d.Dir = t.TempDir()
	defer d.syncer.Wait()
	for name, c := range map[string]struct {
		journal string
		bound   bool
	}{
		"pooled": {`{"version":1}`, false},
		"bound":  {`{"version":1,"bind":{}}`, true},
		"torn":   {`{"version":1}` + "\n" + `{"version":1,"bi`, true},
		"empty":  {"", true},
		"newer":  {`{"version":2}`, true},
	} {
		require.NoError(t, os.MkdirAll(d.path(instancesDir, name), 0o700))
		require.NoError(t, os.WriteFile(d.path(instancesDir, name, statefile.Journal), []byte(c.journal), 0o600))
		require.NoError(t, os.WriteFile(d.path(instancesDir, name, "disk0"), nil, 0o600))
		status, err := d.Inspect(t.Context(), name)
		require.NoError(t, err)
		assert.Equal(t, c.bound, status.Bound, name)
		assert.NoError(t, d.Kill(t.Context(), name))
		assert.NoError(t, d.Destroy(t.Context(), name))
	}
}
