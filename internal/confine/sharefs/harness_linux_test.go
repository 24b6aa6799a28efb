package sharefs

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/testkit/hosttest"
)

const (
	// isolatedVariable is set in a test binary that has a mount namespace of its own.
	isolatedVariable = "GODEL_TEST_OWN_MOUNTS"
	// serverVariable turns the test binary into a server of that folder, on its standard input.
	serverVariable = "GODEL_TEST_SHARE"

	nobody = 65534
)

func TestMain(m *testing.M) {
	if dir := os.Getenv(serverVariable); dir != "" {
		if err := serveAsNobody(dir); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
		return
	}
	if os.Getenv(isolatedVariable) == "" {
		runtime.LockOSThread()
		again := exec.Command("/proc/self/exe", os.Args[1:]...)
		// One processor, as in the guest, is where a process that serves itself could deadlock.
		again.Env = append(os.Environ(), isolatedVariable+"=1", "GOMAXPROCS=1")
		again.Stdout, again.Stderr = os.Stdout, os.Stderr
		again.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS, Pdeathsig: unix.SIGKILL}
		if os.Geteuid() != 0 {
			again.SysProcAttr.Cloneflags = unix.CLONE_NEWUSER
			again.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
			again.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
		}
		if again.Start() == nil {
			if again.Wait() != nil {
				os.Exit(1)
			}
			return
		}
	}
	m.Run()
}

func serveAsNobody(dir string) error {
	conn, err := net.FileConn(os.Stdin)
	if err != nil {
		return err
	}
	if err := errors.Join(syscall.Setgid(nobody), syscall.Setuid(nobody)); err != nil {
		return err
	}
	return Serve(conn, []Share{{Path: dir, Writable: true}})
}

// host serves shares in this process, and can fail as a killed one does.
type host struct {
	shares []Share
	// loseReplies ends a connection after a first attempt at a change, in place of the reply.
	loseReplies atomic.Bool
	requests    atomic.Int64

	// up is held while there is no host.
	up    sync.Mutex
	conns []net.Conn
}

func newHost(t *testing.T, shares ...Share) *host {
	h := &host{shares: shares}
	t.Cleanup(func() { h.stop()() })
	return h
}

func (h *host) dial() (net.Conn, error) {
	h.up.Lock()
	defer h.up.Unlock()
	near, far := net.Pipe()
	h.conns = append(h.conns, far)
	go func() { _ = Serve(far, h.shares) }()
	return &watchedConn{Conn: near, host: h}, nil
}

func (h *host) stop() (start func()) {
	h.up.Lock()
	for _, conn := range h.conns {
		_ = conn.Close()
	}
	h.conns = nil
	return h.up.Unlock
}

type watchedConn struct {
	net.Conn
	host   *host
	doomed atomic.Bool
}

func (c *watchedConn) Write(frame []byte) (int, error) {
	message := decoder{bytes: frame[lengthSize:]}
	r := message.request(message.number())
	c.host.requests.Add(1)
	c.doomed.Store(c.host.loseReplies.Load() && r.op.writes() && !r.repeat)
	return c.Conn.Write(frame)
}

func (c *watchedConn) Read(buffer []byte) (int, error) {
	count, err := c.Conn.Read(buffer)
	if c.doomed.Load() {
		return 0, net.ErrClosed
	}
	return count, err
}

func mount(t *testing.T, dial func() (net.Conn, error), m Mount) string {
	t.Helper()
	hosttest.Require(t, os.Getenv(isolatedVariable) != "", "a mount namespace", "run as root or allow user namespaces")
	hosttest.Require(t, unix.Access("/dev/fuse", unix.R_OK|unix.W_OK) == nil, "/dev/fuse", "load the module fuse and allow its use")
	m.Target = t.TempDir()
	if m.IsFile {
		m.Target = filepath.Join(m.Target, "file")
		put(t, m.Target, "")
	}
	err := NewClient(dial).Mount(m)
	hosttest.Require(t, !errors.Is(err, unix.EPERM), "the right to mount", "run as root")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Unmount(m.Target, unix.MNT_DETACH)) })
	return m.Target
}

// volume returns a writable folder, its host and a mount of it.
func volume(t *testing.T) (dir string, h *host, mounted string) {
	dir = t.TempDir()
	h = newHost(t, Share{Path: dir, Writable: true})
	return dir, h, mount(t, h.dial, Mount{})
}

func requireOtherUsers(t *testing.T) {
	t.Helper()
	probe := t.TempDir()
	hosttest.Require(t, os.Chown(probe, nobody, nobody) == nil, "other users", "run as root")
}

// hostAsNobody returns a writable folder, and a dial that starts a server of it without root.
func hostAsNobody(t *testing.T) (dir string, dial func() (net.Conn, error)) {
	requireOtherUsers(t)
	dir = t.TempDir()
	shell(t, dir, fmt.Sprintf("chown %d:%[1]d .; chmod 755 . ..", nobody))
	return dir, func() (net.Conn, error) {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return nil, err
		}
		near, far := os.NewFile(uintptr(pair[0]), "near"), os.NewFile(uintptr(pair[1]), "far")
		defer near.Close()
		defer far.Close()
		// The server ends with its connection, at the latest when this process does.
		server := exec.Command("/proc/self/exe")
		server.Env, server.Stdin = []string{serverVariable + "=" + dir}, far
		if err := server.Start(); err != nil {
			return nil, err
		}
		return net.FileConn(near)
	}
}

// script enters dir only after the exec, as Mount demands.
func script(dir, text string) *exec.Cmd {
	command := exec.Command("sh", "-euc", `cd "$0"; `+text, dir)
	command.Env = append(os.Environ(), "LC_ALL=C", "GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_SYSTEM=/dev/null")
	return command
}

func shell(t *testing.T, dir, text string) string {
	t.Helper()
	return outputOf(t, script(dir, text))
}

// shellAs runs text as a user, whose group has the next number.
func shellAs(t *testing.T, user uint32, dir, text string) string {
	t.Helper()
	command := script(dir, text)
	command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user + 1}}
	return outputOf(t, command)
}

func outputOf(t *testing.T, command *exec.Cmd) string {
	t.Helper()
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

func put(t *testing.T, path, content string) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
}

func get(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func openFile(t *testing.T, path string, flags int) *os.File {
	t.Helper()
	f, err := os.OpenFile(path, flags, 0o644)
	require.NoError(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, 20*time.Second, time.Millisecond)
}
