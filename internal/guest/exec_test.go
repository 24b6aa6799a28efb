package guest_test

import (
	"crypto/rand"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/pkg/api"
)

func TestGuestNeedsItsKeyAndOneClaim(t *testing.T) {
	s := startUnclaimed(t)
	_, err := s.dial([]byte("another key"))
	requireCode(t, api.CodeUnauthenticated, err)
	_, err = s.Exec(s.ctx, api.Exec{Command: []string{"true"}})
	requireCode(t, api.CodeNotRunning, err)

	require.NoError(t, s.Claim(s.ctx, guestclient.Identity{SandboxID: "a"}))
	require.NoError(t, s.Claim(s.ctx, guestclient.Identity{SandboxID: "a"}))
	requireCode(t, api.CodeConflict, s.Claim(s.ctx, guestclient.Identity{SandboxID: "b"}))
	assert.Equal(t, result{}, s.run(api.Exec{Command: []string{"true"}}))
}

func TestCommandGetsExactlyWhatWasAskedFor(t *testing.T) {
	s := start(t)
	assert.Equal(t, result{"a b|$X|\xff\r\n||", "", api.Exit{}},
		s.run(api.Exec{Command: []string{"printf", "%s|", "a b", "$X", "\xff\r\n", ""}}))
	assert.Equal(t, result{"0022\n", "e\n", api.Exit{Code: 3}}, s.run(api.Exec{Command: shell("cat; umask; echo e >&2; exit 3")}))
	assert.Equal(t, "FIRST=claim\nPATH="+os.Getenv("PATH")+"\nSECOND=exec\n",
		s.run(api.Exec{Command: []string{"env"}, Env: map[string]string{"SECOND": "exec"}}).stdout)

	require.NoError(t, s.WriteFile(s.ctx, "sub/bin/where", 0o755, strings.NewReader("#!/bin/sh\npwd\n")))
	for _, workdir := range []string{"sub", "/workspace/sub"} {
		got := s.run(api.Exec{Command: []string{"where"}, Workdir: workdir, Env: map[string]string{"PATH": "bin"}})
		assert.Equal(t, s.workspace+"/sub\n", got.stdout)
	}
}

func TestCommandsThatCannotStart(t *testing.T) {
	s := start(t)
	require.NoError(t, s.WriteFile(s.ctx, "plain", 0o644, strings.NewReader("text")))
	for program, code := range map[string]int{"absent": 127, "./absent": 127, "./plain": 126, "plain": 126, "/": 126} {
		got := s.run(api.Exec{Command: []string{program}, Env: map[string]string{"PATH": "/workspace"}})
		assert.Equal(t, code, got.exit.Code, program)
		assert.Regexp(t, `^godel: `+program+`: .+\n$`, got.stderr)
	}
	for field, request := range map[string]api.Exec{
		"command": {},
		"workdir": {Command: []string{"true"}, Workdir: "absent"},
		"env":     {Command: []string{"true"}, Env: map[string]string{"A=B": ""}},
	} {
		_, err := s.Exec(s.ctx, request)
		requireCode(t, api.CodeInvalid, err)
		assert.Equal(t, field, api.AsError(err).Field)
	}
}

func TestExistingIDAttaches(t *testing.T) {
	s := start(t)
	request := api.Exec{ID: "once", Command: shell("echo x >> runs; cat runs")}
	assert.Equal(t, "x\n", s.run(request).stdout)
	assert.Equal(t, "x\n", s.run(request).stdout)
}

func TestOutputResumesAfterABrokenConnection(t *testing.T) {
	s := start(t)
	want := make([]byte, 12<<20)
	_, _ = rand.Read(want)
	require.NoError(t, os.WriteFile(s.workspace+"/data", want, 0o644))
	require.NoError(t, s.exec(api.Exec{ID: "cat", Command: []string{"cat", "data"}}).Close())

	var got []byte
	for _, breakAt := range []int{1, 5 << 20, 6 << 20} {
		client, err := s.dial(s.key)
		require.NoError(t, err)
		output, err := client.Attach(s.ctx, "cat", int64(len(got)))
		require.NoError(t, err)
		require.EqualValues(t, len(got), output.Process.Offset)
		for err == nil {
			var data []byte
			_, data, err = output.Next()
			if got = append(got, data...); len(got) >= breakAt {
				require.NoError(t, client.Close())
			}
		}
		requireCode(t, api.CodeUnavailable, err)
	}
	output, err := s.Attach(s.ctx, "cat", int64(len(got)))
	require.NoError(t, err)
	assert.True(t, string(want) == string(got)+s.rest(output).stdout, "the output differs")
}

func TestClosingAnOutputReleasesABlockedGuest(t *testing.T) {
	s := start(t)
	const size = 8 << 20
	stalled := s.exec(api.Exec{ID: "flood", Command: shell("head -c " + strconv.Itoa(size) + " /dev/zero")})
	second, err := s.Attach(s.ctx, "flood", 0)
	require.NoError(t, err)
	read := 0
	for read < 3<<20 {
		_, data, err := second.Next()
		require.NoError(t, err)
		read += len(data)
	}
	require.NoError(t, stalled.Close())
	assert.Equal(t, size, read+len(s.rest(second).stdout))
}

func TestDetachedCommandDropsItsOldestOutput(t *testing.T) {
	s := start(t)
	s.exec(api.Exec{ID: "flood", Detach: true, Command: shell("head -c 10000000 /dev/zero")})
	assert.Equal(t, api.Exit{}, s.wait("flood"))
	_, err := s.Attach(s.ctx, "flood", 0)
	requireCode(t, api.CodeOutputGone, err)
	output, err := s.Attach(s.ctx, "flood", -1)
	require.NoError(t, err)
	kept := len(s.rest(output).stdout)
	assert.EqualValues(t, 10000000, output.Process.Offset+int64(kept))
	assert.LessOrEqual(t, kept, 4<<20)
}

func TestTimeoutEndsACommandThatNobodyReads(t *testing.T) {
	s := start(t)
	s.exec(api.Exec{ID: "yes", Command: []string{"yes"}, Timeout: api.Duration(100 * time.Millisecond)})
	assert.Equal(t, api.Exit{Code: 124, Signal: "SIGKILL", Reason: api.ReasonTimeout}, s.wait("yes"))
}

func TestBackgroundChildOutlivesItsCommand(t *testing.T) {
	s := start(t)
	got := s.run(api.Exec{Command: shell("mkfifo go; (cat go; head -c 1000000 /dev/zero && touch survived) & echo done")})
	assert.Equal(t, result{stdout: "done\n"}, got)
	s.run(api.Exec{Command: shell("echo > go")})
	require.Eventually(t, func() bool {
		_, err := os.Stat(s.workspace + "/survived")
		return err == nil
	}, patience, poll)

	assert.Contains(t, s.run(api.Exec{Command: shell("yes >&2 & echo done")}).stdout, "done")
}

func TestStdin(t *testing.T) {
	s := start(t)
	output := s.exec(api.Exec{ID: "cat", Stdin: true, Command: []string{"cat"}})
	require.NoError(t, s.Stdin(s.ctx, "cat", strings.NewReader("a"), false))
	require.ErrorIs(t, s.Stdin(s.ctx, "cat", iotest.ErrReader(io.ErrClosedPipe), true), io.ErrClosedPipe)
	require.NoError(t, s.Stdin(s.ctx, "cat", strings.NewReader("b"), true))
	assert.Equal(t, "ab", s.rest(output).stdout)

	idle, feed := io.Pipe()
	defer feed.Close()
	s.exec(api.Exec{ID: "read", Stdin: true, Command: shell("read line")})
	require.NoError(t, s.Stdin(s.ctx, "read", io.MultiReader(strings.NewReader("\n"), idle), true))

	s.exec(api.Exec{ID: "head", Stdin: true, Command: shell("head -c 1")})
	require.NoError(t, s.Stdin(s.ctx, "head", rand.Reader, true))

	s.exec(api.Exec{ID: "none", Command: []string{"true"}})
	requireCode(t, api.CodeInvalid, s.Stdin(s.ctx, "none", strings.NewReader("a"), true))
	requireCode(t, api.CodeNotFound, s.Stdin(s.ctx, "absent", strings.NewReader("a"), true))
}

func TestTerminal(t *testing.T) {
	s := start(t)
	output := s.exec(api.Exec{
		ID: "tty", TTY: &api.TerminalSize{Rows: 10, Cols: 20},
		Command: shell("stty -echo; stty size; echo $TERM >&2; cat > /dev/tty; stty size"),
	})
	assert.Equal(t, "10 20\r\nxterm-256color\r\n", s.until(output, "color\r\n"))
	require.NoError(t, s.Resize(s.ctx, "tty", api.TerminalSize{Rows: 30, Cols: 40}))
	require.NoError(t, s.Stdin(s.ctx, "tty", strings.NewReader("half a line"), true))
	assert.Equal(t, result{stdout: "half a line30 40\r\n"}, s.rest(output))

	got := s.run(api.Exec{TTY: &api.TerminalSize{}, Command: shell("head -c 500000 /dev/zero")})
	assert.Len(t, got.stdout, 500000)
}

func TestSignal(t *testing.T) {
	s := start(t)
	for _, name := range []string{"SIGINT", "int", "2"} {
		output := s.exec(api.Exec{Command: []string{"sleep", "1000"}})
		requireCode(t, api.CodeInvalid, s.Signal(s.ctx, output.Process.ID, "NOPE"))
		require.NoError(t, s.Signal(s.ctx, output.Process.ID, name))
		assert.Equal(t, api.Exit{Code: 130, Signal: "SIGINT"}, s.rest(output).exit)
	}
}

func TestGuestSurvivesSignals(t *testing.T) {
	s := start(t)
	got := s.run(api.Exec{Command: shell(
		"for s in HUP INT QUIT ILL TRAP ABRT BUS FPE USR1 SEGV PIPE ALRM TERM TSTP SYS; do kill -$s $PPID || exit; done")})
	assert.Equal(t, result{}, got)
	assert.Equal(t, result{}, s.run(api.Exec{Command: []string{"true"}}))
}

func TestAbandon(t *testing.T) {
	s := start(t)
	for _, id := range []string{"reclaimed", "detached", "left"} {
		require.NoError(t, s.exec(api.Exec{ID: id, Detach: id == "detached", Command: []string{"sleep", "1000"}}).Close())
	}
	require.NoError(t, s.Abandon(s.ctx, "detached", 0))
	require.NoError(t, s.Abandon(s.ctx, "reclaimed", time.Second))
	s.exec(api.Exec{ID: "reclaimed"})
	require.NoError(t, s.Abandon(s.ctx, "left", time.Second))
	assert.Equal(t, api.ReasonCanceled, s.wait("left").Reason)

	require.NoError(t, s.KillAll(s.ctx, api.ReasonExpired, 0))
	assert.Equal(t, api.ReasonExpired, s.wait("reclaimed").Reason)
	assert.Equal(t, api.ReasonExpired, s.wait("detached").Reason)
}

func TestFinishedProcessesAreBoundedButTheJobStays(t *testing.T) {
	s := start(t)
	s.run(api.Exec{ID: api.JobProcess, Command: []string{"echo", "kept"}})
	require.NoError(t, s.exec(api.Exec{ID: "unread", Detach: true, Command: []string{"true"}}).Close())
	for index := range 4 {
		s.run(api.Exec{ID: "big" + strconv.Itoa(index), Command: shell("head -c 3000000 /dev/zero")})
	}
	require.Eventually(t, func() bool {
		output, err := s.Attach(s.ctx, "big0", 0)
		if err == nil {
			_ = output.Close()
		}
		return api.HasCode(err, api.CodeOutputGone)
	}, patience, poll)

	for range 300 {
		s.run(api.Exec{Command: []string{"/absent", strings.Repeat("long", 4000)}})
	}
	processes, err := s.Processes(s.ctx)
	require.NoError(t, err)
	require.Len(t, processes, 257)
	assert.Equal(t, "unread", processes[1].ID)
	assert.Equal(t, "kept\n", s.run(api.Exec{ID: api.JobProcess}).stdout)
}
