package policy

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestACheckpointOfReleaseC550128IsReadWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/c550128.json")
	require.NoError(t, err)
	var checkpoint *State
	require.NoError(t, json.Unmarshal(stored, &checkpoint))
	restored, err := json.Marshal(Restore(checkpoint))
	require.NoError(t, err)
	require.JSONEq(t, string(stored), string(restored))
}
