package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/internal/base/home"
	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

// smallDiskStack has its state on a file system of its own, whose floor is 384 MiB and 16,384 inodes.
func smallDiskStack(t *testing.T) *stack {
	t.Helper()
	hosttest.Require(t, hostIsolation == api.IsolationProcess, "process isolation", "`godel doctor` says how to get it")
	hosttest.RequireProgram(t, "mkfs.ext4", "e2fsprogs")
	image, dir := filepath.Join(t.TempDir(), "image"), t.TempDir()
	require.NoError(t, exec.Command("mkfs.ext4", "-q", "-m0", "-N", "50000", image, "1300M").Run())
	err := exec.Command("mount", "-o", "loop", image, dir).Run()
	hosttest.Require(t, err == nil, "a loop device", "run the tests with sudo, on a host that has /dev/loop-control")
	t.Cleanup(func() { assert.NoError(t, exec.Command("umount", "--lazy", dir).Run()) })
	s := newStack(t)
	s.home = home.Home(filepath.Join(dir, "state"))
	s.env = append(s.env, "GODEL_HOME="+string(s.home))
	s.godel("up")
	return s
}

func (s *stack) space() diskspace.Space {
	space, err := diskspace.Of(string(s.home))
	require.NoError(s.t, err)
	return space
}

// leaveFree takes all of the disk but so many floors, until the test ends.
func (s *stack) leaveFree(floors float64) {
	ballast, space := filepath.Join(filepath.Dir(string(s.home)), "ballast"), s.space()
	size := space.Free.Bytes - int64(floors*float64(space.Floor().Bytes))
	require.NoError(s.t, exec.Command("fallocate", "-l", fmt.Sprint(size), ballast).Run())
	s.t.Cleanup(func() { assert.NoError(s.t, os.Remove(ballast)) })
}

func (s *stack) awaitRoom() {
	s.t.Helper()
	await(s.t, "the room to be free again", func() bool { return s.space().Level() > 1.2 })
}

func (s *stack) isStopped(args ...string) {
	s.t.Helper()
	ended := s.try(args...)
	assert.NotZero(s.t, ended.code)
	require.Contains(s.t, ended.stderr, string(api.ReasonDiskFull))
}

// It does not run in parallel, since how far a writer gets depends on how soon the node has a CPU.
func TestTheTeamThatFillsTheDiskIsStoppedAndOthersGoOn(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	s := smallDiskStack(t)
	s.godel("team", "set", "red")
	s.godel("team", "set", "blue")
	s.leaveFree(1.5)
	bystander := s.spawn("--team", "blue")
	patient := s.start("exec", bystander, "--", "sh", "-c", untilReleased)
	blueGoesOn := func(s *stack) {
		s.t.Helper()
		assert.Positive(s.t, s.space().Level())
		s.sh(bystander, "head -c 8M /dev/urandom > /tmp/data")
		assert.Equal(s.t, "hi\n", s.godel("run", "--team", "blue", "--", "sh", "-c", "echo hi | tee file"))
	}
	discard := func(s *stack, id string) {
		s.t.Helper()
		s.godel("rm", "--discard", id)
		s.awaitRoom()
	}

	s.run("one file", func(t *testing.T, s *stack) {
		id := s.spawn("--team", "red")
		s.isStopped("exec", id, "--", "sh", "-c", "cat /dev/zero > /tmp/big")
		blueGoesOn(s)
		s.godel("rm", "-f", id)
		s.awaitRoom()
		assert.NotEmpty(t, s.get(id).Snapshot)
	})
	s.run("a file that there is no room to save", func(_ *testing.T, s *stack) {
		id := s.spawn("--team", "red")
		s.isStopped("exec", id, "--", "sh", "-c", "cat /dev/urandom > big")
		s.fails(1, "rm --discard "+id, "rm", "-f", id)
		blueGoesOn(s)
		discard(s, id)
	})
	s.run("a volume", func(_ *testing.T, s *stack) {
		s.godel("volume", "create", "data", "--team", "red")
		s.isStopped("run", "--team", "red", "--volume", "data:/data", "--", "sh", "-c", "cat /dev/zero > /data/big")
		blueGoesOn(s)
		s.godel("volume", "rm", "data", "--team", "red")
		s.awaitRoom()
	})
	s.run("output", func(t *testing.T, s *stack) {
		id := s.spawn("--team", "red", "--", "cat", "/dev/zero")
		s.try("wait", id)
		ended := s.get(id)
		assert.Equal(t, api.ReasonDiskFull, ended.Reason, "%v", ended.Error)
		blueGoesOn(s)
		discard(s, id)
	})
	s.run("inodes", func(_ *testing.T, s *stack) {
		id := s.spawn("--team", "red")
		s.isStopped("exec", id, "--", "sh", "-c", "cd /tmp; i=0; while i=$((i+1)); do true > $i; done")
		blueGoesOn(s)
		s.sh(id, "find /tmp -type f -delete")
		s.awaitRoom()
		s.godel("rm", "-f", id)
	})
	s.run("again and again", func(_ *testing.T, s *stack) {
		id := s.spawn("--team", "red")
		for range 3 {
			s.isStopped("exec", id, "--", "sh", "-c", "while head -c 1M /dev/zero; do :; done >> /tmp/big")
		}
		s.fails(125, "team red has kept writing", "exec", id, "--", "true")
		blueGoesOn(s)
		s.godel("rm", "-f", id)
		s.awaitRoom()
		await(s.t, "red to run again", func() bool { return s.try("run", "--team", "red", "--", "true").code == 0 })
	})
	// This comes last. Its room is freed in the background, and a disk that rises above its floor forgets a team's stops.
	s.run("snapshots", func(t *testing.T, s *stack) {
		id := s.spawn("--team", "red")
		var taken []string
		for {
			s.sh(id, "dd if=/dev/urandom of=/tmp/file bs=1M count=20 conv=notrunc")
			ended := s.try("snapshot", "create", id)
			if ended.code != 0 {
				require.Contains(t, ended.stderr, "team red takes the most")
				break
			}
			taken = append(taken, strings.TrimSpace(ended.stdout))
		}
		blueGoesOn(s)
		s.godel(append([]string{"snapshot", "rm", "--team", "red"}, taken...)...)
		s.godel("rm", "-f", id)
		discard(s, id)
	})
	s.release(bystander)
	patient.succeed()
}

func TestRemovingFreesRoomOnADiskThatIsFull(t *testing.T) {
	t.Parallel()
	hosttest.Slow(t, hosttest.CI)
	s := smallDiskStack(t)
	id := s.spawn()
	s.sh(id, "head -c 20M /dev/urandom > file")
	ballast := filepath.Join(filepath.Dir(string(s.home)), "ballast")
	// It keeps what it got when it fails.
	require.Error(t, exec.Command("fallocate", "-l", "2G", ballast).Run())
	t.Cleanup(func() { assert.NoError(t, os.Remove(ballast)) })

	s.fails(1, "rm --discard "+id, "rm", "-f", id)
	before := s.space().Free.Bytes
	s.godel("rm", "--discard", id)
	await(t, "its room to be free", func() bool { return s.space().Free.Bytes > before+int64(15*api.MiB) })
}

func TestATeamCannotStoreFarBeyondItsQuota(t *testing.T) {
	t.Parallel()
	s := teamsStack(t)
	source := gittest.New(t)
	red := s.newTeam("red", "--max-storage", "1Mi", "--repo-root", source.Dir)
	id := red.spawn("--repo", source.Dir, "--", "sh", "-c", "head -c 2M /dev/urandom > file; cat /dev/zero")
	red.try("wait", id)
	ended := red.get(id)
	assert.Equal(t, api.ReasonDiskLimit, ended.Reason)
	assert.LessOrEqual(t, ended.Output.StdoutBytes, int64(api.MiB))
	assert.Zero(t, ended.Work.Bytes)
	red.fails(125, "over its max_storage", "run", "--ephemeral", "--", "true")

	branch := strings.TrimSpace(red.in(source.Dir).godel("pull", id))
	assert.Equal(t, "2097152", source.Git("cat-file", "-s", branch+":file"), "the work is whole")
	red.godel("rm", "--discard", id)
	blobs, _ := filepath.Glob(s.home.Path("blobs", "v1", id+".*"))
	assert.Empty(t, blobs)
	await(t, "the team to have room again", func() bool { return red.try("run", "--", "true").code == 0 })
}

func TestEmptyFilesCountTowardsTheDiskLimit(t *testing.T) {
	t.Parallel()
	teamsStack(t).fails(137, string(api.ReasonDiskLimit), "run", "--ephemeral", "--disk", "1Mi", "--", "sh", "-c", "cd /tmp; touch $(seq 1000); "+forever)
}
