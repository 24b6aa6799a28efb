package worktree

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/backend/statefile"
	"godel.dev/godel/internal/base/sparse"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

func mountImage(t *testing.T, image string) string {
	dir := t.TempDir()
	err := exec.Command("mount", "-o", "loop,commit=600", image, dir).Run()
	hosttest.Require(t, err == nil, "a loop device", "run the tests with sudo, on a host that has /dev/loop-control")
	t.Cleanup(func() { assert.NoError(t, exec.Command("umount", "--lazy", dir).Run()) })
	return dir
}

// A copy of a loop device's file is what its disk would hold after a power cut.
func TestWhatWasSyncedSurvivesAPowerCut(t *testing.T) {
	t.Parallel()
	if os.Getenv(rerunVariable) != "" {
		t.Skip("only root can mount a loop device, and the first run has")
	}
	hosttest.RequireProgram(t, "mkfs.ext4", "e2fsprogs")
	image := filepath.Join(t.TempDir(), "image")
	require.NoError(t, exec.Command("mkfs.ext4", "-q", image, "64M").Run())
	disk := mountImage(t, image)
	r := rigIn(t, filepath.Join(disk, "rig"))
	b := r.startOnOverlay()
	r.driver.syncer.Wait()
	b.sh("echo precious > file; sync file .")
	require.NoError(t, sparse.Copy(image+".cut", image))

	dir := r.driver.instanceDir(b.name)
	cut := mountImage(t, image+".cut") + strings.TrimPrefix(dir, disk)
	for _, name := range []string{"upper/workspace/file", statefile.Journal, statefile.Backup, homeGitConfig, "branch/workspace/.git/HEAD", "branch/workspace/.git/refs/heads/work"} {
		written, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		kept, _ := os.ReadFile(filepath.Join(cut, name))
		assert.Equal(t, string(written), string(kept), name)
	}
}

// restartWith rewrites some of an instance's state files while no driver runs.
func (b *box) restartWith(damage func(string) string, names ...string) {
	require.NoError(b, b.driver.Close())
	for _, name := range names {
		path := filepath.Join(b.driver.instanceDir(b.name), name)
		content, err := os.ReadFile(path)
		require.NoError(b, err)
		require.NoError(b, os.WriteFile(path, []byte(damage(string(content))), 0o600))
	}
	b.open()
}

var damages = map[string]func(string) string{
	"half":      func(state string) string { return state[:len(state)/2] },
	"empty":     func(string) string { return "" },
	"last line": func(state string) string { return state[:strings.LastIndexByte(state, '\n')] },
}

func TestATornStateIsRestored(t *testing.T) {
	for name, damage := range damages {
		t.Run(name, func(t *testing.T) {
			b := newRig(t).startOnOverlay()
			b.sh("echo precious > file")
			before := b.folders()
			b.restartWith(damage, statefile.Journal)
			assert.True(t, b.status().Bound)
			assert.Equal(t, before, b.folders())
			b.revive()
			assert.Equal(t, "?? file", b.sh("git status --porcelain"))
		})
	}
}

func TestFilesOutlastTheirState(t *testing.T) {
	for name, damage := range damages {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			b := r.startOnOverlay()
			b.sh("echo precious > ~/file")
			before, err := r.driver.find(b.name)
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, before.Process.End(context.Background(), syscall.SIGKILL)) })
			b.restartWith(damage, statefile.Journal, statefile.Backup)
			require.NoError(t, r.driver.Kill(t.Context(), b.name))
			if len(before.Cgroup.Dirs) > 0 {
				assert.False(t, before.Process.Alive())
			}
			assert.True(t, b.status().Bound)
			assert.False(t, b.status().Untouched)
			assert.ErrorContains(t, r.driver.Revive(t.Context(), b.name, nil), "damaged")
			assert.Equal(t, driver.Folder{Path: api.Workspace, InRoot: api.Workspace}, b.folders()[api.Workspace])
			assert.FileExists(t, b.written(driver.HomePath+"/file"))
		})
	}
}

func TestOnlyAnInstanceWithItsOwnWorkspaceIsBound(t *testing.T) {
	r := newRig(t)
	owner, companion := r.start(confined, driver.Workspace{}), r.create(confined)
	_, err := r.driver.BindBeside(t.Context(), companion.name, owner.name)
	require.NoError(t, err)
	companion.connect()
	companion.sh("echo scratch > /tmp/file")
	bound := map[*box]bool{owner: true, companion: false, r.create(confined): false, r.create(unconfined): false, r.start(unconfined, driver.Workspace{}): true}
	for range 2 {
		for b, wanted := range bound {
			assert.Equal(t, wanted, b.status().Bound)
		}
		r.restart()
	}
}
