package worktree

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
)

// TestAsOrdinaryUser runs this package's other tests again, since without root the jail, the
// overlay and the cgroups all work differently.
func TestAsOrdinaryUser(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	self, err := os.Executable()
	require.NoError(t, err)
	rerun := func(t *testing.T, user *hosttest.User, which string) {
		// A program copies it, because a fork here while it was open for writing would make it busy.
		program := filepath.Join(user.Home, "worktree.test")
		require.NoError(t, exec.Command("install", "-m", "755", self, program).Run())
		command := user.Command(program, "-test.v", which, "-test.timeout="+timeLeft(t).String())
		command.Env = append(command.Env, rerunVariable+"=1")
		output, err := command.CombinedOutput()
		t.Logf("as uid %d:\n%s", user.ID, indent(output))
		require.NoError(t, err)
	}
	t.Run("WithSubordinateIDs", func(t *testing.T) { rerun(t, hosttest.NewUser(t), "-test.skip=TestAsOrdinaryUser") })
	t.Run("WithOneID", func(t *testing.T) {
		user := hosttest.NewUser(t)
		user.DropSubordinateIDs()
		rerun(t, user, "-test.run=TestImage|TestIsolationProcess/(Users|Snapshot|Fork|Image|Volume|Home)")
	})
}

// indent keeps `go test` from taking the other run's lines for its own.
func indent(output []byte) []byte { return bytes.ReplaceAll(output, []byte("\n"), []byte("\n| ")) }

// timeLeft lets the other run time out first, and say where.
func timeLeft(t *testing.T) time.Duration {
	if deadline, set := t.Deadline(); set {
		return time.Until(deadline) * 9 / 10
	}
	return 0
}
