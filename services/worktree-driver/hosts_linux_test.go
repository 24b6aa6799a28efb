package worktree

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/pkg/driver/drivertest"
)

func TestIsolationProcess(t *testing.T) {
	t.Parallel()
	drivertest.Run(t, suite(api.IsolationProcess, confinementCases, rootCases, hostPathCases, renameCases, hangCases))
}

// lackVariable names what a stack's process takes from itself, in namespaces of its own.
const (
	lackVariable     = "GODEL_TEST_HOST_LACKS"
	lacksCgroups     = "cgroups"
	lacksConfinement = "confinement"
)

func restrictHost() error {
	lack := os.Getenv(lackVariable)
	if lack == "" {
		return nil
	}
	if mapping, _ := os.ReadFile("/proc/self/uid_map"); !strings.HasSuffix(string(mapping), " 1\n") {
		return errors.New("not in a user namespace of its own, so this would change the real host")
	}
	if lack == lacksCgroups {
		return unix.Mount("tmpfs", "/sys/fs/cgroup", "tmpfs", unix.MS_RDONLY, "")
	}
	return os.WriteFile("/proc/sys/user/max_user_namespaces", []byte("0"), 0)
}

func runOnHostWithout(t *testing.T, lack string, isolation api.Isolation, run func(*drivertest.T)) {
	t.Parallel()
	nest := func(command *exec.Cmd) {
		command.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS
		command.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		command.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
		command.Env = append(command.Env, lackVariable+"="+lack)
	}
	// A host that only restricts user namespaces lets one be made, and then grants nothing in it.
	trial := exec.Command("unshare", "--mount", "true")
	trial.SysProcAttr = new(syscall.SysProcAttr)
	nest(trial)
	err := trial.Run()
	hosttest.Require(t, err == nil, fmt.Sprintf("user namespaces (%v)", err), "follow the advice of `godel doctor`")

	options := suite(isolation, []drivertest.Case{{Name: "SaysSo", Run: run}})
	options.Prepare = nest
	drivertest.RunExtra(t, options)
}

func TestHostWithoutCgroups(t *testing.T) {
	runOnHostWithout(t, lacksCgroups, api.IsolationProcess, func(t *drivertest.T) {
		job := t.Job(api.Spawn{Command: []string{"echo", "confined"}})
		assert.Equal(t, "confined\n", job.Stdout)
		assert.Equal(t, api.Limits{CPU: api.Unenforced, Memory: api.Unenforced, Pids: api.Unenforced, Disk: api.Monitored}, job.Limits)
		assert.Contains(t, t.Node.Capabilities.LimitsAdvice, "systemd")
		// This host has only one id, too.
		assert.Contains(t, t.Node.Capabilities.UsersAdvice, "too few ids")
		sudo := t.Job(api.Spawn{Command: []string{"sudo", "true"}})
		assert.Equal(t, 1, sudo.ExitCode)
		assert.Contains(t, sudo.Stderr, "godel doctor")
	})
}

func TestHostThatForbidsConfinement(t *testing.T) {
	runOnHostWithout(t, lacksConfinement, api.IsolationNone, func(t *drivertest.T) {
		_, err := t.Client.Spawn(t.Context(), api.Spawn{}, client.SpawnOptions{})
		message := t.Refused(err, api.CodeUnsupported, "isolation")
		for _, part := range []string{"user namespaces are turned off", "sysctl -w user.max_user_namespaces", "isolation none"} {
			assert.Contains(t, message, part)
		}
		assert.Equal(t, "plain\n", t.Job(api.Spawn{Command: []string{"echo", "plain"}}).Stdout)
	})
}
