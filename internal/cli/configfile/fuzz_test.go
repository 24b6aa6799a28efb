package configfile

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
)

func FuzzRead(f *testing.F) {
	example, err := os.ReadFile("../../../examples/teams.yaml")
	require.NoError(f, err)
	f.Add(string(example))
	f.Add("teams:\n- &a {name: red, max_cpu: 2}\n- {<<: *a, name: blue}\n---\nprices: [{backend: kata, from: 2026-01-31}]\n")
	f.Add(`{"teams": [{"name": "red", "budget": 1e3, "allow": ["npm"], "members": [{"name": "ada"}]}]}`)
	f.Fuzz(func(t *testing.T, content string) {
		file, err := Read("file", strings.NewReader(content))
		if err != nil {
			require.Regexp(t, `^file:\d+: `, err.Error())
			return
		}
		// What the CLI accepts is what the scheduler reads.
		sent, err := api.Marshal(file.Config)
		require.NoError(t, err)
		var received api.Config
		require.NoError(t, api.DecodeRequest(sent, &received))
		require.NoError(t, received.Validate())
	})
}
