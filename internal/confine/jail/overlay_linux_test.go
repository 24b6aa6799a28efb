package jail

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/testkit/hosttest"
)

func TestAnOverlayOnAFullDiskFailsAndIsNeverReadOnly(t *testing.T) {
	disk, lower := t.TempDir(), t.TempDir()
	hosttest.Require(t, unix.Mount("tmpfs", disk, "tmpfs", 0, "nr_inodes=32") == nil, "root, to make a mount", "run the tests with sudo")
	defer func() { assert.NoError(t, unix.Unmount(disk, unix.MNT_DETACH)) }()
	t.Chdir(t.TempDir())
	require.NoError(t, os.Symlink("/proc/self/fd", stagedDescriptors))
	overlay, filler := &Overlay{Lower: []string{lower}, Upper: filepath.Join(disk, "upper"), Work: filepath.Join(disk, "work")}, filepath.Join(disk, "filler")
	for _, dir := range []string{overlay.Upper, overlay.Work, filler} {
		require.NoError(t, os.Mkdir(dir, 0o700))
	}
	for number, err := 0, error(nil); err == nil; number++ {
		err = os.WriteFile(filepath.Join(filler, strconv.Itoa(number)), nil, 0o600)
	}
	s := &server{Config: Config{OwnKernel: true}}
	_, err := s.mountOverlay(overlay, jailIDs{})
	require.ErrorIs(t, err, unix.ENOSPC)

	require.NoError(t, os.RemoveAll(filler))
	tree, err := s.mountOverlay(overlay, jailIDs{})
	require.NoError(t, err)
	defer unix.Close(tree)
	assert.NoError(t, unix.Mkdirat(tree, "new", 0o700))
}
