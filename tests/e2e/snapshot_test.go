package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

const writeMiB = "head -c 1048576 /dev/urandom > "

// storedFiles lists the store's files with their sizes.
func (s *stack) storedFiles() (sizes map[string]int64, total int64) {
	sizes = map[string]int64{}
	_ = filepath.WalkDir(s.home.Path("blobs", "snapshots", "teams"), func(path string, _ fs.DirEntry, _ error) error {
		if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
			sizes[path], total = info.Size(), total+info.Size()
		}
		return nil
	})
	return sizes, total
}

func (s *stack) snapshot(args ...string) string {
	s.t.Helper()
	printed := s.godel(append([]string{"snapshot", "create"}, args...)...)
	require.Regexp(s.t, `^sn-[0-9a-f]+\n$`, printed, "stdout must be the id alone")
	return strings.TrimSpace(printed)
}

func TestTryContinuationsAndGoBack(t *testing.T) {
	t.Parallel()
	s, source := upStack(t), gittest.New(t)
	id := s.spawn("--repo", source.Dir)
	s.sh(id, "echo an hour > work")
	saved := s.snapshot(id, "--name", "moment")
	s.fails(1, "already", "snapshot", "create", id, "--name", "moment")

	jobs := s.lines("fork", id, "-n", "3", "--label", "try", "--key", "once", "--", "sh", "-c", "echo try $GODEL_FORK_INDEX >> work")
	require.Len(t, jobs, 3)
	assert.Equal(t, jobs, s.lines("fork", id, "-n", "3", "--label", "try", "--key", "once", "--", "sh", "-c", "echo try $GODEL_FORK_INDEX >> work"))
	s.godel("wait", "--label", "try")
	assert.Contains(t, s.godel("diff", jobs[0], jobs[1]), "-try 0\n+try 1\n")
	assert.Contains(t, s.godel("diff", "moment", jobs[2]), "+try 2\n")
	assert.Equal(t, id, s.get(jobs[0]).Parent)

	s.godel("restore", id, s.get(jobs[1]).Snapshot)
	assert.Equal(t, "an hour\ntry 1\n", s.sh(id, "cat work"))
	s.godel("restore", id, "moment")
	assert.Equal(t, "an hour\n", s.sh(id, "cat work"))

	s.godel("down")
	assert.Equal(t, "an hour\n", s.godel("run", "--from", "moment", "--", "cat", "work"))
	assert.Equal(t, "an hour\n", s.godel("run", "--from", s.get(id).Snapshot, "--", "cat", "work"))
	assert.Equal(t, saved, parse[api.Snapshot](t, s.godel("snapshot", "get", "moment", "--verify", "--json")).ID)
	s.godel("snapshot", "rm", "moment")
	s.fails(1, "no snapshot", "spawn", "--from", "moment")
}

func TestStorageIsFreedOnlyWhenNothingNeedsIt(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s := upStack(t)
	s.godel("team", "set", "default", "--max-storage", "2560Ki")
	counted := func() api.Size { return parse[api.TeamStatus](t, s.godel("team", "get", "default", "--json")).Storage }
	needed, unneeded := s.spawn(), s.spawn()
	sum := s.sh(needed, writeMiB+"file; cksum file")
	s.sh(unneeded, writeMiB+"file")
	first, second := s.snapshot(needed), s.snapshot(unneeded)
	child := s.spawn("--from", first)
	s.sh(child, writeMiB+"more")
	s.fails(1, "max_storage", "snapshot", "create", child)
	s.fails(1, "max_storage", "fork", child)

	s.godel("snapshot", "rm", first, second)
	await(t, "the second to be collected", func() bool { return counted() < 1536*api.KiB })
	assert.Greater(t, counted(), api.MiB)
	last := s.snapshot(child)
	// The files of an end are stored whatever the limit, and count until they are discarded.
	s.godel("rm", "-f", needed, unneeded, child)
	s.fails(1, "max_storage", "spawn", "--from", last, "--", "true")
	s.godel("rm", "--discard", needed, unneeded, child)
	await(t, "the discarded files to be collected", func() bool { return counted() <= 2560*api.KiB })
	s.godel("snapshot", "get", last, "--verify")
	assert.Equal(t, sum, s.godel("run", "--ephemeral", "--from", last, "--", "cksum", "file"))

	s.godel("snapshot", "rm", last)
	await(t, "all to be collected", func() bool {
		_, total := s.storedFiles()
		return total < 4096 && counted() < 4096
	})
}

func TestADamagedSnapshotIsRefusedAndHarmsNothing(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s := upStack(t)
	id := s.spawn()
	s.sh(id, writeMiB+"file")
	damaged := s.snapshot(id)
	sum := s.sh(id, "echo later > later; cksum file later")
	sizes, _ := s.storedFiles()
	for path, size := range sizes {
		if size > 64<<10 {
			file, err := os.OpenFile(path, os.O_WRONLY, 0)
			require.NoError(t, err)
			_, err = file.WriteAt([]byte("damage"), size/2)
			require.NoError(t, err)
			require.NoError(t, file.Close())
		}
	}
	// The node may remember what it has just stored.
	s.endDaemon(syscall.SIGKILL)
	s.godel("up")

	s.fails(1, "damaged", "snapshot", "get", damaged, "--verify")
	s.fails(1, "damaged", "spawn", "--from", damaged)
	s.fails(1, "damaged", "restore", id, damaged)
	assert.Equal(t, 1, s.get(id).Generation)
	assert.Equal(t, sum, s.godel("run", "--from", s.snapshot(id), "--", "cksum", "file", "later"))
}

func TestACrashLeavesNoHalfSnapshot(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s := upStack(t)
	id := s.spawn()
	sum := s.sh(id, "head -c 200000000 /dev/urandom > file; cksum file")
	s.godel("exec", "-d", id, "--", "sh", "-c", untilReleased+"; touch went-on")
	creating := s.start("snapshot", "create", id)
	await(t, "the upload to begin", func() bool {
		_, total := s.storedFiles()
		return total > 0
	})
	s.endDaemon(syscall.SIGKILL)
	s.godel("up")
	snapshot := strings.TrimSpace(creating.succeed())
	assert.Len(t, parse[[]api.Snapshot](t, s.godel("snapshot", "ls", "--json")), 1)
	assert.Equal(t, sum, s.godel("run", "--from", snapshot, "--", "cksum", "file"))
	s.sh(id, "rm file; touch released; until [ -e went-on ]; do sleep 0.02; done")
}

func TestAnIdleSandboxResumesOnAnotherNode(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s, source := newSplit(t, true), gittest.New(t)
	id := s.spawn("--repo", source.Dir, "--idle-timeout", "1s")
	s.sh(id, "echo work > work; git add work; git commit -qm work; echo more >> work")
	await(t, "its snapshot", func() bool { return s.get(id).State == api.Paused && s.get(id).Snapshot != "" })
	s.running["worktree-driver"].kill()
	other := s.godeld(append([]string{"worktree-driver", "--node", "other", "--nats-url", "nats://" + s.natsAddress}, s.flags...)...)
	second := start(t, other)
	second.says("serving")
	await(t, "the first node to be missed", func() bool { return strings.Contains(s.try("doctor", "--json").stdout, `"silent": true`) })

	assert.Equal(t, "work\n M work\n", s.sh(id, "git log -1 --format=%s; git status --porcelain; git fsck --no-dangling 2>/dev/null; echo moved >> work"))
	assert.Equal(t, "other", s.get(id).Node)
	s.godel("rm", "-f", id)
	second.signal(syscall.SIGTERM)
	assert.Zero(t, second.wait().code)

	// The first node comes back with the old generation, whose work must not replace the new one's.
	s.startMissing()
	await(t, "the old generation to go", func() bool {
		records, _ := os.ReadDir(filepath.Join(s.home.NodeDir("local"), "sandboxes"))
		return len(records) == 0
	})
	assert.Equal(t, "work\nmore\nmoved", source.Git("show", strings.TrimSpace(s.godel("pull", id))+":work"))
}

func TestSnapshotsTemplatesAndVolumesAreTheirTeamsAlone(t *testing.T) {
	t.Parallel()
	s := upStack(t)
	needsConfinement(t)

	red, blue := s.newTeam("red"), s.newTeam("blue")
	assert.Equal(t, "tools:1\n", red.godel("template", "build", "tools", "--setup", "echo red > ~/mark"))
	red.godel("volume", "create", "data")
	id := red.spawn("--template", "tools", "--volume", "data:/data")
	snapshot, own := red.snapshot(id, "--name", "mine"), blue.spawn()
	for _, args := range [][]string{
		{"snapshot", "create", id}, {"fork", id}, {"snapshot", "get", snapshot}, {"snapshot", "rm", snapshot}, {"snapshot", "get", "mine", "--team", "red"},
		{"spawn", "--from", snapshot}, {"restore", own, snapshot}, {"restore", id, snapshot}, {"diff", own, snapshot},
		{"spawn", "--template", "tools"}, {"template", "get", "tools"}, {"template", "rm", "tools", "--team", "red"},
		{"spawn", "--volume", "data:/data"}, {"volume", "rm", "data"},
	} {
		blue.fails(1, "there is no", args...)
	}
	for _, family := range []string{"snapshot", "template", "volume"} {
		assert.JSONEq(t, "[]", blue.godel(family, "ls", "--json"))
	}
	blue.fails(1, "repo_roots", "template", "build", "stolen", "--image", s.dir)
	assert.Equal(t, "red\n", red.godel("run", "--from", "mine", "--", "sh", "-c", "cat ~/mark"))
}
