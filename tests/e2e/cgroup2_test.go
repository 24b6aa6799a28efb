package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/internal/testkit/imagetest"
	"godel.dev/godel/internal/testkit/vmtest"
	"godel.dev/godel/pkg/api"
)

// asHost makes a VM's sandbox a host for another stack, as a container's first process does: its own
// processes go into a leaf, so that its cgroup can hand controllers down.
const asHost = `mkdir -p /tmp/state; mount -t tmpfs none /tmp/state; cd /sys/fs/cgroup; echo +cpu > cgroup.subtree_control; mkdir -p host/leaf
for process in /proc/[0-9]*; do echo ${process#/proc/} > host/leaf/cgroup.procs || :; done`

func upWithVMs(t *testing.T) *stack {
	return upStack(t, "--vm-kernel", vmtest.Kernel, "--vm-monitor", vmtest.Monitor, "--warm-pool=0", "--vm-exclude", strings.Join(vmtest.Exclude(), ","))
}

func TestTheJailsLimitsHoldOnCgroupV2(t *testing.T) {
	hosttest.Slow(t, hosttest.All)
	needsConfinement(t)
	vmtest.Require(t)
	root := imagetest.Base(t, "mount", "dd", "git", "nproc")
	for _, name := range []string{"godel", "godeld", "godel-guest"} {
		content, err := os.ReadFile(filepath.Join(programs, name))
		require.NoError(t, err)
		root["bin/"+name] = imagetest.File{Content: string(content), Mode: 0o755}
	}
	image := imagetest.Layout(t, map[string]v1.Image{"latest": imagetest.New(t, imagetest.Config{}, root)})
	s := upWithVMs(t)
	s.godel("template", "build", "host", "--image", image)
	vm := s.spawn("--backend", "microvm", "--template", "host", "--memory", "2Gi", "-e", "GODEL_HOME=/tmp/state", "-e", "GODEL_WARM_POOL=0")
	s.sh(vm, asHost)

	id := idIn(t, s.sh(vm, "godel spawn --cpu 0.2 --memory 96Mi --pids 32"))
	limits := parse[api.Sandbox](t, s.sh(vm, "godel get --json "+id)).Limits
	assert.Equal(t, api.Limits{CPU: api.Enforced, Memory: api.Enforced, Pids: api.Enforced, Disk: api.Monitored}, limits)
	inJail := func(script string) result {
		return s.try("exec", vm, "--", "godel", "exec", id, "--", "sh", "-c", script)
	}
	seen := inJail("nproc; cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/cpu.max; read _ total _ < /proc/meminfo; echo $total")
	assert.Equal(t, "1\n100663296\n20000 100000\n98304\n", seen.stdout, seen.stderr)
	assert.Contains(t, inJail("dd if=/dev/zero of=/dev/null bs=400000000 count=1").stderr, "memory")

	const group = "/sys/fs/cgroup/host/godel-*/*/"
	assert.Equal(t, "20000 100000\n", s.sh(vm, "cat "+group+"cpu.max"))
	throttled := func() string {
		_, periods, _ := strings.Cut(s.sh(vm, "cat "+group+"cpu.stat"), "nr_throttled ")
		return strings.Fields(periods)[0]
	}
	require.Zero(t, inJail("while :; do :; done >/dev/null 2>&1 &").code)
	for range 3 {
		before := throttled()
		await(t, "the loop to be throttled", func() bool { return throttled() != before })
	}
	assert.Contains(t, inJail(`i=0; while [ $i -lt 128 ]; do i=$((i+1)); sleep 900 >/dev/null 2>&1 & done`).stderr, "process")
	s.sh(vm, "godel down --grace 0")
}
