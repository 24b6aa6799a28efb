package worktree

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/confine/cgroup"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver/drivertest"
)

var confinementCases = []drivertest.Case{
	{Name: "HasSixNamespacesOfItsOwn", Run: hasSixNamespacesOfItsOwn},
	{Name: "SeccompRefusesCalls", Run: seccompRefusesCalls},
	{Name: "IsNeverTheHostsRoot", Run: isNeverTheHostsRoot},
	{Name: "WritesOnlyToItsOwnFiles", Run: writesOnlyToItsOwnFiles},
	{Name: "SeesNothingPrivate", Run: seesNothingPrivate},
	{Name: "HasOnlyLoopback", Run: hasOnlyLoopback},
	{Name: "CommandsCannotEndTheGuest", Run: commandsCannotEndTheGuest},
	{Name: "CPULimitThrottles", Run: cpuLimitThrottles},
	{Name: "DeletedFilesCountAsDisk", Run: deletedFilesCountAsDisk},
	{Name: "StopLeavesNothingOfASandbox", Run: stopLeavesNothingOfASandbox},
	{Name: "JailerIsStartedAgain", Run: jailerIsStartedAgain, Alone: true},
	{Name: "HostsCWorks", Run: toolchain("gcc", `echo '#include <stdio.h>
		int main(void) { puts("works"); }' > /tmp/main.c; gcc -o /tmp/main /tmp/main.c; /tmp/main`)},
	{Name: "HostsGoWorks", Run: toolchain("go", `cd /tmp; echo 'package main; func main() { println("works") }' > main.go; go run main.go 2>&1`)},
	{Name: "HostsPythonWorks", Run: toolchain("python3", `python3 -c 'import getpass, multiprocessing; multiprocessing.Lock(); getpass.getuser(); print("works")'`)},
}

func hasSixNamespacesOfItsOwn(t *drivertest.T) {
	first, second := t.Spawn(api.Spawn{}), t.Spawn(api.Spawn{})
	for _, kind := range []string{"user", "mnt", "pid", "net", "ipc", "uts"} {
		path := "/proc/self/ns/" + kind
		host, err := os.Readlink(path)
		require.NoError(t, err)
		assert.Len(t, map[string]bool{host: true, t.Sh(first, "readlink "+path): true, t.Sh(second, "readlink "+path): true}, 3, kind)
	}
	assert.Equal(t, "sandbox", t.Sh(first, "uname -n"))
}

func seccompRefusesCalls(t *drivertest.T) {
	id := t.Spawn(api.Spawn{})
	t.RequireProgram(id, "perl", "perl")
	// With these arguments the kernel itself would do no harm, and give another answer.
	for name, call := range map[string]struct {
		number, argument int
		want             syscall.Errno
	}{
		"unshare":         {unix.SYS_UNSHARE, unix.CLONE_NEWUSER, unix.EPERM},
		"setns":           {unix.SYS_SETNS, -1, unix.EPERM},
		"mount":           {unix.SYS_MOUNT, 0, unix.EPERM},
		"keyctl":          {unix.SYS_KEYCTL, -1, unix.ENOSYS},
		"bpf":             {unix.SYS_BPF, -1, unix.EPERM},
		"perf_event_open": {unix.SYS_PERF_EVENT_OPEN, 0, unix.EPERM},
		"clone3":          {unix.SYS_CLONE3, 0, unix.ENOSYS},
		"io_uring_setup":  {unix.SYS_IO_URING_SETUP, 0, unix.ENOSYS},
		"socket":          {unix.SYS_SOCKET, unix.AF_PACKET, unix.EAFNOSUPPORT},
	} {
		errno := t.Sh(id, fmt.Sprintf(`perl -e 'syscall(%d, %d, 0, 0, 0, 0); print $! + 0'`, call.number, call.argument))
		assert.Equal(t, strconv.Itoa(int(call.want)), errno, name)
	}
	status := t.Sh(id, "cat /proc/self/status")
	for _, line := range []string{"Seccomp:\t2", "CapEff:\t0000000000000000", "CapInh:\t0000000000000000", "CapBnd:\t00000000a80425fb", "CapAmb:\t0000000000000000"} {
		assert.Contains(t, status, line)
	}
}

func isNeverTheHostsRoot(t *drivertest.T) {
	id := t.Spawn(api.Spawn{})
	assert.Equal(t, "1000 "+jail.UserName, t.Sh(id, `touch made; echo "$(id -u) $(id -un)"`))
	state := stateOf(t, id)
	var made unix.Stat_t
	require.NoError(t, unix.Stat(filepath.Join(state.workspacePath(), "made"), &made))
	assert.NotZero(t, made.Uid)
	assert.NotZero(t, made.Gid)
	if os.Geteuid() == 0 {
		assert.Equal(t, "1000", t.Sh(id, "id -G"))
	}

	var root unix.Stat_t
	require.NoError(t, unix.Stat("/", &root))
	assert.NotEqual(t, fmt.Sprint(root.Dev, root.Ino), t.Sh(id, "stat -c '%d %i' /"))
}

func writesOnlyToItsOwnFiles(t *drivertest.T) {
	id := t.Spawn(api.Spawn{Repo: gittest.New(t).Dir})
	for _, dir := range []string{api.Workspace, jail.UserHome, "/tmp", "/var/tmp", "/dev/shm", "/run"} {
		assert.Equal(t, "ran", t.Sh(id, `cd "$1"; printf '#!/bin/sh\necho ran' > new; chmod +x new; ./new; rm new`, dir))
	}
	for _, dir := range []string{"/usr", "/usr/bin", "/etc", "/dev", "/sys", "/run/godel/store"} {
		assert.Contains(t, string(t.Try(id, `mktemp -p "$1"`, dir).Stderr), "Read-only file system", dir)
	}
	writable := t.Sh(id, `while read -r _ target _ options _; do case $options in rw*) echo "$target";; esac; done < /proc/mounts`)
	assert.ElementsMatch(t, []string{"/", "/proc", "/dev/shm", "/dev/pts"}, strings.Fields(writable))
}

func seesNothingPrivate(t *drivertest.T) {
	source, secret := gittest.New(t), filepath.Join(t.UserHome, ".netrc")
	require.NoError(t, os.WriteFile(secret, []byte(drivertest.HostSecret), 0o644))
	neighbour := t.Spawn(api.Spawn{Repo: source.Dir})
	t.Sh(neighbour, `touch neighbours /tmp/neighbours "$HOME/neighbours" /dev/shm/neighbours; sleep 900 &`)

	id := t.Spawn(api.Spawn{Repo: source.Dir})
	for _, path := range []string{
		secret, t.UserHome, t.StateDir, source.Dir, stateOf(t, neighbour).dir,
		"/root/.profile", "/sys/class", "/var/lib/dpkg/info", "/etc/shadow", "/etc/ssh", "/etc/environment", "/etc/ssl/private",
	} {
		assert.NotZero(t, t.Try(id, `test -e "$1"`, path).Code, path)
	}
	assert.Equal(t, jail.UserName, t.Sh(id, "ls -A /home"))
	assert.Empty(t, t.Sh(id, "find /workspace /tmp /home /dev /run -name neighbours"))
	assert.Equal(t, "2", t.Sh(id, "set -- /proc/[0-9]*; echo $#"), "only the guest and this shell")
	assert.NotContains(t, t.Sh(id, "cat /proc/[0-9]*/environ 2>/dev/null || :; env"), drivertest.HostSecret)
	assert.Equal(t, "0 1 2 3", t.Sh(id, "cd /proc/$$/fd; echo *"), "3 is the listing's own")
}

func hasOnlyLoopback(t *drivertest.T) {
	id := t.Spawn(api.Spawn{})
	t.RequireProgram(id, "perl", "perl")
	assert.Empty(t, t.Sh(id, "tail -n +2 /proc/net/route"))
	// Some kernels put an unconfigured tunnel into every namespace, so this goes by addresses.
	assert.Empty(t, t.Sh(id, `cat /proc/net/if_inet6 2>/dev/null | grep -v ' lo$' || :; grep -o '[0-9.]*\.[0-9]*$' /proc/net/fib_trie | grep -v '^127\.' || :`))

	onHost, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer onHost.Close()
	const script = `perl -MIO::Socket::INET -e '
		sub dial { print IO::Socket::INET->new($ARGV[0]) ? "connected " : "refused " }
		dial; $own = IO::Socket::INET->new(LocalAddr => $ARGV[0], Listen => 1) or die $!; dial' "$1"`
	assert.Equal(t, "refused connected ", t.Sh(id, script, onHost.Addr().String()))
}

func commandsCannotEndTheGuest(t *drivertest.T) {
	id := t.Spawn(api.Spawn{})
	require.Contains(t, t.Sh(id, "cat /proc/1/cmdline"), "godel-guest")
	t.Sh(id, "for signal in TERM KILL STOP INT HUP QUIT ABRT USR1; do kill -$signal 1; done")
	assert.NotZero(t, t.Try(id, "ls /proc/1/fd/").Code)
	assert.Equal(t, api.Running, t.Get(id).State)
}

func cpuLimitThrottles(t *drivertest.T) {
	t.SkipUnless(t.Limits().CPU == api.Enforced, "a CPU limit")
	id := t.Spawn(api.Spawn{Resources: api.Resources{CPU: 100}})
	group := stateOf(t, id).Cgroup
	read := func(name string) string {
		content, err := os.ReadFile(filepath.Join(group.Dirs[cgroup.CPU], name))
		require.NoError(t, err)
		return string(content)
	}
	if group.Unified {
		assert.Equal(t, "10000 100000\n", read("cpu.max"))
	} else {
		assert.Equal(t, "10000\n100000\n", read("cpu.cfs_quota_us")+read("cpu.cfs_period_us"))
	}
	throttled := func() (periods int) {
		_, count, _ := strings.Cut(read("cpu.stat"), "nr_throttled ")
		_, _ = fmt.Sscan(count, &periods)
		return periods
	}
	t.Sh(id, "while :; do :; done &")
	before := throttled()
	t.Until("the loop is throttled", func() bool { return throttled() > before+2 })
}

func deletedFilesCountAsDisk(t *drivertest.T) {
	const script = `perl -e 'for (1..400) { open $files[$_], ">", "/tmp/f"; unlink "/tmp/f"; syswrite $files[$_], "x" x 2**20; select undef, undef, undef, 0.05 }'`
	id := t.Spawn(api.Spawn{Resources: api.Resources{Disk: 8 * api.MiB}})
	t.RequireProgram(id, "perl", "perl")
	assert.Equal(t, api.ReasonDiskLimit, t.Try(id, script).Reason)
}

func stopLeavesNothingOfASandbox(t *drivertest.T) {
	id := t.Spawn(api.Spawn{Repo: gittest.New(t).Dir})
	t.Sh(id, `mkdir -p ~/closed/in; touch ~/closed/in/file; chmod 0 ~/closed/in ~/closed; setsid sleep 901 &`)
	state := stateOf(t, id)
	sleeps := func() bool { return strings.Contains(fmt.Sprint(hosttest.MarkedProcesses(t.DriverDir())), "sleep 901") }
	t.Until("the child runs", sleeps)
	t.Stop(id)
	assert.False(t, sleeps())
	assert.False(t, state.Process.Alive())
	assert.NoDirExists(t, state.dir)
	for _, dir := range hosttest.Hierarchies(state.Cgroup) {
		assert.NoDirExists(t, dir)
	}
}

func jailerIsStartedAgain(t *drivertest.T) {
	earlier, killed := t.Spawn(api.Spawn{}), 0
	for id, command := range hosttest.MarkedProcesses(t.DriverDir()) {
		if strings.HasSuffix(command, " jailer ") {
			require.NoError(t, id.End(t.Context(), syscall.SIGKILL))
			killed++
		}
	}
	require.NotZero(t, killed)
	t.Sh(earlier, "true")
	assert.Equal(t, "hello\n", t.Job(api.Spawn{Repo: gittest.New(t).Dir, Command: []string{"cat", "README.md"}}).Stdout)
}

// toolchain is a case for a program in one of the host's system folders.
func toolchain(program, script string) func(*drivertest.T) {
	return func(t *drivertest.T) {
		installed := false
		for _, dir := range filepath.SplitList(hostenv.TemplateEnv(nil)["PATH"]) {
			path, _ := filepath.EvalSymlinks(filepath.Join(dir, program))
			_, err := exec.LookPath(path)
			installed = installed || (err == nil && hostenv.IsSystemPath(path))
		}
		hosttest.Require(t, installed, program+" in a system folder", "install it under /usr")
		assert.Equal(t, "works", t.Sh(t.Spawn(api.Spawn{Resources: api.Resources{CPU: 2 * api.Core}}), script))
	}
}
