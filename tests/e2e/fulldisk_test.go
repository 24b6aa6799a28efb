package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/base/proc"
	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

// hog is another program on a smallDiskStack's disk.
type hog struct {
	*stack
	dir   string
	files int
}

// newHog waits until the log has its reserve.
func newHog(s *stack) *hog {
	h := &hog{stack: s, dir: filepath.Join(filepath.Dir(string(s.home)), "hog")}
	require.NoError(s.t, os.Mkdir(h.dir, 0o700))
	s.t.Cleanup(h.letGo)
	await(s.t, "the reserve", func() bool { return h.slices() == 16 })
	return h
}

func (h *hog) slices() int {
	held, _ := filepath.Glob(h.home.Path("reserve", "[0-9]*"))
	return len(held)
}

func (h *hog) newFile() string {
	h.files++
	return filepath.Join(h.dir, strconv.Itoa(h.files))
}

func (h *hog) takeBytes() {
	// The first fails with nearly all that there is, and the second takes the last blocks.
	_ = exec.Command("fallocate", "-l", "2G", h.newFile()).Run()
	h.writeUntilRefused(make([]byte, 16<<10))
}

func (h *hog) takeInodes() { h.writeUntilRefused(nil) }

func (h *hog) writeUntilRefused(content []byte) {
	for err := error(nil); err == nil; {
		err = os.WriteFile(h.newFile(), content, 0o600)
	}
}

func (h *hog) letGo() { assert.NoError(h.t, os.RemoveAll(h.dir)) }

// exhaust has the hog take whatever the reserve gives up, until the log takes no more writes. It returns
// how many charges of a dollar were acknowledged meanwhile.
func (h *hog) exhaust(take func()) (acknowledged int) {
	for number := range 16 {
		require.NoError(h.t, os.Rename(h.home.Path("reserve", strconv.Itoa(number)), h.newFile()))
	}
	await(h.t, "the log to fail", func() bool {
		take()
		charge := h.start("usage", "add", "tokens", "--cost", "1")
		failed := false
		charge.until("an answer, or the log to fail", func() bool {
			failed = !charge.ended() && strings.Contains(h.try("doctor").stdout, "takes no writes")
			return failed || charge.ended()
		})
		if charge.kill(); charge.wait().code == 0 {
			acknowledged++
		}
		return failed
	})
	return acknowledged
}

func TestTheLogOutlastsADiskThatAnotherProgramFills(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	for name, take := range map[string]func(*hog){"bytes": (*hog).takeBytes, "inodes": (*hog).takeInodes} {
		t.Run(name, func(t *testing.T) {
			if name == "inodes" {
				hosttest.Slow(t, hosttest.All)
			}
			t.Parallel()
			s := smallDiskStack(t)
			h, id := newHog(s), s.spawn()
			take(h)
			s.godel("team", "set", "red")
			s.try("rm", "-f", id)
			assert.True(t, s.get(id).State.Ended())
			await(t, "doctor to tell", func() bool { return strings.Contains(s.try("doctor").stdout, "its reserve is in use") })
			h.letGo()
			await(t, "the reserve to be whole", func() bool { return s.try("doctor").code == 0 })
			assert.Equal(t, "hi\n", s.godel("run", "--team", "red", "--", "echo", "hi"))
		})
	}
}

func TestTheLogReopensByItself(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s := smallDiskStack(t)
	h, id := newHog(s), s.spawn()
	daemon, _ := s.home.Stack()
	s.godel("usage", "add", "tokens", "--cost", "1")
	acknowledged := 1 + h.exhaust(h.takeBytes)

	h.letGo()
	assert.Equal(t, "hi\n", s.godel("run", "--", "echo", "hi"))
	assert.Equal(t, "alive\n", s.sh(id, "echo alive"))
	assert.True(t, daemon.Process.Alive())
	// The charge that got no answer may have been stored too.
	assert.Regexp(t, fmt.Sprintf(`\$(%d|%d)\.00`, acknowledged, acknowledged+1), s.godel("usage"))
	assert.Empty(t, s.branches())
	log, err := os.ReadFile(s.home.LogFile())
	require.NoError(t, err)
	assert.NotContains(t, string(log), "damaged")
}

func TestAStartOnAFullDiskKeepsTheLogAndTheConfinement(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s := smallDiskStack(t)
	h, id := newHog(s), s.spawn()
	s.endDaemon(syscall.SIGKILL)
	h.takeInodes()
	s.godel("up")
	h.letGo()
	assert.Equal(t, "alive\n", s.sh(id, "echo alive"))
	assert.Equal(t, "hi\n", s.godel("run", "--", "echo", "hi"))
	log, err := os.ReadFile(s.home.LogFile())
	require.NoError(t, err)
	assert.NotContains(t, string(log), "damaged")
}

func TestDownWorksWhileTheLogTakesNoWrites(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s, repo := smallDiskStack(t), gittest.New(t)
	h, id := newHog(s), s.spawn("--repo", repo.Dir)
	s.sh(id, "echo work > note")
	record, err := os.ReadFile(filepath.Join(s.home.NodeDir("local"), "driver", "instances", s.get(id).Instance, "instance.jsonl"))
	require.NoError(t, err)
	lines := strings.Split(strings.TrimSpace(string(record)), "\n")
	guest := parse[struct{ Process proc.ID }](t, lines[len(lines)-1]).Process
	require.True(t, guest.Alive())
	h.exhaust(h.takeBytes)

	ended := s.try("down")
	require.Zero(t, ended.code, ended.stderr)
	assert.Contains(t, ended.stderr, "their files are kept")
	_, running := s.home.Stack()
	assert.False(t, running)
	assert.False(t, guest.Alive())

	h.letGo()
	s.godel("up")
	s.awaitState(id, api.Failed)
	assert.Equal(t, "work", repo.Git("show", s.lines("pull", id)[0]+":note"))
}
