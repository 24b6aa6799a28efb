package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
)

// TestEveryPartRuns asserts no figure, only that each is measured, with no failed request and nothing left.
func TestEveryPartRuns(t *testing.T) {
	hosttest.Slow(t, hosttest.All)
	hosttest.RequireProgram(t, "runc", "runc")
	if os.Geteuid() != 0 {
		t.Skip("runc's default container needs root")
	}
	bin, remove, err := hosttest.BuildPrograms("godel", "godeld", "godel-guest")
	require.NoError(t, err)
	defer remove()
	const small = "-sandboxes 12 -teams 2 -samples 1 -burst 2 -rounds 1 -controlled 20 -events 1000 -idle 1ms -churn 1ms -compile unicode/utf8 -tree src/sort"
	plotted := t.TempDir() + "/plot.svg"
	// After a command, the count of leaks would wait a minute for the gateway's idle connections.
	for parts, rows := range map[string][]string{
		"burst,jobs,crowd,restart": {"A burst of 2", "A compile", "A file-heavy job", "12 alive to 10", "Failed requests", "CPU with all idle", "Serving after SIGTERM"},
		"control,leaks":            {"Load-test driver: spawns a second", "Leaked goroutines"},
	} {
		o, err := parse(append(strings.Fields(small), "-bin", bin, "-plot", plotted, "-parts", parts))
		require.NoError(t, err)
		var printed strings.Builder
		require.NoError(t, load(t.Context(), o, &printed), &printed)
		for _, row := range rows {
			require.Contains(t, printed.String(), row)
		}
	}
	require.FileExists(t, plotted)
}
