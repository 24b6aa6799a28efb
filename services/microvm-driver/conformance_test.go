//go:build linux && amd64

package microvm

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/backend/statefile"
	"godel.dev/godel/internal/confine/cgroup"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/internal/testkit/vmtest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	"godel.dev/godel/pkg/driver/drivertest"
)

// probe leaves a VM on a crowded machine 21 s to answer.
const probe = 7 * time.Second

func TestMain(m *testing.M) {
	drivertest.Main(m, func(ctx context.Context, settings driver.Settings) (driver.Driver, error) {
		return Config{Kernel: vmtest.Kernel, Monitor: vmtest.Monitor, Exclude: vmtest.Exclude(), Probe: probe}.Open(ctx, settings)
	})
}

func suite(t *testing.T, extra []drivertest.Case) drivertest.Options {
	hosttest.Slow(t, hosttest.CI)
	vmtest.Require(t)
	options := drivertest.Options{
		Isolation: api.IsolationVM, KillGuest: killMonitor, KillReason: api.ReasonMonitorDied, Sweep: sweep, ShortPass: true, Extra: extra,
		Prepare: func(stack *exec.Cmd) {
			stack.Env = append(stack.Env, "GODEL_VM_KERNEL="+vmtest.Kernel, "GODEL_VM_MONITOR="+vmtest.Monitor)
		},
	}
	if vmtest.Monitor == Emulated {
		options.Isolation, options.Emulated = api.IsolationProcess, true
	}
	return options
}

func TestConformance(t *testing.T) { drivertest.Run(t, suite(t, vmCases)) }

func readState(dir string) (stored state, err error) {
	content, err := os.ReadFile(filepath.Join(dir, statefile.Journal))
	if err == nil {
		err = json.Unmarshal(content[bytes.LastIndexByte(content, '\n')+1:], &stored)
	}
	return stored, err
}

func stateOf(t *drivertest.T, id string) state {
	t.Helper()
	stored, err := readState(filepath.Join(t.DriverDir(), instancesDir, t.Instance(id)))
	require.NoError(t, err)
	return stored
}

func killMonitor(t *drivertest.T, id string) {
	require.NoError(t, stateOf(t, id).Process.End(t.Context(), syscall.SIGKILL))
}

func sweep(stack *drivertest.Stack) (left []string) {
	dirs, _ := filepath.Glob(filepath.Join(stack.DriverDir(), instancesDir, "*"))
	for _, dir := range dirs {
		if stored, err := readState(dir); err == nil {
			_ = stored.Process.End(context.Background(), syscall.SIGKILL)
			_ = stored.Cgroup.Remove(context.Background())
		}
		left = append(left, "the folder "+dir)
	}
	parent := cgroup.Own().Child(hostenv.CgroupName(stack.DriverDir()))
	for _, dir := range parent.Dirs {
		if syscall.Rmdir(dir) == nil {
			left = append(left, "the cgroup "+dir)
		}
	}
	return left
}
