package worktree

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

func (r *rig) startOnOverlay() *box {
	return r.start(confined, driver.Workspace{Checkout: r.checkout(), Branch: "work", GitConfig: "[user]\n"})
}

// watchUnmount returns what reports whether the workspace's overlay has been unmounted.
func (b *box) watchUnmount() func() bool {
	found, err := b.driver.find(b.name)
	require.NoError(b, err)
	events, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	require.NoError(b, err)
	b.Cleanup(func() { _ = unix.Close(events) })
	// Every watch gets IN_UNMOUNT, and nothing moves this folder.
	_, err = unix.InotifyAddWatch(events, fmt.Sprintf("/proc/%d/root%s", found.Process.Pid, api.Workspace), unix.IN_MOVE_SELF)
	require.NoError(b, err)
	return func() bool {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(events), Events: unix.POLLIN}}, 0)
		return ready > 0
	}
}

func TestAnOverlayIsUnmountedAfterItsSandboxHasEnded(t *testing.T) {
	r := newRig(t)
	b := r.startOnOverlay()
	unmounted := b.watchUnmount()
	require.NoError(t, r.driver.Kill(t.Context(), b.name))
	assert.False(t, unmounted(), "the end has waited for a sync")
	require.NoError(t, r.driver.Destroy(t.Context(), b.name))
	r.until("it is unmounted", unmounted)
	left, err := os.ReadDir(r.driver.trash.dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestReviveAndCloseUnmountAtOnce(t *testing.T) {
	r := newRig(t)
	b := r.startOnOverlay()
	unmounted := b.watchUnmount()
	b.revive()
	r.until("Revive has unmounted it", unmounted)

	unmounted = b.watchUnmount()
	require.NoError(t, r.driver.Kill(t.Context(), b.name))
	r.restart()
	r.until("Close has unmounted it", unmounted)
}
