package remote

import (
	"context"
	"crypto/rand"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

func TestGuestAnswersOnlyItsDriverAndOnlyWhileStarted(t *testing.T) {
	programs, remove, err := hosttest.BuildPrograms("godel-guest")
	require.NoError(t, err)
	defer remove()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, free.Close())
	ctx, key, dir, address := t.Context(), []byte(rand.Text()), t.TempDir(), free.Addr().String()
	arguments := append(Arguments(key, address, dir), "annex")
	assert.NotContains(t, arguments, string(key))
	process := exec.CommandContext(ctx, filepath.Join(programs, "godel-guest"), arguments...)
	process.Stderr, process.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, process.Start())
	t.Cleanup(func() { _ = process.Wait() })
	dial := func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "tcp", address) }

	guest, stranger := New(dial, key), New(dial, []byte("another sandbox's key"))
	guest.Places = map[string]string{api.Workspace: t.TempDir()}
	defer guest.Close()
	assert.True(t, api.HasCode(stranger.Start(ctx), api.CodeUnavailable), "the first to call does not get to choose the key")
	status, err := guest.Status(ctx)
	require.NoError(t, err)
	assert.False(t, status.Running)

	require.NoError(t, guest.Start(ctx))
	assert.True(t, api.HasCode(stranger.Start(ctx), api.CodeUnauthenticated))
	conn, err := guest.Dial(ctx)
	require.NoError(t, err)
	client, err := guestclient.New(ctx, conn, key)
	require.NoError(t, err)
	require.NoError(t, client.Claim(ctx, guestclient.Identity{SandboxID: "sb-1"}))
	output, err := client.Exec(ctx, api.Exec{Command: []string{"sh", "-c", "echo $$; exec sleep 900"}, Workdir: dir})
	require.NoError(t, err)
	_, pid, err := output.Next()
	require.NoError(t, err)
	stat := "/proc/" + string(pid[:len(pid)-1]) + "/stat"
	becomes := func(state string) {
		require.Eventually(t, func() bool {
			content, _ := os.ReadFile(stat)
			matches, _ := filepath.Match(state, string(content))
			return matches
		}, time.Minute, time.Millisecond)
	}
	require.NoError(t, guest.Pause(ctx, true))
	becomes("*) T *")
	require.NoError(t, guest.Pause(ctx, false))
	becomes("*) S *")

	require.NoError(t, guest.Kill(ctx))
	becomes("")
	_, _, err = output.Next()
	assert.NotErrorIs(t, err, io.EOF, "the guest is lost, and no exit is reported")
	_, err = guest.Dial(ctx)
	assert.True(t, api.HasCode(err, api.CodeUnavailable))
	require.NoError(t, guest.Revive(ctx))
	status, err = guest.Status(ctx)
	require.NoError(t, err)
	assert.True(t, status.Running)
}
