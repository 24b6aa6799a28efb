package guest_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/guest"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/pkg/api"
)

const (
	patience = 30 * time.Second
	poll     = 2 * time.Millisecond
)

// TestMain lets the test binary stand in for the guest's executable.
func TestMain(m *testing.M) {
	switch {
	case len(os.Args) == 4 && os.Args[1] == "serve":
		// The inherited descriptor stays open, to show that commands do not get it.
		inherited := os.NewFile(3, "listener")
		listener, err := net.FileListener(inherited)
		if err == nil {
			err = guest.Serve(listener, guest.Config{Key: []byte(os.Args[2]), Workspace: os.Args[3]})
		}
		fmt.Fprintln(os.Stderr, err, inherited.Close())
		os.Exit(1)
	case len(os.Args) == 2 && os.Args[1] == "linger":
		fmt.Println(os.Getpid())
		time.Sleep(time.Hour)
	case len(os.Args) == 2 && os.Args[1] == "sync":
		os.Exit(slowTool())
	}
	os.Exit(m.Run())
}

// sandbox is a guest in a child process, and a connection to it.
type sandbox struct {
	*guestclient.Client
	t         *testing.T
	ctx       context.Context
	process   *os.Process
	key       []byte
	socket    string
	workspace string
}

func startUnclaimed(t *testing.T) *sandbox {
	t.Helper()
	// A socket's path is short, and t.TempDir's is not.
	folder, err := os.MkdirTemp("", "guest")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	folder, err = filepath.EvalSymlinks(folder)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	s := &sandbox{t: t, ctx: ctx, key: []byte(rand.Text()), socket: folder + "/socket", workspace: folder + "/checkout"}

	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: s.socket})
	require.NoError(t, err)
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	inherited, err := listener.File()
	require.NoError(t, err)
	defer inherited.Close()
	self, err := os.Executable()
	require.NoError(t, err)
	// The shell gives the guest a umask and ignored signals that commands must not inherit.
	child := exec.Command("sh", "-c", `umask 077; trap '' HUP INT QUIT TSTP USR1; exec "$@"`, "sh",
		self, "serve", string(s.key), s.workspace)
	child.Env = append(os.Environ(), "GUEST_ONLY=1", "GORACE=halt_on_error=1")
	child.ExtraFiles, child.Stderr = []*os.File{inherited}, os.Stderr
	require.NoError(t, child.Start())
	s.process = child.Process
	t.Cleanup(func() {
		if s.Client != nil {
			_ = s.KillAll(ctx, api.ReasonRequested, 0)
			_ = s.Close()
		}
		_ = child.Process.Kill()
		_ = child.Wait()
		guest.KillTagged(s.key)
	})
	s.Client, err = s.dial(s.key)
	require.NoError(t, err)
	require.NoError(t, os.Mkdir(s.workspace, 0o755))
	return s
}

func start(t *testing.T) *sandbox {
	t.Helper()
	s := startUnclaimed(t)
	env := map[string]string{"PATH": os.Getenv("PATH"), "FIRST": "claim", "SECOND": "claim"}
	require.NoError(t, s.Claim(s.ctx, guestclient.Identity{SandboxID: "sandbox", Env: env}))
	return s
}

func (s *sandbox) dial(key []byte) (*guestclient.Client, error) {
	conn, err := net.Dial("unix", s.socket)
	if err != nil {
		return nil, err
	}
	return guestclient.New(s.ctx, conn, key)
}

func shell(script string) []string { return []string{"sh", "-c", script} }

func (s *sandbox) exec(request api.Exec) *guestclient.Output {
	s.t.Helper()
	output, err := s.Exec(s.ctx, request)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = output.Close() })
	return output
}

type result struct {
	stdout, stderr string
	exit           api.Exit
}

func (s *sandbox) run(request api.Exec) result {
	s.t.Helper()
	return s.rest(s.exec(request))
}

func (s *sandbox) rest(output *guestclient.Output) result {
	s.t.Helper()
	streams := map[frame.Kind]*strings.Builder{frame.Stdout: {}, frame.Stderr: {}}
	for {
		kind, data, err := output.Next()
		if errors.Is(err, io.EOF) {
			return result{streams[frame.Stdout].String(), streams[frame.Stderr].String(), output.Exit()}
		}
		require.NoError(s.t, err)
		streams[kind].Write(data)
	}
}

// until returns the output up to the piece that completes marker.
func (s *sandbox) until(output *guestclient.Output, marker string) string {
	s.t.Helper()
	var seen strings.Builder
	for !strings.Contains(seen.String(), marker) {
		_, data, err := output.Next()
		require.NoError(s.t, err, "after %q", seen.String())
		seen.Write(data)
	}
	return seen.String()
}

func (s *sandbox) wait(id string) api.Exit {
	s.t.Helper()
	exit, err := s.Wait(s.ctx, id)
	require.NoError(s.t, err)
	return exit
}

func requireCode(t *testing.T, code api.Code, err error) {
	t.Helper()
	require.Error(t, err)
	require.Equal(t, code, api.AsError(err).Code, err.Error())
}
