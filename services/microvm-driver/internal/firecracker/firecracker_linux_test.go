package firecracker

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/base/proc"
	"godel.dev/godel/internal/confine/cgroup"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/services/microvm-driver/internal/monitor"
)

// put replaces a file, as the driver does, and leaves the old one to those who have it open.
func put(t *testing.T, path, content string, mode os.FileMode) string {
	_ = os.Remove(path)
	require.NoError(t, errors.Join(os.WriteFile(path, []byte(content), mode), os.Chmod(path, mode)))
	return path
}

// install lays out the stand-ins as a release is: versioned files, to which links lead.
func install(t *testing.T, version string) Config {
	self, err := os.Executable()
	require.NoError(t, err)
	dir := t.TempDir()
	for _, name := range []string{"firecracker", "jailer"} {
		script := fmt.Sprintf("#!/bin/sh\nGORACE=atexit_sleep_ms=0 exec '%s' stand-in %s %s \"$@\"\n", self, name, version)
		require.NoError(t, os.Symlink(put(t, filepath.Join(dir, name+"-v"+version), script, 0o755), filepath.Join(dir, name)))
	}
	return Config{Firecracker: filepath.Join(dir, "firecracker"), Jailer: filepath.Join(dir, "jailer"), HostID: jail.HostID()}
}

func newMonitor(t *testing.T, version string) monitor.Monitor {
	probe := exec.Command("/bin/sh", "-c", ":")
	probe.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET}
	hosttest.Require(t, jail.HostID() != 0 && probe.Run() == nil, "root with namespaces", "run the test with sudo")
	hosttest.Require(t, checkMount(os.TempDir()) == nil, "a temporary folder without nodev and noexec", "set TMPDIR")
	made, err := New(t.Context(), install(t, version))
	require.NoError(t, err)
	return made
}

type testMachine struct {
	monitor.Machine
	process proc.ID
}

func newMachine(t *testing.T) *testMachine {
	m := &testMachine{Machine: monitor.Machine{
		Name: "m1", Dir: filepath.Join(t.TempDir(), strings.Repeat("long", 30)), CPUs: 1, RAM: 4 * api.MiB, Writable: []bool{false, true},
	}}
	m.Started = func(id proc.ID) error {
		m.process = id
		t.Cleanup(func() { require.NoError(t, id.End(context.Background(), syscall.SIGKILL)) })
		return nil
	}
	require.NoError(t, os.Mkdir(m.Dir, 0o700))
	put(t, m.DiskPath(0), "shared", 0o600)
	put(t, m.DiskPath(1), "own", 0o600)
	return m
}

func newKernel(t *testing.T) monitor.Kernel {
	dir := t.TempDir()
	return monitor.Kernel{Image: put(t, dir+"/vmlinux", "\x7fELF", 0o600), Initramfs: put(t, dir+"/initramfs", "cpio", 0o600), Arguments: "quiet"}
}

func newImage(t *testing.T) monitor.Image {
	dir := t.TempDir()
	return monitor.Image{Devices: dir + "/devices", RAM: dir + "/ram"}
}

func (m *testMachine) boot(t *testing.T, vmm monitor.Monitor) *testMachine {
	require.NoError(t, vmm.Boot(t.Context(), m.Machine, newKernel(t)))
	return m
}

func (m *testMachine) ask(t *testing.T, vmm monitor.Monitor, command string) string {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	conn, err := vmm.Dial(ctx, m.Machine, 1)
	require.NoError(t, err)
	defer conn.Close()
	fmt.Fprintln(conn, command)
	lines := bufio.NewScanner(conn)
	lines.Scan()
	require.Equal(t, "1025", lines.Text())
	lines.Scan()
	return lines.Text()
}

func (m *testMachine) save(t *testing.T, vmm monitor.Monitor) monitor.Image {
	image := newImage(t)
	require.ErrorContains(t, vmm.Save(t.Context(), m.Machine, image), "not paused")
	for range 2 {
		require.NoError(t, vmm.Pause(t.Context(), m.Machine, true))
	}
	require.NoError(t, vmm.Save(t.Context(), m.Machine, image))
	require.NoError(t, vmm.Pause(t.Context(), m.Machine, false))
	return image
}

func TestNewNamesWhatIsMissing(t *testing.T) {
	current, old := install(t, "1.13.1"), install(t, "1.7.0")
	t.Setenv("PATH", t.TempDir())
	for reason, config := range map[string]Config{
		"the program firecracker":  {},
		"the program jailer":       {Firecracker: current.Firecracker},
		"names no version":         {Firecracker: put(t, t.TempDir()+"/other", "#!/bin/sh\n", 0o755)},
		"ACPI":                     old,
		"must match Firecracker's": {Firecracker: current.Firecracker, Jailer: old.Jailer},
		"root":                     {Firecracker: current.Firecracker, Jailer: current.Jailer},
	} {
		_, err := New(t.Context(), config)
		require.ErrorContains(t, err, reason)
	}
}

func TestAMachineOutlivesItsMonitorAndAnUpgrade(t *testing.T) {
	first, m := newMonitor(t, "1.8.0"), newMachine(t)
	ctx, cancel := context.WithCancel(t.Context())
	require.NoError(t, first.Boot(ctx, m.Machine, newKernel(t)))
	cancel()
	group, err := syscall.Getpgid(m.process.Pid)
	require.NoError(t, err)
	require.Equal(t, m.process.Pid, group)
	console, err := os.ReadFile(m.ConsolePath())
	require.NoError(t, err)
	require.Contains(t, string(console), "godel.link=vsock quiet")

	second := newMonitor(t, "1.13.1")
	require.NotEqual(t, first.Signature(), second.Signature())
	require.Equal(t, "shared own", m.ask(t, second, "disks"))
	m.ask(t, second, "reboot")
	_, err = second.Dial(t.Context(), m.Machine, 0)
	require.ErrorContains(t, err, "not running")
	require.Equal(t, "1", m.boot(t, second).ask(t, second, "count"))
}

func TestClonesGoOnFromTheSameNumber(t *testing.T) {
	vmm := newMonitor(t, "1.13.1")
	parent := newMachine(t).boot(t, vmm)
	require.Equal(t, "1", parent.ask(t, vmm, "count"))
	for _, next := range []string{"2", "3"} {
		image := parent.save(t, vmm)
		var status syscall.Stat_t
		require.NoError(t, syscall.Stat(image.RAM, &status))
		require.EqualValues(t, parent.RAM, status.Size)
		require.Less(t, status.Blocks*512, int64(api.MiB))

		clones := []*testMachine{newMachine(t), newMachine(t)}
		for _, clone := range clones {
			require.NoError(t, vmm.Load(t.Context(), clone.Machine, image))
		}
		require.NoError(t, errors.Join(os.Remove(image.RAM), os.Remove(image.Devices)))
		for _, m := range append(clones, parent) {
			require.Equal(t, next, m.ask(t, vmm, "count"))
		}
		parent = clones[0]
	}
}

func TestSwap(t *testing.T) {
	vmm := newMonitor(t, "1.13.1")
	m := newMachine(t).boot(t, vmm)
	put(t, m.DiskPath(0), "a", 0o666)
	require.NoError(t, os.Chown(m.DiskPath(0), jail.HostID(), jail.HostID()))
	put(t, m.DiskPath(1), "b", 0o400)
	require.NoError(t, vmm.Swap(t.Context(), m.Machine, 0))
	require.Equal(t, "a own", m.ask(t, vmm, "disks"))
	require.NoError(t, vmm.Swap(t.Context(), m.Machine, 1))
	require.Equal(t, "a b", m.ask(t, vmm, "disks"))
	require.ErrorContains(t, vmm.Swap(t.Context(), m.Machine, 2), "no disk 2")
}

func TestAFailedStartSaysWhyAndLeavesNoProcess(t *testing.T) {
	vmm := newMonitor(t, "1.13.1")
	for reason, spoil := range map[string]func(*testMachine){
		"from 1 to 32":        func(m *testMachine) { m.CPUs = 33 },
		"invalid instance ID": func(m *testMachine) { m.Name = "m_1" },
		"no record": func(m *testMachine) {
			m.Started = func(id proc.ID) error { m.process = id; return errors.New("no record") }
		},
	} {
		m := newMachine(t)
		spoil(m)
		require.ErrorContains(t, vmm.Boot(t.Context(), m.Machine, newKernel(t)), reason)
		require.NotZero(t, m.process)
		require.False(t, m.process.Alive())
	}
	m, image := newMachine(t), newImage(t)
	put(t, image.Devices, "damaged", 0o600)
	put(t, image.RAM, "", 0o600)
	require.ErrorContains(t, vmm.Load(t.Context(), m.Machine, image), "refused to load the image: invalid snapshot")
	require.False(t, m.process.Alive())
}

func TestTheJailerWaitsToBeRecorded(t *testing.T) {
	output, err := exec.Command("/bin/sh", "-c", gate, "sh", "echo", "started").Output()
	require.Error(t, err)
	require.Empty(t, output)
}

func TestDialEndsWithItsContext(t *testing.T) {
	vmm := newMonitor(t, "1.13.1")
	m := newMachine(t).boot(t, vmm)
	require.NoError(t, vmm.Pause(t.Context(), m.Machine, true))
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err := vmm.Dial(ctx, m.Machine, 0)
	require.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestALinkInTheJailIsNotDialled(t *testing.T) {
	root := chroot{dir: t.TempDir()}
	listener, err := net.Listen("unix", root.path("s"))
	require.NoError(t, err)
	defer listener.Close()
	require.NoError(t, os.Symlink("s", root.path(vsockSocket)))
	_, err = root.dial(t.Context(), vsockSocket)
	require.ErrorContains(t, err, "not a socket")
}

func TestAMachineBeginsInItsCgroup(t *testing.T) {
	parent, err := cgroup.Parent(fmt.Sprint("godel-firecracker-test-", os.Getpid()))
	t.Cleanup(parent.RemoveIfEmpty)
	hosttest.Require(t, err == nil, "cgroups", "run the test with sudo")
	vmm, m := newMonitor(t, "1.13.1"), newMachine(t)
	m.Cgroup = parent.Child("machine")
	t.Cleanup(func() { require.NoError(t, m.Cgroup.Remove(context.Background())) })
	require.NoError(t, m.Cgroup.Create(api.Resources{CPU: api.Core, Memory: 512 * api.MiB, Pids: 100}))
	m.boot(t, vmm)
	members, err := os.ReadFile(filepath.Join(m.Cgroup.Dirs[cgroup.Memory], "cgroup.procs"))
	require.NoError(t, err)
	require.Equal(t, fmt.Sprintln(m.process.Pid), string(members))
}
