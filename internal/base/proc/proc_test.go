package proc

import (
	"context"
	"errors"
	"os/exec"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// start returns a process that is not reaped until the test ends.
func start(t *testing.T) ID {
	command := exec.Command("sleep", "900")
	require.NoError(t, command.Start())
	t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})
	id, err := Identify(command.Process.Pid)
	require.NoError(t, err)
	return id
}

func TestEndWaitsAndAZombieIsNotAlive(t *testing.T) {
	id := start(t)
	assert.True(t, id.Alive())
	require.NoError(t, id.End(t.Context(), syscall.SIGKILL))
	assert.False(t, id.Alive())
	assert.NoError(t, id.End(t.Context(), syscall.SIGKILL))
}

func TestAnotherProcessWithThePidIsLeftAlone(t *testing.T) {
	id := start(t)
	for _, other := range []ID{{Pid: id.Pid, Birth: "earlier"}, {}} {
		assert.False(t, other.Alive())
		require.NoError(t, other.End(t.Context(), syscall.SIGKILL))
	}
	assert.True(t, id.Alive())
}

func TestEndGivesUpWithItsContext(t *testing.T) {
	id := start(t)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.Error(t, id.End(ended, syscall.SIGCONT))
	assert.True(t, id.Alive())
}

func TestAProcessStaysDeadWhileItIsReaped(t *testing.T) {
	for range 200 {
		command := exec.Command("sleep", "900")
		require.NoError(t, command.Start())
		id, err := Identify(command.Process.Pid)
		require.NoError(t, errors.Join(err, id.End(t.Context(), syscall.SIGKILL)))
		var reaped atomic.Bool
		go func() {
			_ = command.Wait()
			reaped.Store(true)
		}()
		for !reaped.Load() {
			require.False(t, id.Alive())
		}
	}
}
