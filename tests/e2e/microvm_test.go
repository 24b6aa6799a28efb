package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/internal/testkit/vmtest"
	"godel.dev/godel/pkg/api"
)

func TestVMsBesideWorktreesAsAnOrdinaryUser(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	needsConfinement(t)
	vmtest.Require(t)
	s := newStack(t)
	s.fails(1, "godeld microvm-kernel", "spawn", "--isolation", "vm")
	s.godel("down")
	start(t, s.program("cp", "-r", vmtest.Kernel, s.home.Path("kernel"))).succeed()
	if os.Geteuid() == 0 {
		s.becomeOrdinaryUser()
	}
	s.godel("up", "--", "--vm-monitor=qemu-emulated", "--vm-trust-emulation", "--warm-pool=0", "--vm-exclude", strings.Join(vmtest.Exclude(), ","))
	assert.Contains(t, s.godel("doctor"), ", emulated")
	get := func(id string) api.Sandbox { return parse[api.Sandbox](t, s.godel("get", id, "--json")) }

	jailed := idIn(t, s.godel("spawn", "--backend", "worktree", "--memory", "256Mi"))
	assert.Equal(t, "worktree", get(jailed).Backend)
	s.sh(jailed, "mkdir folder; echo jail > folder/file; chmod 0 folder/file; echo gone > gone")
	s.godel("snapshot", "create", jailed, "--name", "files")

	vm := idIn(t, s.godel("spawn", "--from", "files", "--isolation", "vm", "--memory", "256Mi"))
	assert.Equal(t, []any{"microvm", api.IsolationVM}, []any{get(vm).Backend, get(vm).Isolation})
	assert.Contains(t, s.godel("get", vm), "QEMU")
	s.sh(vm, "chmod 644 folder/file; mv folder moved; echo vm >> moved/file; rm gone")
	s.godel("snapshot", "create", vm, "--name", "memory")

	s.fails(1, "--files-only", "spawn", "--from", "memory", "--backend", "worktree")
	assert.Equal(t, "moved\njail\nvm\n", s.godel("run", "--from", "memory", "--backend", "worktree", "--files-only", "--", "sh", "-c", "ls; cat moved/file"))

	s.fails(1, "below the sandbox's isolation floor", "migrate", vm, "--to", "worktree")
	s.godel("migrate", vm, "--to", "worktree", "--below-floor", "a test")
	assert.Contains(t, s.sh(vm, "cat moved/file"), "jail\nvm")
	s.godel("migrate", jailed, "--to", "microvm")
	assert.Equal(t, api.IsolationVM, get(jailed).Isolation)
	assert.Contains(t, s.sh(jailed, "cat gone"), "gone")
}

func TestOwnersAndTheSystemMoveBetweenBackends(t *testing.T) {
	hosttest.Slow(t, hosttest.All)
	t.Parallel()
	needsConfinement(t)
	vmtest.Require(t)
	hosttest.Require(t, os.Geteuid() == 0, "root, for a jail with users", "run the tests with sudo")
	s := upStack(t, "--vm-kernel", vmtest.Kernel, "--vm-monitor", vmtest.Monitor, "--vm-trust-emulation", "--warm-pool=0", "--vm-exclude", strings.Join(vmtest.Exclude(), ","))
	const change = `sudo sh -ec 'for dir in . /usr/bin /var/lib /srv; do cp /usr/bin/id $dir/$0; chown 7:8 $dir/$0; chmod 4711 $dir/$0; done; rm /usr/bin/$1' `
	look := func(name string) string {
		return `for dir in . /usr/bin /var/lib /srv; do echo $(stat -c '%u:%g %a' $dir/` + name + `) $($dir/` + name + ` -u); done | uniq -c | xargs; `
	}
	const seen = "4 7:8 4711 7\n"
	id := s.spawn("--backend", "worktree", "--memory", "256Mi")
	s.sh(id, change+"jail yes")
	s.godel("migrate", id, "--to", "microvm")
	assert.Equal(t, seen, s.sh(id, look("jail")+"test ! -e /usr/bin/yes"))
	s.sh(id, change+"vm tac")
	s.godel("migrate", id, "--to", "worktree", "--below-floor", "a test")
	assert.Equal(t, seen+seen, s.sh(id, look("jail")+look("vm")+"test ! -e /usr/bin/yes; test ! -e /usr/bin/tac"))

	s.godel("rm", id)
	s.fails(1, "system folders", "spawn", "--from", id, "--isolation", "none")
}
