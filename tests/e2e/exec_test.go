package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
)

func TestExec(t *testing.T) {
	t.Parallel()
	s := upStack(t)
	id := s.spawn("--repo", gittest.New(t).Dir, "-e", "A=spawn", "-e", "B=spawn")
	isGone := func(s *stack, pidFile string) bool {
		return s.try("exec", id, "--", "sh", "-c", "kill -0 $(cat "+pidFile+")").code == 1
	}

	s.run("streams and exit codes", func(t *testing.T, s *stack) {
		assert.Equal(t, result{"out\n", "err\n", 42}, s.try("exec", id, "--", "sh", "-c", "echo out; echo err >&2; exit 42"))
		s.fails(124, "timed out", "exec", id, "--timeout", "50ms", "--", "sleep", "1000")
		s.fails(126, "README.md", "exec", id, "--", "./README.md")
		s.fails(127, "no-such-program", "exec", id, "--", "no-such-program")
	})

	s.run("flags go on either side of the id and end at the program", func(t *testing.T, s *stack) {
		assert.Equal(t, "spawn exec main.go\n", s.godel("exec", "-w", "src", id, "-e", "B=exec", "--", "sh", "-c", "echo $A $B *"))
		assert.Equal(t, "hello\n", s.godel("exec", id, "grep", "-i", "HELLO", "README.md"))
		assert.Equal(t, "src\n", s.godel("exec", id, "-e", "A=1", "ls", "-d", "--", "src"))
		assert.Contains(t, s.godel("exec", id, "--help"), "Usage:")
	})

	s.run("stdin", func(t *testing.T, s *stack) {
		assert.Equal(t, result{stdout: "SHOUT"}, s.feed("shout", "exec", id, "-i", "--", "tr", "a-z", "A-Z"))
		assert.Equal(t, result{}, s.feed("unasked", "exec", id, "--", "cat"))
	})

	s.run("a terminal follows its window", func(_ *testing.T, s *stack) {
		screen := s.onTerminal("exec", id, "-it", "--", "sh", "-c",
			`trap "exit 9" INT; stty size; until [ "$(stty size)" = "40 120" ]; do sleep 0.02; done; echo resized; `+forever)
		screen.shows("30 100")
		screen.resize(40, 120)
		screen.shows("resized")
		screen.press("\x03")
		screen.exits(9)
	})

	s.run("shell", func(t *testing.T, s *stack) {
		assert.Equal(t, result{stdout: "hello\n", code: 3}, s.feed("cat README.md\nexit 3\n", "shell", id))
		screen := s.onTerminal("shell", id)
		screen.press("test -t 0 && echo $((6*7)) on ${TERM:+a terminal}\r")
		screen.shows("42 on a terminal")
		screen.press("exit 5\r")
		screen.exits(5)
	})

	s.run("a detached command outlives its readers", func(t *testing.T, s *stack) {
		started := s.lines("exec", id, "-d", "--", "sh", "-c", counting)
		require.Len(t, started, 1)
		reader := s.start("logs", id, "--process", started[0])
		reader.saysMore()
		reader.signal(syscall.SIGINT)
		assert.Equal(t, 130, reader.wait().code)
		s.release(id)
		whole := s.godel("logs", id, "--process", started[0])
		assertCounted(t, whole)
		assert.Equal(t, whole[4:], s.godel("logs", id, "--process", started[0], "--offset", "4"))
	})

	s.run("an interrupt ends the command", func(t *testing.T, s *stack) {
		exec := s.start("exec", id, "--", "sh", "-c", "echo $$ >interrupted; echo ready; "+forever)
		exec.says("ready")
		exec.signal(syscall.SIGINT)
		assert.Equal(t, result{stdout: "ready\n", code: 130}, exec.wait())
		assert.True(t, isGone(s, "interrupted"))
	})

	s.run("a closed pipe ends the command", func(t *testing.T, s *stack) {
		assert.Equal(t, result{code: 141}, s.intoClosedPipe("exec", id, "--", "sh", "-c", "echo $$ >piped; exec yes"))
		assert.True(t, isGone(s, "piped"))
	})

	s.run("a client that is killed leaves no command", func(t *testing.T, s *stack) {
		exec := s.start("exec", id, "--", "sh", "-c", "echo $$ >orphan; echo ready; "+forever)
		exec.says("ready")
		exec.kill()
		await(t, "the command's end", func() bool { return isGone(s, "orphan") })
	})

	s.run("rm ends the command and says so", func(t *testing.T, s *stack) {
		exec := s.start("exec", id, "--", "sh", "-c", "echo ready; "+forever)
		exec.says("ready")
		s.godel("rm", id)
		ended := exec.wait()
		assert.Equal(t, 143, ended.code)
		assert.Contains(t, ended.stderr, "was removed")
		s.fails(125, "is stopped", "exec", id, "--", "true")
	})
}

func TestLogs(t *testing.T) {
	t.Parallel()
	s := upStack(t)
	id := s.spawn("--", "sh", "-c", "echo first; "+untilReleased+"; echo second >&2; exit 4")
	follower := s.start("logs", "-f", id)
	follower.says("first")
	assert.Equal(t, result{stdout: "first\n"}, s.try("logs", id))

	s.release(id)
	whole := result{stdout: "first\n", stderr: "second\n"}
	assert.Equal(t, whole, follower.wait())
	waited := s.try("wait", id)
	assert.Equal(t, 4, waited.code)
	assert.Equal(t, []string{id, "default", "stopped", "finished", "4"}, strings.Fields(strings.Split(waited.stdout, "\n")[1])[:5])
	assert.Equal(t, whole, s.try("logs", id))
	assert.Equal(t, result{stderr: "cond\n"}, s.try("logs", id, "--offset", "8"))
	s.fails(1, "without a command", "logs", s.spawn())
}
