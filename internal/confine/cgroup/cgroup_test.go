package cgroup

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
)

func unified(dir string) Group {
	return Group{Unified: true, Dirs: map[string]string{CPU: dir, Memory: dir, Pids: dir}}
}

func TestLocate(t *testing.T) {
	const (
		v1Mounts = `30 25 0:26 / /cg/cpuset rw shared:9 - cgroup cgroup rw,cpuset
31 25 0:27 / /cg/cpu,cpuacct rw shared:10 - cgroup cgroup rw,cpu,cpuacct
32 25 0:28 / /cg/memory rw - cgroup cgroup rw,memory
33 25 0:29 / /cg/pids rw - cgroup cgroup rw,pids
`
		v1Membership = "4:pids:/a:b\n3:memory:/user.slice\n2:cpu,cpuacct:/\n1:cpuset:/other\n"
		v2Mount      = "34 25 0:30 / /cg/unified rw - cgroup2 cgroup2 rw,nsdelegate\n"
		otherMount   = "25 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
	)
	v1 := Group{Dirs: map[string]string{CPU: "/cg/cpu,cpuacct", Memory: "/cg/memory/user.slice", Pids: "/cg/pids/a:b"}}
	none := Group{Unified: true, Dirs: map[string]string{}}
	for name, c := range map[string]struct {
		membership, mounts string
		want               Group
	}{
		"v1":                   {v1Membership, otherMount + v1Mounts, v1},
		"v2":                   {"0::/user.slice/app.scope\n", otherMount + v2Mount, unified("/cg/unified/user.slice/app.scope")},
		"hybrid":               {v1Membership + "0::/init.scope\n", v2Mount + v1Mounts, v1},
		"v2 with a named v1":   {"1:name=systemd:/\n0::/x\n", v2Mount + "35 25 0:31 / /cg/systemd rw - cgroup none rw,name=systemd\n", unified("/cg/unified/x")},
		"v1 in a container":    {"3:memory:/docker/abc/job\n", "32 25 0:28 /docker/abc /cg/memory ro - cgroup cgroup rw,memory\n", Group{Dirs: map[string]string{Memory: "/cg/memory/job"}}},
		"v2 in a container":    {"0::/\n", v2Mount, unified("/cg/unified")},
		"a mount of elsewhere": {"0::/mine\n", "34 25 0:30 /theirs /cg rw - cgroup2 cgroup2 rw\n", none},
		"outside a namespace":  {"0::/../other\n", v2Mount, none},
		"above a namespace":    {"0::/\n", "34 25 0:30 /../.. /cg rw - cgroup2 cgroup2 rw\n", none},
		"nothing mounted":      {"0::/\n", otherMount, none},
		"no proc":              {"", "", none},
	} {
		assert.Equal(t, c.want, locate(c.membership, c.mounts), name)
	}
}

// plainFolder stands in for a cgroup, whose files the kernel would make.
func plainFolder(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	return dir
}

func TestLimitsAndHitsOnV2(t *testing.T) {
	want := map[string]string{
		"cpu.max": "50000 100000", "memory.max": "67108864", "memory.swap.max": "0",
		"cgroup.subtree_control": "+pids", "commands/cgroup.type": "threaded", "commands/pids.max": "33",
	}
	files := map[string]string{"memory.events": "max 9\noom 3\noom_kill 2\n", "commands/pids.events": "max 5\n"}
	for name := range want {
		files[name] = ""
	}
	dir := plainFolder(t, files)
	require.NoError(t, unified(dir).Create(api.Resources{CPU: 500, Memory: 64 * api.MiB, Pids: 32}))
	for name, content := range want {
		written, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		assert.Equal(t, content, string(written), name)
	}
	outOfMemory, refusedForks := unified(dir).Hits()
	assert.Equal(t, []int{2, 5}, []int{outOfMemory, refusedForks})
}

func TestParentInADelegatedScope(t *testing.T) {
	dir := plainFolder(t, map[string]string{"cgroup.procs": "", "cgroup.subtree_control": "cpu memory pids", "p/cgroup.subtree_control": "",
		"godeld/cgroup.procs": strconv.Itoa(os.Getpid()) + "\n1\n"})
	parent, err := unifiedParent(filepath.Join(dir, daemonGroup), "p")
	require.NoError(t, err)
	assert.Equal(t, unified(filepath.Join(dir, "p")), parent)
}

func TestZeroGroupLimitsNothing(t *testing.T) {
	group := Group{}.Child("sandbox")
	assert.Equal(t, api.Unenforced, group.Enforcement(Memory))
	require.NoError(t, group.Create(api.DefaultResources))
	file, err := group.OpenProcessLimit()
	require.NoError(t, err)
	assert.Nil(t, file)
	assert.NoError(t, group.Remove(t.Context()))
}
