package compat

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/base/home"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/tests/setup"
)

// patience is for one command, on a busy machine.
const patience = 5 * time.Minute

// stack is an installation of Godel, used through its programs.
type stack struct {
	dir  string
	home home.Home
	// user is nil for root.
	user *hosttest.User
}

// The users who run a stack.
const (
	asRoot = "root"
	asUser = "user"
)

// newStack starts nothing. When the test ends, `godel down` must leave nothing running.
func newStack(t *testing.T, mode string) *stack {
	s := &stack{}
	if mode == asUser {
		s.user = hosttest.NewUser(t)
		s.dir = s.user.Home
	} else {
		s.dir = t.TempDir()
	}
	s.home = home.Home(filepath.Join(s.dir, "state"))
	t.Cleanup(func() { s.down(t) })
	return s
}

func (s *stack) driverDir() string { return filepath.Join(s.home.NodeDir("local"), "driver") }

// try returns the standard output of godel with those arguments.
func (s *stack) try(args ...string) (string, error) {
	words := []string{"prlimit", fmt.Sprintf("--rttime=%d:", hosttest.Mark(s.dir)), filepath.Join(binaries, "godel")}
	if s.user != nil {
		words = slices.Concat(s.user.Launcher(), words)
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	command := exec.CommandContext(ctx, words[0], slices.Concat(words[1:], args)...)
	command.Dir, command.Env = s.dir, []string{"GODEL_HOME=" + string(s.home), "HOME=" + s.dir, "PATH=" + os.Getenv("PATH"), "GODEL_WARM_POOL=1"}
	return output(command)
}

// output is setup.Output with an error that does not repeat the script.
func output(command *exec.Cmd) (string, error) {
	printed, err := setup.Output(command)
	if err != nil {
		return "", fmt.Errorf("%s", strings.TrimPrefix(err.Error(), command.String()+": "))
	}
	return printed, nil
}

func (s *stack) godel(t *testing.T, args ...string) string {
	t.Helper()
	printed, err := s.try(args...)
	require.NoError(t, err, "godel %.40q", args)
	return printed
}

func (s *stack) down(t *testing.T) {
	_, err := s.try("down", "--grace", "0")
	assert.NoError(t, err)
	// A process that has been told to end may take a moment.
	assert.EventuallyWithT(t, func(t *assert.CollectT) { assert.Empty(t, hosttest.MarkedProcesses(s.dir)) }, 10*time.Second, 20*time.Millisecond)
	for process := range hosttest.MarkedProcesses(s.dir) {
		assert.NoError(t, process.End(context.Background(), syscall.SIGKILL))
	}
	// A user's cgroups are checked when the user goes.
	assert.Empty(t, hosttest.RemoveStackCgroups(hostenv.CgroupName(s.driverDir())))
	if log, _ := os.ReadFile(s.home.LogFile()); t.Failed() {
		t.Logf("godeld.log:\n%s", log)
	}
}
