package drivertest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/base/home"
	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

const (
	// patience only turns a hang into a failure.
	patience = 5 * time.Minute
	poll     = 10 * time.Millisecond
	nodeName = "suite"
	warmPool = 2
)

// HostSecret is the value of a variable that the stack has, and no sandbox may.
const HostSecret = "the-hosts-own-secret"

// Stack is all of Godel's services around one backend, in a child process.
type Stack struct {
	Client *client.Client
	Node   api.Node
	// StateDir is the stack's GODEL_HOME. UserHome is its HOME, whose .local/bin is on its PATH.
	StateDir, UserHome string

	options Options
	logPath string
	// tempDir has a short path, since sockets go in it.
	tempDir string
	command *exec.Cmd
	exited  chan struct{}
}

func newStack(t *testing.T, options Options) *Stack {
	require.NotEmpty(t, guestProgram, "TestMain must call drivertest.Main")
	dir := gittest.Folder(t)
	s := &Stack{StateDir: dir.Path("state"), UserHome: dir.Path("home"), logPath: dir.Path("log"), options: options}
	require.NoError(t, os.Mkdir(s.UserHome, 0o700))
	var err error
	s.tempDir, err = os.MkdirTemp("", "godel-")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, errors.Join(os.RemoveAll(s.tempDir), hosttest.RemoveAll(s.StateDir))) })
	t.Cleanup(func() { s.close(t) })
	require.NoError(t, s.start())
	announced, _ := s.home().Stack()
	s.Client = client.New(announced.URL, announced.Token)
	s.Client.HTTP = &http.Client{Transport: &http.Transport{DialContext: s.dial, MaxIdleConnsPerHost: 64}}
	s.Client.Patience = patience
	health, err := s.Client.Health(t.Context())
	require.NoError(t, err)
	require.Len(t, health.Nodes, 1)
	s.Node = health.Nodes[0]
	return s
}

func (s *Stack) home() home.Home { return home.Home(s.StateDir) }

// DriverDir is the driver's Settings.Dir.
func (s *Stack) DriverDir() string { return filepath.Join(s.home().NodeDir(nodeName), "driver") }

// dial follows the gateway to another port, since its own is anyone's while it is down.
func (s *Stack) dial(ctx context.Context, network, _ string) (net.Conn, error) {
	announced, running := s.home().Stack()
	if !running {
		return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
	}
	return new(net.Dialer).DialContext(ctx, network, strings.TrimPrefix(announced.URL, "http://"))
}

// start returns when the stack serves.
func (s *Stack) start() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	log, err := os.OpenFile(s.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	command := exec.Command(self)
	command.Env = append(gittest.Env(),
		guestVariable+"="+guestProgram, "GODEL_HOME="+s.StateDir, "GODEL_NODE="+nodeName, "GODEL_WARM_POOL="+strconv.Itoa(warmPool),
		"HOME="+s.UserHome, "PATH="+s.UserHome+"/.local/bin:"+os.Getenv("PATH"), "TMPDIR="+s.tempDir, "API_TOKEN="+HostSecret)
	// In a group of its own the stack outlives a Ctrl-C, and cleans up when its input ends.
	command.Stdout, command.Stderr, command.SysProcAttr = log, log, &syscall.SysProcAttr{Setpgid: true}
	if _, err := command.StdinPipe(); err != nil {
		return err
	}
	if s.options.Prepare != nil {
		s.options.Prepare(command)
	}
	if err := command.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.command, s.exited = command, exited
	go func() {
		_ = command.Wait()
		close(exited)
	}()
	for deadline := time.Now().Add(patience); s.running() && time.Now().Before(deadline); time.Sleep(poll) {
		if _, serves := s.home().Stack(); serves {
			return nil
		}
	}
	return errors.Join(errors.New("the stack did not start"), s.end(syscall.SIGKILL))
}

func (s *Stack) running() bool {
	select {
	case <-s.exited:
		return false
	default:
		return s.command != nil
	}
}

// end returns when the stack's process has exited.
func (s *Stack) end(signal syscall.Signal) error {
	_ = s.command.Process.Signal(signal)
	select {
	case <-s.exited:
	case <-time.After(patience):
		// This makes it say where it hangs.
		_ = s.command.Process.Signal(syscall.SIGQUIT)
		<-s.exited
	}
	if state := s.command.ProcessState; signal != syscall.SIGKILL && !state.Success() {
		return fmt.Errorf("the stack ended with %s", state)
	}
	return nil
}

func (s *Stack) close(t *testing.T) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if s.Client != nil && (assert.True(t, s.running(), "the stack has died") || s.start() == nil) {
		assert.NoError(t, stopAll(ctx, s.Client))
		s.Client.Close()
	}
	if s.running() {
		assert.NoError(t, s.end(syscall.SIGTERM))
	}
	assert.Empty(t, s.options.Sweep(s), "left behind by the backend")
	copies, _ := filepath.Glob(filepath.Join(s.tempDir, "godel-work-*"))
	assert.Empty(t, copies, "left behind by saves that were killed")
	for _, dir := range []string{"sandboxes", "output"} {
		left, _ := os.ReadDir(filepath.Join(s.home().NodeDir(nodeName), dir))
		assert.Empty(t, left, "left behind in the node's %s", dir)
	}
	// A stack that was killed had no exit code with which to report a race.
	log, _ := os.ReadFile(s.logPath)
	assert.Zero(t, strings.Count(string(log), "DATA RACE"), "races in the stack")
	if t.Failed() {
		t.Logf("the stack's log:\n%s", log)
	}
}

// residentMemory is how much memory the stack's process has now.
func (s *Stack) residentMemory() (api.Size, error) {
	pid := strconv.Itoa(s.command.Process.Pid)
	var ignored, resident api.Size
	if pages, err := os.ReadFile("/proc/" + pid + "/statm"); err == nil {
		_, err = fmt.Sscan(string(pages), &ignored, &resident)
		return resident * api.Size(os.Getpagesize()), err
	}
	kilobytes, err := exec.Command("ps", "-o", "rss=", "-p", pid).Output()
	if err == nil {
		_, err = fmt.Sscan(string(kilobytes), &resident)
	}
	return resident * api.KiB, err
}
