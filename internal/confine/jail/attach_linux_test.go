package jail

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/testkit/hosttest"
)

func TestAMountIsClosedOnceItsLastWriterHasGone(t *testing.T) {
	filesystem, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	hosttest.Require(t, err == nil, "root, to make a mount", "run the tests with sudo")
	defer unix.Close(filesystem)
	require.NoError(t, unix.FsconfigCreate(filesystem))
	tree, err := unix.Fsmount(filesystem, unix.FSMOUNT_CLOEXEC, 0)
	require.NoError(t, err)
	defer unix.Close(tree)
	create := func() (int, error) {
		return unix.Openat(tree, "file", unix.O_CREAT|unix.O_WRONLY|unix.O_CLOEXEC, 0o644)
	}
	writer, err := create()
	require.NoError(t, err)
	require.ErrorIs(t, unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: readOnly}), unix.EBUSY)

	time.AfterFunc(10*time.Millisecond, func() { _ = unix.Close(writer) })
	require.NoError(t, makeReadOnly(tree, ""))
	_, err = create()
	require.ErrorIs(t, err, unix.EROFS)
}
