package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
)

func TestRun(t *testing.T) {
	t.Parallel()
	s := upStack(t)

	s.run("streams and exit codes", func(t *testing.T, s *stack) {
		assert.Equal(t, result{}, s.try("run", "--", "true"))
		assert.Equal(t, result{"out\n", "err\n", 42}, s.try("run", "--", "sh", "-c", "echo out; echo err >&2; exit 42"))
		s.fails(124, "timed out", "run", "--timeout", "50ms", "--", "sleep", "1000")
		s.fails(124, "--ttl", "run", "--ttl", "50ms", "--", "sleep", "1000")
		s.fails(125, "/no-such-repo", "run", "--repo", "/no-such-repo", "--", "true")
		s.fails(127, "no-such-program", "run", "--", "no-such-program")
		assert.Empty(t, s.lines("ls", "-q"))
	})

	s.run("flags end at the program", func(t *testing.T, s *stack) {
		assert.Equal(t, "-i --repo x\n", s.godel("run", "echo", "-i", "--repo", "x"))
	})

	s.run("environment and folder", func(t *testing.T, s *stack) {
		assert.Equal(t, "a,b=c|here||main.go\n", s.with("PASSED=here", "PRIVATE=secret").godel("run", "--repo", gittest.New(t).Dir,
			"-e", "GIVEN=a,b=c", "-e", "PASSED", "-w", "src", "--", "sh", "-c", `echo "$GIVEN|$PASSED|$PRIVATE|$(ls)"`))
	})

	s.run("stdin", func(t *testing.T, s *stack) {
		input := strings.Repeat("a line of input\n", 50_000)
		assert.True(t, result{stdout: input} == s.feed(input, "run", "-i", "--", "cat"))
		assert.Equal(t, result{stdout: "a line of input\n"}, s.feed(input, "run", "-i", "--", "head", "-n", "1"))
		assert.Equal(t, result{}, s.feed(input, "run", "--", "cat"))
	})

	s.run("a closed pipe ends the job", func(t *testing.T, s *stack) {
		assert.Equal(t, result{code: 141}, s.intoClosedPipe("run", "--label", "piped", "--", "sh", "-c", counting))
		assert.Equal(t, api.Stopped, s.get(s.only("piped")).State)
	})

	s.run("Ctrl-C ends the job and keeps its work", func(t *testing.T, s *stack) {
		repo := gittest.New(t)
		run := s.start("run", "--repo", repo.Dir, "--label", "interrupted", "--", "sh", "-c", "echo half >done; echo ready; "+forever)
		run.says("ready")
		run.signal(syscall.SIGINT)
		ended, id := run.wait(), s.only("interrupted")
		assert.Equal(t, 130, ended.code)
		assert.Contains(t, ended.stderr, "godel pull "+id)
		assert.Equal(t, api.Stopped, s.get(id).State)
		assert.Equal(t, "half", repo.Git("show", s.lines("pull", id)[0]+":done"))
	})

	s.run("rm from elsewhere is explained", func(t *testing.T, s *stack) {
		run := s.start("run", "--label", "removed", "--", "sh", "-c", "echo ready; "+forever)
		run.says("ready")
		s.godel("rm", "--label", "removed")
		ended := run.wait()
		assert.Equal(t, 143, ended.code)
		assert.Contains(t, ended.stderr, "was removed")
	})

	s.run("the note is only for work that there is", func(t *testing.T, s *stack) {
		repo := gittest.New(t)
		assert.Equal(t, result{}, s.try("run", "--repo", repo.Dir, "--", "git", "status", "--porcelain"))
		assert.Equal(t, result{}, s.try("run", "--repo", repo.Dir, "--quiet", "--", "touch", "new"))
		assert.Contains(t, s.try("run", "--repo", repo.Dir, "--", "touch", "new").stderr, "the work is saved")
	})

	s.run("on a terminal", func(_ *testing.T, s *stack) {
		screen := s.onTerminal("run", "-it", "--", "sh", "-c", `stty size; read answer; echo "got $answer"; exit 7`)
		screen.shows("30 100")
		screen.press("yes\r")
		screen.shows("got yes")
		screen.exits(7)
	})
}

func TestNohupHoldsForTheRunAndNotForItsCommand(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	nohup := func(args ...string) *process {
		return start(t, s.program("sh", append([]string{"-c", `trap "" HUP; exec "$@"`, "sh"}, s.command(args...).Args...)...))
	}
	run := nohup("run", "--label", "overnight", "--", "sh", "-c", counting)
	run.saysMore()
	run.signal(syscall.SIGHUP)
	run.saysMore()
	s.release(s.only("overnight"))
	assertCounted(t, run.succeed())
	// That run also started the stack, which must not hand its ignored signal down to sandboxes.
	assert.Equal(t, 129, s.try("run", "--", "sh", "-c", "kill -HUP $$").code)
}

func (s *stack) intoClosedPipe(args ...string) result {
	s.t.Helper()
	reader, writer, err := os.Pipe()
	require.NoError(s.t, err)
	defer writer.Close()
	require.NoError(s.t, reader.Close())
	command := s.command(args...)
	command.Stdout = writer
	return start(s.t, command).wait()
}
