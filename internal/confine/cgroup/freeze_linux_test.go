package cgroup_test

import (
	"context"
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/confine/cgroup"
	"godel.dev/godel/internal/testkit/hosttest"
)

// ownUnified is this process's group on v2, even where the controllers are on v1.
func ownUnified() string {
	membership, _ := os.ReadFile("/proc/self/cgroup")
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	var unifiedMounts strings.Builder
	for line := range strings.Lines(string(mounts)) {
		if strings.Contains(line, " - cgroup2 ") {
			unifiedMounts.WriteString(line)
		}
	}
	return cgroup.Locate(string(membership), unifiedMounts.String()).Dirs[cgroup.Pids]
}

// The backend's tests freeze with the host's controllers. Freezing on v2 needs none.
func TestFreezeOnV2(t *testing.T) {
	own := ownUnified()
	group := cgroup.Group{Unified: true, Dirs: map[string]string{cgroup.Pids: filepath.Join(own, "godel-test-"+rand.Text())}}
	hosttest.Require(t, own != "" && os.Mkdir(group.Dirs[cgroup.Pids], 0o755) == nil, "a cgroup v2 of its own", "run the tests with sudo")
	t.Cleanup(func() {
		assert.NoError(t, group.Remove(context.Background()))
		assert.NoDirExists(t, group.Dirs[cgroup.Pids])
	})
	require.NoError(t, os.Mkdir(cgroup.PidsDir(group), 0o755))
	require.NoError(t, cgroup.Write(cgroup.PidsDir(group), "cgroup.type", "threaded"))
	start := func() int {
		sleeper := exec.Command("sleep", "900")
		require.NoError(t, sleeper.Start())
		t.Cleanup(func() { _, _ = sleeper.Process.Kill(), sleeper.Wait() })
		require.NoError(t, cgroup.Write(cgroup.PidsDir(group), "cgroup.procs", sleeper.Process.Pid))
		return sleeper.Process.Pid
	}

	guest := start()
	require.NoError(t, group.Freeze(t.Context(), guest))
	assert.NoDirExists(t, cgroup.FrozenDir(group), "there was nothing to freeze")
	require.NoError(t, group.Thaw())

	var commands []string
	for round := range 3 {
		if round < 2 {
			commands = append(commands, strconv.Itoa(start()))
		}
		require.NoError(t, group.Freeze(t.Context(), guest))
		assert.True(t, cgroup.IsFrozen(group))
		assert.ElementsMatch(t, commands, cgroup.ReadFields(cgroup.FrozenDir(group), cgroup.ThreadsFile(group)))
		require.NoError(t, group.Thaw())
		assert.Equal(t, []string{"0"}, cgroup.ReadFields(cgroup.FrozenDir(group), "cgroup.freeze"))
	}
}
