package core

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
)

// FuzzRequest sends any data with any verb to a cell that has one running sandbox, @a. A request that
// stopped the core, or made it log what cannot be read back, would do so again after every restart.
func FuzzRequest(f *testing.F) {
	paths, err := filepath.Glob("testdata/*.txt")
	require.NoError(f, err)
	for _, path := range paths {
		content, err := os.ReadFile(path)
		require.NoError(f, err)
		for line := range strings.Lines(string(content)) {
			if input, data, found := strings.Cut(line, " {"); found {
				words := strings.Fields(strings.TrimPrefix(input, "operator "))
				f.Add(words[0], "{"+data)
			}
		}
	}
	f.Add("apply", `{"prices":[{"backend":"test","from":"9999-12-31T23:59:59-01:00"}]}`)
	f.Add("secret", `{"name":"KEY","created_at":"2026-01-01T00:00:00+24:00"}`)
	f.Fuzz(func(t *testing.T, verb, data string) {
		c := newCell(t)
		observe(c, "n", control.ObservedInventory, control.Inventory{Node: keeperNode("n", 10)})
		c.request(api.DefaultTeam, "spawn", "a", "{}")
		for id, sandbox := range c.state.Sandboxes {
			observe(c, "n", control.ObservedStart, control.StartReport{Ref: sandbox.ref()})
			data = strings.ReplaceAll(data, "@a", id)
		}
		before := len(c.log)
		c.requestAs(&tenancy.Operator, api.DefaultTeam, verb, "fuzzed", data)
		require.Greater(t, len(c.log), before, "every request is answered")
		c.requireValid(before)
		require.JSONEq(t, string(c.encode(c.state)), string(c.encode(c.reloaded())))
	})
}
