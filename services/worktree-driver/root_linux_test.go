package worktree

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/confine/cgroup"
	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	"godel.dev/godel/pkg/driver/drivertest"
)

// rootCases are about what a sandbox's root cannot do, in a nested jail too.
var rootCases = []drivertest.Case{
	{Name: "RootReachesNotTheHost", Run: inBothJails(rootReachesNotTheHost)},
	{Name: "RootReachesNotTheGuest", Run: inBothJails(rootReachesNotTheGuest)},
	{Name: "RootCannotLiftItsLimits", Run: inBothJails(rootCannotLiftItsLimits)},
	{Name: "RootLeavesNoSetIDFileOfTheHosts", Run: inBothJails(rootLeavesNoSetIDFile)},
	{Name: "EachJailHasItsOwnHostIDs", Run: eachJailHasItsOwnHostIDs},
	{Name: "OtherUsersFilesCountAsDisk", Run: otherUsersFilesCountAsDisk},
	{Name: "SudoWorksAfterARestart", Alone: true, Run: sudoWorksAfterARestart},
}

func inBothJails(run func(t *drivertest.T, id string)) func(*drivertest.T) {
	return func(t *drivertest.T) {
		t.NeedUsers()
		for _, nested := range []bool{false, true} {
			run(t, t.Spawn(api.Spawn{Nested: nested, Repo: gittest.New(t).Dir, Resources: api.Resources{Memory: 256 * api.MiB, Pids: 100}}))
		}
	}
}

// refusedToRoot also tries each script as the root of further namespaces, where a nested jail has them.
func refusedToRoot(t *drivertest.T, id string, scripts ...string) {
	t.Helper()
	for _, script := range scripts {
		assert.NotZero(t, t.Try(id, `sudo sh -ec "$1"`, script).Code, script)
		assert.NotZero(t, t.Try(id, `sudo unshare --map-root-user --mount sh -ec "$1"`, script).Code, script)
	}
}

func rootReachesNotTheHost(t *drivertest.T, id string) {
	assert.Contains(t, t.Sh(id, "sudo cat /proc/self/status"), "CapEff:\t00000000a80425fb", "Docker's set")
	refusedToRoot(t, id,
		"test -e "+t.StateDir, "test -e "+t.UserHome, "test -e /etc/ssl/private/*", "grep -v ':[*!]:' /etc/shadow",
		"mknod /tmp/disk b 254 0", "chmod 600 /dev/null", "touch /run/godel/store/new", "touch /run/godel/git/new",
		"mount -o remount,rw,bind /run/godel/store", "umount /proc/1", "umount -l /dev/.hidden", "mount -t sysfs sys /mnt",
		"echo 1 > /proc/sys/vm/drop_caches", "echo h > /proc/sysrq-trigger", "echo x > /proc/sys/kernel/core_pattern",
		"head -c 1 /proc/kcore", "dmesg", "test -e /sys/class", "test -e /sys/firmware",
	)
	t.Sh(id, `sudo sh -c 'echo changed > /usr/bin/yes; rm -rf /usr/share/misc'`)
	host, err := os.ReadFile("/usr/bin/yes")
	require.NoError(t, err)
	assert.NotEqual(t, "changed\n", string(host))
}

func rootReachesNotTheGuest(t *drivertest.T, id string) {
	const ptraceSeize, pidfdOpen, pidfdGetfd = 0x4206, 434, 438
	refusedToRoot(t, id,
		"cat /proc/1/environ", ": < /proc/1/mem", "cat /proc/1/maps", "readlink /proc/1/fd/1", "ls /proc/1/root/", "echo 1000 > /proc/1/oom_score_adj",
		fmt.Sprintf(`perl -e 'exit(syscall(%d, %d, 1, 0, 0) != 0)'`, syscall.SYS_PTRACE, ptraceSeize),
		fmt.Sprintf(`perl -e 'exit(syscall(%d, syscall(%d, 1, 0), 1, 0) < 0)'`, pidfdGetfd, pidfdOpen),
		// Each thread has a folder of its own, which the mount on /proc/1 does not cover.
		`for thread in $(ls /proc/1/task); do if ( : < /proc/$thread/mem ) 2>/dev/null; then exit 0; fi; done; exit 1`,
	)
	assert.Empty(t, t.Sh(id, `sudo grep -rlF "$1" /proc/1/cmdline /run /dev/shm /sys /etc /tmp /home || :`, string(stateOf(t, id).Key)))
	t.Sh(id, "sudo sh -c 'for signal in TERM KILL STOP IO; do kill -$signal 1; done'")
	assert.Equal(t, "answers", t.Sh(id, "echo answers"))
}

func rootCannotLiftItsLimits(t *drivertest.T, id string) {
	t.SkipUnless(t.Limits().Memory == api.Enforced && t.Limits().Pids == api.Enforced, "limits")
	refusedToRoot(t, id, "echo max > /sys/fs/cgroup/memory.max", "ulimit -f unlimited", "echo -1000 > /proc/self/oom_score_adj")
	// Without root the groups belong to the sandbox's user, who so can change those that are its own.
	const lift = `for kind in memory pids; do mount -t cgroup -o $kind none /mnt || mount -t cgroup2 none /mnt; cd /mnt
		for file in memory.memsw.limit_in_bytes memory.limit_in_bytes memory.max pids.max; do echo max > $file; echo 9G > $file; done; cd /; umount /mnt; done`
	t.Try(id, `unshare --map-root-user --mount --cgroup sh -c "$1"; sudo unshare --map-root-user --mount --cgroup sh -c "$1"`, lift)
	assert.Equal(t, api.ReasonOutOfMemory, t.Try(id, `sudo perl -e '$held = "x" x (400 << 20)'`).Reason)
	group := stateOf(t, id)
	if len(group.Around.Dirs) > 0 {
		limit, err := os.ReadFile(filepath.Join(group.Around.Dirs[cgroup.Pids], "pids.max"))
		require.NoError(t, err)
		assert.Equal(t, "356\n", string(limit))
	} else {
		assert.Equal(t, api.ReasonProcessLimit, t.Try(id, `sudo perl -e 'for (1..200) { defined($pid = fork) or exit 1; sleep 5, exit if !$pid }'`).Reason)
	}
}

func rootLeavesNoSetIDFile(t *drivertest.T, id string) {
	t.Sh(id, `sudo sh -ec 'for dir in /workspace /tmp /usr/bin /etc; do cp /usr/bin/id $dir/made; chmod 6755 $dir/made; done; touch /usr/bin/su || :'`)
	t.Sh(t.Spawn(api.Spawn{From: snapshotOf(t, id)}), `test "$(/usr/bin/made -u)" = 0`)
	found := 0
	_ = filepath.WalkDir(t.StateDir, func(path string, _ fs.DirEntry, _ error) error {
		info, _ := os.Lstat(path)
		if info == nil || !info.Mode().IsRegular() || info.Mode()&(fs.ModeSetuid|fs.ModeSetgid) == 0 {
			return nil
		}
		found++
		owner := info.Sys().(*syscall.Stat_t)
		assert.Greater(t, min(owner.Uid, owner.Gid), uint32(65535), "%s belongs to an account of the host", path)
		assert.True(t, isShutAway(path), "other users of the host can reach %s", path)
		return nil
	})
	assert.NotZero(t, found)
}

func snapshotOf(t *drivertest.T, id string) string {
	snapshot, err := t.Client.CreateSnapshotAs(t.Context(), id, api.NewSnapshot{})
	require.NoError(t, err)
	return snapshot.ID
}

// isShutAway looks for a folder on the way that only the driver may enter, within its own.
func isShutAway(path string) bool {
	for dir := filepath.Dir(path); strings.Contains(dir, "/nodes/"); dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err == nil && info.Mode().Perm() == 0o700 && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() {
			return true
		}
	}
	return false
}

func eachJailHasItsOwnHostIDs(t *drivertest.T) {
	t.NeedUsers()
	taken := map[int]string{}
	for range 3 {
		id := t.Spawn(api.Spawn{})
		for _, file := range []string{"uid_map", "gid_map"} {
			extents, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", stateOf(t, id).Process.Pid, file))
			require.NoError(t, err)
			total := 0
			for line := range strings.Lines(string(extents)) {
				var inside, first, count int
				_, err := fmt.Sscan(line, &inside, &first, &count)
				require.NoError(t, err)
				require.NotZero(t, first)
				// Without root there is only one range.
				for host := first; host < first+count && os.Geteuid() == 0; host++ {
					if owner := taken[host]; owner != "" && owner != id {
						require.Failf(t, "an id is shared", "%d belongs to %s and to %s", host, owner, id)
					}
					taken[host] = id
				}
				total += count
			}
			assert.Equal(t, 1+driver.OtherIDs, total)
		}
	}
}

func otherUsersFilesCountAsDisk(t *drivertest.T) {
	t.NeedUsers()
	for _, file := range []string{`"/var/closed/$_"`, `"/usr/deleted"; unlink "/usr/deleted"`} {
		id := t.Spawn(api.Spawn{Resources: api.Resources{Disk: 16 * api.MiB}})
		script := `sudo mkdir -m 700 /var/closed; sudo perl -e 'for (1..400) { open $files[$_], ">", ` + file + `; syswrite $files[$_], "x" x 2**20; select undef, undef, undef, 0.05 }'`
		assert.Equal(t, api.ReasonDiskLimit, t.Try(id, script).Reason, file)
	}
}

func sudoWorksAfterARestart(t *drivertest.T) {
	t.NeedUsers()
	id := t.Spawn(api.Spawn{})
	t.Restart(syscall.SIGKILL)
	assert.Equal(t, "root", t.Sh(id, "sudo touch /usr/made; stat -c %U /usr/made"))
}

// The host's /opt lies below an overlay as its /usr does, and a test can stand in for it.
func TestRootReadsOnlyWhatEveryUserOfTheHostMay(t *testing.T) {
	t.Parallel()
	if os.Getenv(rerunVariable) != "" {
		t.Skip("without root the kernel lets a jail read no more than its driver, and only root can give files away")
	}
	hosttest.Require(t, os.Geteuid() == 0, "root, to stand in for /opt", "run the tests with sudo")
	host := gittest.Folder(t)
	host.Write("opt/public", "public", "opt/private", "secret", "opt/closed/secret", "secret", "opt/later/file", "secret")
	for name, mode := range map[string]fs.FileMode{"opt": 0o755, "opt/later": 0o755, "opt/public": 0o644, "opt/private": 0o600, "opt/closed": 0o700} {
		require.NoError(t, os.Chmod(filepath.Join(host.Dir, name), mode))
	}
	options := suite(api.IsolationProcess, []drivertest.Case{{Name: "InEveryWay", Run: func(t *drivertest.T) {
		t.NeedUsers()
		id := t.Spawn(api.Spawn{})
		assert.Equal(t, "public", t.Sh(id, "sudo sh -c 'cat /opt/public; echo >> /opt/public'"))
		// This was still public when the driver looked through the folders.
		require.NoError(t, os.Chmod(filepath.Join(host.Dir, "opt/later/file"), 0o600))
		tries := `cd /opt; for file in private closed/secret later/file; do
			cat $file; chmod 644 $file; ln $file linked; mv $file moved; cat $file linked moved; done; chmod 755 closed; ls closed`
		assert.NotContains(t, string(t.Try(id, `sudo sh -c "$1"`, tries).Stdout), "secret")
		assert.Empty(t, t.Sh(t.Spawn(api.Spawn{From: snapshotOf(t, id)}), "sudo grep -rs secret /opt || :"))
	}}})
	options.Prepare = func(command *exec.Cmd) {
		command.Path, command.Args = "/bin/sh", []string{"sh", "-ec", `mount --make-rprivate /; mount --bind "$0/opt" /opt; exec "$@"`, host.Dir, command.Path}
		command.SysProcAttr.Cloneflags = syscall.CLONE_NEWNS
	}
	drivertest.RunExtra(t, options)
}
