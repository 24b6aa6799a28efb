//go:build linux && amd64

package microvm

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/backend/statefile"
	"godel.dev/godel/internal/base/sparse"
	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/imagetest"
	"godel.dev/godel/internal/testkit/vmtest"
	"godel.dev/godel/internal/wire/vmwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/pkg/driver/drivertest"
)

var vmCases = []drivertest.Case{
	{Name: "SandboxHasItsOwnKernelAndSize", Short: true, Run: hasItsOwnKernel},
	{Name: "MonitorIsConfined", Short: true, Run: monitorIsConfined},
	{Name: "KernelPanicIsAFactAndKeepsTheWork", Run: kernelPanicIsAFact},
	{Name: "HungGuestIsAFactAndKeepsTheWork", Run: hungGuestIsAFact},
	{Name: "PausedVMHasNoProcess", Run: pausedVMHasNoProcess},
	{Name: "VolumeIsSharedByForksAndBounded", Run: volumeIsShared},
	{Name: "SharesOutliveTheDriver", Alone: true, Run: sharesOutliveTheDriver},
	{Name: "BlankVMOfABrokenOffRescueIsNotTakenForTheSandbox", Alone: true, Run: brokenOffRescue},
	{Name: "TornStateIsRestoredAndKeepsTheWork", Alone: true, Run: tornStateIsRestored},
	{Name: "MemoryBringsItsDisksAlong", Alone: true, Run: memoryBringsItsDisks},
}

func hasItsOwnKernel(t *drivertest.T) {
	id := t.Spawn(api.Spawn{})
	sandbox := t.Get(id)
	assert.Equal(t, t.Node.Capabilities.Monitor, sandbox.Monitor)
	assert.Equal(t, 512*api.MiB, sandbox.Resources.Memory)
	host, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	const script = `cat /proc/sys/kernel/random/boot_id; nproc; perl -ne 'print int($1 / 65536) if /MemTotal: +(\d+)/' /proc/meminfo`
	inside := strings.Fields(t.Sh(id, script))
	assert.NotEqual(t, strings.TrimSpace(string(host)), inside[0])
	assert.Equal(t, []string{"1", "8"}, inside[1:])
	assert.Equal(t, "lo", t.Sh(id, `perl -ne 'print $1 if /^ *(\w+):/' /proc/net/dev`))
	assert.Equal(t, "1024", t.Sh(id, `perl -ne 'print $1 if /(\d+) vde/' /proc/partitions`), "the only other disk that root could write to")
	if vmtest.Monitor == Emulated {
		_, err := t.TrySpawn(api.Spawn{Isolation: api.IsolationVM}, client.SpawnOptions{})
		assert.Contains(t, t.Refused(err, api.CodeUnsupported, "isolation"), "--vm-trust-emulation")
	}
}

func monitorIsConfined(t *drivertest.T) {
	process := fmt.Sprint("/proc/", stateOf(t, t.Spawn(api.Spawn{Repo: gittest.New(t).Dir})).Process.Pid)
	for _, namespace := range []string{"net", "pid", "mnt"} {
		own, _ := os.Readlink("/proc/self/ns/" + namespace)
		its, err := os.Readlink(process + "/ns/" + namespace)
		require.NoError(t, err)
		assert.NotEqual(t, own, its)
	}
	status, _ := os.ReadFile(process + "/status")
	assert.Contains(t, string(status), "CapEff:\t0000000000000000")
	assert.NotContains(t, string(status), "Uid:\t0\t")
	assert.NoDirExists(t, process+"/root"+t.StateDir)

	// What other VMs use too is open only for reading.
	descriptors, _ := filepath.Glob(process + "/fd/*")
	shared := 0
	for _, descriptor := range descriptors {
		target, _ := os.Readlink(descriptor)
		var stat syscall.Stat_t
		if info, err := os.Lstat(descriptor); err == nil && syscall.Stat(descriptor, &stat) == nil && (strings.Contains(target, "/"+basesDir+"/") || stat.Nlink > 2) {
			shared++
			assert.Zero(t, info.Mode()&0o200, target)
		}
	}
	assert.GreaterOrEqual(t, shared, 2)
}

func requireWorkKept(t *drivertest.T, id string, source *gittest.Repo, reason api.Reason, cause string) {
	t.Helper()
	ended, err := t.Client.Wait(t.Context(), id)
	require.NoError(t, err)
	assert.Equal(t, []any{api.Failed, reason}, []any{ended.State, ended.Reason})
	assert.Contains(t, ended.Error.Message, cause)
	pulled, err := t.Client.Pull(t.Context(), id, client.PullOptions{Repo: source.Dir})
	require.NoError(t, err)
	assert.Equal(t, "work", source.Git("show", pulled.Branch+":result"))
}

func kernelPanicIsAFact(t *drivertest.T) {
	layout := imagetest.Layout(t, map[string]v1.Image{"latest": imagetest.New(t, imagetest.Config{}, imagetest.Base(t))})
	template, err := t.Client.BuildTemplate(t.Context(), "", api.NewTemplate{Recipe: api.Recipe{Name: "as-root", Image: layout}})
	require.NoError(t, err)
	_, err = t.Client.WaitTemplate(t.Context(), template)
	require.NoError(t, err)
	source := gittest.New(t)
	id := t.Spawn(api.Spawn{Template: template.Name, Repo: source.Dir})
	t.Sh(id, "echo work > result")
	// The command may be answered or not.
	_, _ = t.Client.Start(t.Context(), id, api.Exec{Command: drivertest.Script("echo c > /proc/sysrq-trigger")})
	requireWorkKept(t, id, source, api.ReasonKernelPanic, "sysrq triggered crash")
}

func hungGuestIsAFact(t *drivertest.T) {
	source := gittest.New(t)
	id := t.Spawn(api.Spawn{Repo: source.Dir})
	t.Sh(id, "echo work > result")
	require.NoError(t, syscall.Kill(stateOf(t, id).Process.Pid, syscall.SIGSTOP))
	requireWorkKept(t, id, source, api.ReasonGuestHung, "no sign of life")
}

func pausedVMHasNoProcess(t *drivertest.T) {
	id := t.Spawn(api.Spawn{})
	background := t.Sh(id, "echo kept > file; sleep 900 >/dev/null 2>&1 & echo $!")
	_, err := t.Client.Pause(t.Context(), id)
	require.NoError(t, err)
	for range 2 {
		t.Until("its monitor has ended", func() bool { return !stateOf(t, id).Process.Alive() })
		var content strings.Builder
		require.NoError(t, t.Client.ReadFile(t.Context(), id, "file", &content))
		assert.Equal(t, "kept\n", content.String())
		assert.Equal(t, api.Paused, t.Get(id).State)
	}
	t.Until("its monitor has ended", func() bool { return !stateOf(t, id).Process.Alive() })
	_, err = t.Client.Resume(t.Context(), id)
	require.NoError(t, err)
	t.Sh(id, `kill -0 "$1"`, background)
	assert.Equal(t, 1, t.Get(id).Generation)
}

func withVolume(t *drivertest.T, name string) string {
	_, err := t.Client.CreateVolume(t.Context(), "", api.NewVolume{Name: name, Size: 4 * api.MiB})
	require.NoError(t, err)
	return t.Spawn(api.Spawn{Volume: []string{name + ":/data"}})
}

func volumeIsShared(t *drivertest.T) {
	parent := withVolume(t, "shared")
	t.Sh(parent, "echo parent > /data/file")
	children, err := t.Client.Fork(t.Context(), parent, api.Fork{}, client.ForkOptions{})
	require.NoError(t, err)
	t.Sh(children[0].ID, "echo child >> /data/file")
	assert.Equal(t, "parent\nchild", t.Sh(parent, "cat /data/file"))
	assert.Equal(t, api.ReasonDiskLimit, t.Try(parent, "head -c 9000000 /dev/zero > /data/large").Reason)
}

func sharesOutliveTheDriver(t *drivertest.T) {
	const lines = "for line in $(seq 200); do echo $line; done"
	id := withVolume(t, "busy")
	t.Sh(id, "(exec > /data/file; "+lines+"; until test -e /data/go; do sleep 0.05; done; "+lines+"; touch /tmp/done) 2>/dev/null &")
	t.Restart(syscall.SIGKILL)
	t.Sh(id, "touch /data/go; until test -e /tmp/done; do sleep 0.05; done; { seq 200; seq 200; } | cmp - /data/file")
}

func memoryBringsItsDisks(t *drivertest.T) {
	source := gittest.New(t)
	source.Commit("unread", "from the store\n")
	id := t.Spawn(api.Spawn{Repo: source.Dir})
	background, disk := t.Sh(id, "sleep 900 >/dev/null 2>&1 & echo $!"), stateOf(t, id).Disks[vmwire.FilesDisk]
	snapshot, err := t.Client.CreateSnapshot(t.Context(), id, "")
	require.NoError(t, err)
	t.Stop(id)
	require.NoError(t, os.RemoveAll(filepath.Join(t.DriverDir(), disksDir, disk)))
	assert.Equal(t, "from the store", t.Sh(t.Spawn(api.Spawn{From: snapshot.ID}), `kill -0 "$1"; cat unread`, background))
}

func brokenOffRescue(t *drivertest.T) {
	source := gittest.New(t)
	worker, blank := t.Spawn(api.Spawn{Repo: source.Dir}), t.Spawn(api.Spawn{Repo: source.Dir})
	t.Sh(worker, "echo work > result")
	// This is how it looks once Revive has set the disk aside, and started another VM.
	dirOf := func(id string) string { return filepath.Join(t.DriverDir(), instancesDir, t.Instance(id)) }
	require.NoError(t, sparse.Copy(filepath.Join(dirOf(blank), workFile), filepath.Join(dirOf(worker), "disk0")))
	t.Restart(syscall.SIGKILL)
	requireWorkKept(t, blank, source, api.ReasonMonitorDied, "monitor")
}

func tornStateIsRestored(t *drivertest.T) {
	source := gittest.New(t)
	id := t.Spawn(api.Spawn{Repo: source.Dir})
	t.Sh(id, "echo work > result")
	dir := filepath.Join(t.DriverDir(), instancesDir, t.Instance(id))
	t.Until("the state has a backup", func() bool { return exists(filepath.Join(dir, statefile.Backup)) })
	require.NoError(t, os.Truncate(filepath.Join(dir, statefile.Journal), 0))
	t.Restart(syscall.SIGKILL)
	assert.Equal(t, "work", t.Sh(id, "cat result"))
	killMonitor(t, id)
	requireWorkKept(t, id, source, api.ReasonMonitorDied, "monitor")
}
