//go:build linux && amd64

package erofs_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/services/microvm-driver/internal/erofs"
)

func sh(t *testing.T, dir, script string) string {
	t.Helper()
	command := exec.Command("sh", "-ec", script)
	command.Dir = dir
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return strings.TrimSpace(string(output))
}

func folder(t *testing.T, script string) string {
	dir := t.TempDir()
	sh(t, dir, script)
	return dir
}

// unpack has erofs-utils check a tree's disk and read it out.
func unpack(t *testing.T, tree *erofs.Tree) (dir string, blocks int64) {
	hosttest.RequireProgram(t, "fsck.erofs", "erofs-utils")
	dir = t.TempDir()
	disk, err := os.Create(filepath.Join(dir, "disk"))
	require.NoError(t, err)
	var stat syscall.Stat_t
	require.NoError(t, errors.Join(tree.Write(t.Context(), disk), syscall.Fstat(int(disk.Fd()), &stat), disk.Close()))
	sh(t, dir, "fsck.erofs --preserve-perms --extract=out disk")
	return filepath.Join(dir, "out"), stat.Blocks
}

func TestLayersAreMerged(t *testing.T) {
	const common = `mkdir -p many; for n in $(seq 400); do echo $n > many/a-rather-long-name-$n; done; echo first > '!before the dots'
		: > empty; ln -s /nowhere link; truncate -s 50M holes; echo end >> holes; chmod 751 holes;`
	bottom := folder(t, common+"mkdir both remade; echo old | tee both/kept both/changed remade/old gone became-folder")
	top := folder(t, "mkdir both remade became-folder; echo new | tee both/changed remade/new; mknod gone c 0 0")
	require.NoError(t, syscall.Setxattr(top+"/remade", "user.overlay.opaque", []byte("y"), 0))
	require.NoError(t, syscall.Setxattr(top+"/both/changed", "user.note", []byte("kept"), 0))
	wanted := folder(t, common+"mkdir both remade became-folder; echo old > both/kept; echo new | tee both/changed remade/new")

	tree := erofs.NewTree(1000, 1000)
	require.NoError(t, tree.AddLayers("inside", erofs.Layers{Dirs: []string{top, bottom}}))
	dir, blocks := unpack(t, tree)
	assert.Equal(t, "751", sh(t, dir, fmt.Sprintf("diff -r --no-dereference inside %s; stat -c %%a inside/holes", wanted)))
	assert.Less(t, blocks*512, int64(4<<20), "holes take no room")
}

func TestOnlyPublicFilesAreShown(t *testing.T) {
	source := folder(t, "mkdir -p shut skipped; touch shut/file skipped/file secret; echo x > setuid; chmod 750 shut; chmod 640 secret; chmod 4755 setuid; chmod 755 .")
	read := func() *erofs.Tree {
		tree := erofs.NewTree(0, 0)
		require.NoError(t, tree.AddPublic([]string{source, "/no/such/folder"}, func(path string) bool { return filepath.Base(path) == "skipped" }))
		return tree
	}
	dir, _ := unpack(t, read())
	assert.Equal(t, "setuid", sh(t, dir+source, "ls"))

	before, stale := read().Digest(), read()
	assert.Equal(t, before, stale.Digest())
	sh(t, source, "rm setuid")
	assert.NotEqual(t, before, read().Digest())
	disk, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	require.NoError(t, err)
	defer disk.Close()
	assert.ErrorIs(t, stale.Write(t.Context(), disk), erofs.ErrChanged)
}
