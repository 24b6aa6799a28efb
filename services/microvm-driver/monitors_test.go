//go:build linux && amd64

package microvm

import (
	"context"
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/backend/statefile"
	"godel.dev/godel/services/microvm-driver/internal/monitor"
)

type failingMonitor struct {
	monitor.Monitor
	err error
}

func (failingMonitor) Signature() string { return "failing" }

func (m failingMonitor) Boot(context.Context, monitor.Machine, monitor.Kernel) error { return m.err }

func TestATrialsFailureIsRememberedUnlessTheDiskWasFull(t *testing.T) {
	d := &microvm{instances: map[string]*instance{}, syncer: statefile.NewSyncer(), life: t.Context()}
	d.Dir = t.TempDir()
	defer d.syncer.Wait()
	require.NoError(t, os.Mkdir(d.path(instancesDir), 0o700))
	try := func(failure error) error {
		d.monitor = failingMonitor{err: failure}
		return d.tryKVM(t.Context())
	}
	assert.ErrorContains(t, try(syscall.ENOSPC), "lacked room")
	assert.ErrorContains(t, try(errors.New("first")), "first")
	assert.ErrorContains(t, try(errors.New("second")), "first")
}
