package worktree

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/backend/ownedfiles"
	"godel.dev/godel/internal/backend/statefile"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	"godel.dev/godel/pkg/driver/drivertest"
)

func TestMain(m *testing.M) {
	drivertest.Main(m, func(ctx context.Context, settings driver.Settings) (driver.Driver, error) {
		if err := prepareStackProcess(settings.Dir); err != nil {
			return nil, err
		}
		return Open(ctx, settings)
	})
}

// rerunVariable is set in the second run of these tests, which TestAsOrdinaryUser starts.
const rerunVariable = "GODEL_TEST_RERUN"

// suite has only a short pass in the second run. All the backend's own cases belong to that pass.
func suite(isolation api.Isolation, extra ...[]drivertest.Case) drivertest.Options {
	own := slices.Concat(extra...)
	for i := range own {
		own[i].Short = true
	}
	return drivertest.Options{Isolation: isolation, KillGuest: killGuest, Sweep: sweep, Extra: own, ShortPass: os.Getenv(rerunVariable) != ""}
}

func TestIsolationNone(t *testing.T) {
	t.Parallel()
	options := suite(api.IsolationNone, []drivertest.Case{{Name: "NoLimitIsClaimed", Run: func(t *drivertest.T) {
		const no = api.Unenforced
		assert.Equal(t, api.Limits{CPU: no, Memory: no, Disk: no, Pids: no}, t.Limits())
	}}})
	if runtime.GOOS == "darwin" {
		const why = "macOS cannot follow a process that has left its command's session"
		options.Except = map[string]string{"TimeoutEndsTheWholeTree": why, "CancelEndsTheWholeTree": why}
	}
	drivertest.Run(t, options)
}

// stateOf reads what the driver has recorded of a sandbox.
func stateOf(t *drivertest.T, id string) instance {
	t.Helper()
	state, err := readState(filepath.Join(t.DriverDir(), "instances", t.Instance(id)))
	require.NoError(t, err)
	return state
}

func readState(dir string) (instance, error) {
	state := instance{dir: dir}
	content, err := os.ReadFile(state.path(statefile.Journal))
	if err == nil {
		err = json.Unmarshal(content[bytes.LastIndexByte(content, '\n')+1:], &state)
	}
	return state, err
}

func killGuest(t *drivertest.T, id string) {
	require.NoError(t, stateOf(t, id).Process.End(t.Context(), syscall.SIGKILL))
}

func sweep(stack *drivertest.Stack) []string {
	left := sweepHost(stack.DriverDir())
	for _, folder := range []string{"instances", "trash"} {
		dirs, _ := filepath.Glob(filepath.Join(stack.DriverDir(), folder, "*"))
		for _, dir := range dirs {
			if state, err := readState(dir); err == nil {
				_ = state.Process.End(context.Background(), syscall.SIGKILL)
			}
			left = append(left, "the folder "+dir)
			_ = ownedfiles.Access{}.RemoveAll(dir)
		}
	}
	return left
}
