package worktree

import (
	"bytes"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/confine/cgroup"
	"godel.dev/godel/internal/testkit/hosttest"
)

// TestAsOrdinaryUser runs this package's other tests again, since without root the jail, the
// overlay and the cgroups all work differently.
func TestAsOrdinaryUser(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	hosttest.Require(t, os.Geteuid() == 0, "root, to become another user", "run the tests with sudo")
	t.Parallel()
	uid := unusedID()
	// Only root can enter a t.TempDir.
	home, err := os.MkdirTemp("", "godel-user-")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(home)) })
	err = os.Chown(home, uid, uid)
	hosttest.Require(t, err == nil, "a second user id", "run the tests outside a user namespace")
	self, err := os.Executable()
	require.NoError(t, err)
	// A program copies it, because a fork here while it was open for writing would make it busy.
	program := filepath.Join(home, "worktree.test")
	require.NoError(t, exec.Command("install", "-m", "755", self, program).Run())

	const joinCgroups = `for dir; do echo $$ > "$dir/cgroup.procs"; done; exec "$0" -test.v -test.skip="$SKIP" -test.timeout="$TIMEOUT"`
	command := exec.Command("sh", append([]string{"-ec", joinCgroups, program}, delegateCgroups(t, uid)...)...)
	command.Dir, command.Env = home, append(os.Environ(), "HOME="+home, "TMPDIR="+home, rerunVariable+"=1", "SKIP="+t.Name(), "TIMEOUT="+timeLeft(t).String())
	command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(uid)}}
	output, err := command.CombinedOutput()
	t.Logf("as uid %d:\n%s", uid, indent(output))
	require.NoError(t, err)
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

func unusedID() int {
	for {
		id := 40_000 + mathrand.IntN(20_000)
		if _, err := user.LookupId(strconv.Itoa(id)); err != nil {
			return id
		}
	}
}

// delegateCgroups gives the user v1 groups of their own. On v2 each stack would need a scope to
// itself, so the user goes without limits there.
func delegateCgroups(t *testing.T, uid int) (dirs []string) {
	own := cgroup.Own()
	if own.Unified {
		return nil
	}
	for _, dir := range hierarchies(own.Child("godel-test-" + rand.Text())) {
		if os.Mkdir(dir, 0o755) != nil {
			continue
		}
		t.Cleanup(func() { assert.Equal(t, []string{fmt.Sprint("the cgroup ", dir)}, removeCgroups(dir)) })
		for _, name := range []string{".", "tasks", "cgroup.procs"} {
			require.NoError(t, os.Chown(filepath.Join(dir, name), uid, uid))
		}
		dirs = append(dirs, dir)
	}
	return dirs
}
