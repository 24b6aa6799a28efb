package filesync

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
)

func (r *rig) trashed(report Report) string {
	require.Len(r.t, report.Trash, 1)
	return r.showFolder(report.Trash[0].Dir)
}

func (r *rig) requireEveryVersionKept() {
	r.set(local, "a=1 d/e/run=2 d/e/run:755 l>a f=3 stays=4")
	assert.Empty(r.t, r.sync().Trash)
	r.set(remote, "a=22 -d l>b f/g=5")
	first := r.sync()
	r.set(remote, "a=333")
	r.set(local, "stays=44")
	second := r.sync()
	r.bothHave("a=333 f/g=5 l>b stays=44")
	assert.Equal(r.t, "a=1 d/e/run=2 d/e/run:755 f=3 l>a", r.trashed(first))
	assert.ElementsMatch(r.t, []string{"a", "d/e/run", "f", "l"}, first.Trash[0].Paths)
	assert.Equal(r.t, "a=22", r.trashed(second))
}

func TestTheTrashKeepsEveryVersion(t *testing.T) { newRig(t).requireEveryVersionKept() }

func TestTheTrashMayBeOnAnotherFileSystem(t *testing.T) {
	r := newRig(t)
	var here, there syscall.Stat_t
	apart := syscall.Stat(r.top, &here) == nil && syscall.Stat("/dev/shm", &there) == nil && here.Dev != there.Dev
	hosttest.Require(t, apart, "a second file system", "mount a tmpfs at /dev/shm, and keep TMPDIR out of it")
	state, err := os.MkdirTemp("/dev/shm", "godel-test-")
	require.NoError(t, err)
	defer os.RemoveAll(state)
	r.config.StateDir = state
	r.requireEveryVersionKept()
}

func TestAnotherNameOfAFileDoesNotChangeTheTrash(t *testing.T) {
	r := newRig(t)
	r.set(local, "a=1")
	require.NoError(t, os.Link(r.path(local, "a"), filepath.Join(r.top, "outside")))
	r.sync()
	r.set(remote, "a=22")
	report := r.sync()
	require.NoError(t, os.WriteFile(filepath.Join(r.top, "outside"), []byte("later"), 0o644))
	assert.Equal(t, "a=1", r.trashed(report))
}

func TestWhatTheTrashCannotTakeStays(t *testing.T) {
	r := newRig(t)
	r.set(local, "a=1 b=2")
	r.sync()
	obstacle := filepath.Join(r.config.StateDir, trashDir)
	require.NoError(t, os.WriteFile(obstacle, nil, 0o600))
	r.set(remote, "a=11 -b c=3")
	report, err := r.try()
	require.NoError(t, err)
	require.Len(t, report.Problems, 2)
	assert.Contains(t, report.Problems[0].Reason, "cannot be put in the trash")
	assert.Equal(t, "a=1 b=2 c=3", r.show(local))

	require.NoError(t, os.Remove(obstacle))
	assert.Equal(t, "a=1 b=2", r.trashed(r.sync()))
	r.bothHave("a=11 c=3")
}

func TestTheTrashIsPruned(t *testing.T) {
	r := newRig(t)
	day := func(ago int) string {
		dir := filepath.Join(r.config.StateDir, trashDir, time.Now().UTC().AddDate(0, 0, -ago).Format(time.DateOnly), "pass")
		require.NoError(t, os.MkdirAll(dir, 0o700))
		return dir
	}
	old, recent := day(TrashDays+1), day(TrashDays-1)
	require.NoError(t, os.Chtimes(filepath.Join(r.config.StateDir, trashDir), time.Time{}, time.Unix(1, 0)))
	r.sync()
	assert.NoDirExists(t, old)
	assert.DirExists(t, recent)
}
