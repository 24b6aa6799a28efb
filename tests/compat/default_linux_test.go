package compat

import (
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
)

// changed is what default/report.sh prints after default/write.sh and default/install.sh.
const changed = `/usr/share root root daemon mail
/etc root root daemon mail
/var/lib root root daemon mail
/opt root root daemon mail
daemon
configured
packaged packaged 700
replaced
root 755
install ok installed newer
/root`

func TestDefaultTemplate(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	requireRoot(t)
	hosttest.RequireProgram(t, "apt-get", "apt")
	for _, mode := range []string{asRoot, asUser} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := newStack(t, mode)
			s.godel(t, "up")
			t.Run("SudoChangesOnlyTheSandbox", s.sudoChangesOnlyTheSandbox)
			t.Run("SudoOutlivesTheDaemon", s.sudoOutlivesTheDaemon)
			t.Run("PausingHoldsEveryUser", s.pausingHoldsEveryUser)
			t.Run("RemovingLeavesNoFile", s.removingLeavesNoFile)
		})
	}
}

func (s *stack) sudoChangesOnlyTheSandbox(t *testing.T) {
	name := "godel-" + strings.ToLower(rand.Text())
	variable := "--env=NAME=" + name
	change, report := bash(t, "default/write", "default/install"), append([]string{variable, "--"}, bash(t, "default/report")...)
	before := describeHost(t, name)

	id := s.godel(t, "spawn")
	s.godel(t, slices.Concat([]string{"exec", id, variable, "--"}, change)...)
	assert.Equal(t, before, describeHost(t, name))
	assert.Equal(t, "sandbox", s.godel(t, "run", "--", "sudo", "hostname"), "another sandbox has the changes")

	child := s.godel(t, "fork", id)
	assert.Equal(t, changed, s.godel(t, append([]string{"exec", child}, report...)...), "in a fork")
	s.godel(t, "rm", "--force", id, child)
	assert.Equal(t, changed, s.godel(t, append([]string{"run", "--from", id}, report...)...), "from an ended sandbox")

	s.godel(t, "template", "build", "changed", variable, "--env=SCRIPT="+change[2], "--setup", `bash -c "$SCRIPT"`)
	assert.Equal(t, changed, s.godel(t, append([]string{"run", "--template", "changed"}, report...)...), "in a template")
	assert.Equal(t, before, describeHost(t, name))
}

// describeHost covers all that the scripts change in a sandbox.
func describeHost(t *testing.T, name string) string {
	const script = `dpkg-query --status hostname; dpkg --verify hostname; stat -c '%i %h %Z' "$(command -v hostname)"; grep ^packaged: /etc/passwd
		find /usr/bin /usr/share /etc /var/lib /var/cache /var/lib/dpkg/info /opt /root -maxdepth 1 -name "$0*"`
	described, err := output(exec.Command("sh", "-c", script, name))
	require.NoError(t, err)
	return described
}

func (s *stack) sudoOutlivesTheDaemon(t *testing.T) {
	const script = `echo "$0" | sudo tee -a /etc/notes >/dev/null; sudo chown daemon /etc/notes; stat -c %U /etc/notes; cat /etc/notes`
	unused, used := s.godel(t, "spawn"), s.godel(t, "spawn")
	s.godel(t, "exec", used, "--", "sh", "-ec", script, "before")
	daemon, running := s.home.Stack()
	require.True(t, running)
	require.NoError(t, daemon.Process.End(t.Context(), syscall.SIGKILL))
	s.godel(t, "up")

	// The system folders of one become writable only now, by a jailer that did not start it.
	for id, notes := range map[string]string{unused: "daemon\nafter", used: "daemon\nbefore\nafter"} {
		assert.Equal(t, notes, s.godel(t, "exec", id, "--", "sh", "-ec", script, "after"))
		s.godel(t, "rm", "--force", id)
		assert.Equal(t, notes, s.godel(t, "run", "--from", id, "--", "sh", "-ec", "stat -c %U /etc/notes; cat /etc/notes"))
	}
}

func (s *stack) pausingHoldsEveryUser(t *testing.T) {
	name := rand.Text()
	id := s.godel(t, "spawn")
	defer s.godel(t, "rm", "--force", id)
	for _, user := range []string{"root", "daemon"} {
		s.godel(t, "exec", id, "--detach", "--", "sudo", "-u", user, "sh", "-c", `while :; do echo >>"$0"; sleep 0.01; done`, "/tmp/"+user+name)
	}
	require.Eventually(t, func() bool { return len(s.find("*"+name)) == 2 }, time.Minute, 20*time.Millisecond)
	files := s.find("*" + name)
	sizes := func() (sizes [2]int64) {
		for index, file := range files {
			if info, err := os.Stat(file); assert.NoError(t, err) {
				sizes[index] = info.Size()
			}
		}
		return sizes
	}

	assert.Equal(t, "1", s.godel(t, "exec", s.godel(t, "fork", id), "--", "stat", "-c", "%u", "/tmp/daemon"+name))
	s.godel(t, "pause", id)
	paused := sizes()
	assert.Never(t, func() bool { return sizes() != paused }, 500*time.Millisecond, 20*time.Millisecond)
	s.godel(t, "resume", id)
	assert.Eventually(t, func() bool { now := sizes(); return now[0] > paused[0] && now[1] > paused[1] }, time.Minute, 20*time.Millisecond)
}

// find lists the stack's files whose names match a pattern.
func (s *stack) find(pattern string) []string {
	// find complains of what goes while it looks.
	found, _ := exec.Command("find", s.dir, "-name", pattern).Output()
	return strings.Fields(string(found))
}

func (s *stack) removingLeavesNoFile(t *testing.T) {
	// Only its owner can enter such a folder.
	const script = `for dir in /usr /etc /var /opt /tmp /workspace; do sudo install -d -o daemon -m 700 "$dir/closed"; sudo -u daemon touch "$dir/closed/$0"; done`
	name := rand.Text()
	id := s.godel(t, "spawn", "--ephemeral")
	s.godel(t, "exec", id, "--", "sh", "-ec", script, name)
	require.Len(t, s.find(name), 6)
	s.godel(t, "rm", "--force", id)
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		trash, _ := filepath.Glob(filepath.Join(s.driverDir(), "trash", "*"))
		assert.Empty(t, append(s.find(name), trash...))
	}, time.Minute, 100*time.Millisecond)
}
