package drivertest

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
)

var machineCases = []Case{
	{Name: "ProgramsSeeTheLimits", Short: true, Run: programsSeeTheLimits},
	{Name: "FilesMoveBetweenWorkspaceHomeAndTmp", Short: true, Run: filesMoveBetweenTrees},
	{Name: "HomeUnderAnotherNameIsOnTheSameFileSystem", Run: renamedHomeIsOnTheSameFileSystem},
	{Name: "FallocateWorksWithinTheDiskLimit", Run: fallocateWorks},
	{Name: "NestedAllowsNamespaces", Run: nestedAllowsNamespaces},
}

func trimmed(output []byte) string { return strings.TrimSpace(string(output)) }

// settling is time enough for a few programs to start.
func (t *T) settling() time.Duration {
	if t.options.Emulated {
		return 20 * time.Second
	}
	return 3 * time.Second
}

// needMachine skips the case on a backend whose sandboxes are laid out by somebody else.
func (t *T) needMachine() {
	t.Helper()
	t.SkipUnless(t.isConfined() && t.Node.Capabilities.Mounts, "a root of Godel's own making")
}

func programsSeeTheLimits(t *T) {
	t.needMachine()
	t.SkipUnless(t.Limits().CPU == api.Enforced && t.Limits().Memory == api.Enforced, "limits")
	const memory = 512 * api.MiB
	id, other := t.Spawn(api.Spawn{Resources: api.Resources{CPU: api.Core / 2, Memory: memory}}), t.Spawn(api.Spawn{Resources: api.Resources{CPU: api.Core / 2, Memory: memory}})
	assert.Equal(t, "1 1 1 1 1", t.Sh(id, `echo $(nproc) $(getconf _NPROCESSORS_ONLN) $(grep -c ^processor /proc/cpuinfo) $(grep -c '^cpu[0-9]' /proc/stat) $(lscpu -p | grep -vc '#')`))
	size := func(script string) float64 {
		bytes, err := strconv.ParseFloat(t.Sh(id, script), 64)
		require.NoError(t, err)
		return bytes
	}
	const meminfo = `perl -ne 'print $1 * 1024 if /^%s: +(\d+)/' /proc/meminfo`
	// A VM has a little more, for its kernel.
	assert.InEpsilon(t, float64(memory), size(fmt.Sprintf(meminfo, "MemTotal")), 0.15)
	assert.InEpsilon(t, float64(memory), size(`echo $(($(getconf _PHYS_PAGES) * $(getconf PAGE_SIZE)))`), 0.15)
	before := size(fmt.Sprintf(meminfo, "MemAvailable"))
	t.Sh(id, "head -c 64M /dev/zero > /dev/shm/held")
	t.Until("less is available", func() bool { return size(fmt.Sprintf(meminfo, "MemAvailable")) < before-float64(48*api.MiB) })

	const boot = "cat /proc/sys/kernel/random/boot_id"
	assert.Regexp(t, `^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`, t.Sh(id, boot))
	assert.Len(t, map[string]bool{t.Sh(id, boot): true, t.Sh(id, boot): true, t.Sh(other, boot): true, t.Sh(t.fork(id, api.Fork{})[0].ID, boot): true}, 3)
}

func filesMoveBetweenTrees(t *T) {
	t.needMachine()
	source := gittest.New(t)
	source.Commit("dir/sub/file", "shared\n", "dir/other", "other\n")
	id := t.Spawn(api.Spawn{Repo: source.Dir})
	t.Sh(id, `perl -e 'for (["dir", "/tmp/dir"], ["/tmp/dir/sub", "$ENV{HOME}/sub"], ["$ENV{HOME}/.gitconfig", "settings"]) { rename $$_[0], $$_[1] or die "@$_: $!" }'
		echo new > ~/new; ln ~/new /tmp/new; ln /tmp/new new; test new -ef ~/new`)
	const look = `test ! -e dir; test ! -e /tmp/dir/sub; test -e settings; cat /tmp/dir/other ~/sub/file new ~/new /tmp/new`
	const seen = "other\nshared\nnew\nnew\nnew"
	assert.Equal(t, seen, t.Sh(id, look))
	assert.Equal(t, seen, t.Sh(t.fork(id, api.Fork{FilesOnly: true})[0].ID, look))

	t.Sh(id, `cp settings ~/.gitconfig; perl -e 'rename "$ENV{HOME}/sub", "back" or die $!'`)
	t.options.KillGuest(t, id)
	t.wait(id)
	assert.Equal(t, "shared", source.Git("show", t.pull(id, source)+":back/file"))
	assert.Equal(t, "other\n", t.savedFile(id, "/tmp/dir/other"))
}

func renamedHomeIsOnTheSameFileSystem(t *T) {
	t.needMachine()
	id := t.Spawn(api.Spawn{User: "ada"})
	assert.Equal(t, "/home/ada", t.Sh(id, "cd /home/ada; mkdir dir; echo kept > /tmp/file; ln /tmp/file dir/file; test ~/dir/file -ef /tmp/file; pwd -P"))
	fork := t.fork(id, api.Fork{FilesOnly: true})[0].ID
	t.Sh(fork, `perl -e 'rename "/home/ada/dir", "/home/ada/moved" or die $!'`)
	t.options.KillGuest(t, fork)
	t.wait(fork)
	assert.Equal(t, "kept\n", t.savedFile(fork, "/home/agent/moved/file"))
	assert.Equal(t, "/home/bob\nkept", t.Sh(t.Spawn(api.Spawn{From: fork, User: "bob"}), "cd; pwd -P; cat moved/file"))
}

func fallocateWorks(t *T) {
	t.needMachine()
	id := t.Spawn(api.Spawn{Resources: api.Resources{Disk: 64 * api.MiB}})
	assert.Equal(t, "40960", t.Sh(id, "fallocate -l 40M file; fallocate -l 40M file; fallocate -l 1M /dev/shm/file; du -k file | cut -f1"))
	for _, script := range []string{"fallocate -l 40M /tmp/more", "touch /tmp/more; fallocate --keep-size -l 1G /tmp/more"} {
		assert.Contains(t, string(t.Try(id, script).Stderr), "No space left", script)
		t.Sh(id, "rm -f /tmp/more")
	}
	t.Sh(id, "rm file; fallocate -l 40M /tmp/more")
}

func nestedAllowsNamespaces(t *T) {
	t.needMachine()
	const script = `unshare --map-root-user --mount --pid --net --fork --mount-proc sh -ec 'mount -t tmpfs none /tmp; echo $$ $(id -u)'`
	assert.Equal(t, "1 0", t.Sh(t.Spawn(api.Spawn{Nested: true}), script))
	plain := t.Try(t.Spawn(api.Spawn{}), "captured=$("+script+" 2>&1) && echo $captured")
	if t.Node.Capabilities.Nesting == api.NestingAlways {
		assert.Equal(t, "1 0", trimmed(plain.Stdout))
	} else {
		assert.Contains(t, string(plain.Stderr), "add --nested")
	}
}
