package guest_test

import (
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/guest"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/pkg/api"
)

// escapee leaves a process with no tie to the command but descent, which prints its pid.
const escapee = `(setsid env -i /bin/sh -c 'echo $$; exec sleep 1000' &)`

func alive(t *testing.T, printed string) bool {
	t.Helper()
	pid, err := strconv.Atoi(strings.TrimSpace(printed))
	require.NoError(t, err)
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

// startEscapee returns the pid of a detached descendant of a command that goes on running.
func (s *sandbox) startEscapee(id string) string {
	return s.until(s.exec(api.Exec{ID: id, Command: shell(escapee + "; sleep 1000")}), "\n")
}

func TestCommandInheritsNothingFromTheGuest(t *testing.T) {
	s := start(t)
	status := s.run(api.Exec{Command: []string{"cat", "/proc/self/status"}}).stdout
	// Signals 32 and 33 are the C library's own, and make leaves them ignored.
	assert.Regexp(t, `SigBlk:\s+0+\nSigIgn:\s+0{7}[01][08]0{7}\n`, status)
	assert.Equal(t, "0\n1\n2\n", s.run(api.Exec{Command: shell("ls /proc/$$/fd; true")}).stdout)

	for _, request := range []api.Exec{{}, {Stdin: true}, {TTY: &api.TerminalSize{}}} {
		request.Command = shell("grep -h flags /proc/self/fdinfo/[012]")
		for field := range strings.FieldsSeq(strings.ReplaceAll(s.run(request).stdout, "flags:", "")) {
			flags, err := strconv.ParseInt(field, 8, 0)
			require.NoError(t, err)
			assert.Zero(t, flags&0o4000, "a standard stream is non-blocking")
		}
	}
}

func TestCancelKillsOneWholeTree(t *testing.T) {
	s := start(t)
	victim, bystander := s.startEscapee("victim"), s.startEscapee("bystander")
	require.NoError(t, s.Cancel(s.ctx, "victim"))
	assert.False(t, alive(t, victim))
	assert.True(t, alive(t, bystander))
	assert.Equal(t, api.Exit{Code: 137, Signal: "SIGKILL", Reason: api.ReasonCanceled}, s.wait("victim"))
	require.NoError(t, s.Cancel(s.ctx, "victim"))
}

func TestCancelCatchesATreeThatKeepsMoving(t *testing.T) {
	s := start(t)
	// Each generation starts the next in a new session and exits. All share one lock, and end with
	// the workspace if the test fails.
	require.NoError(t, s.WriteFile(s.ctx, "hop", 0o755, strings.NewReader("#!/bin/sh\necho hop $1\nsetsid ./hop $(($1+1)) &\n")))
	output := s.exec(api.Exec{ID: "hop", Command: shell("exec 9> lock; flock 9; ./hop 0; sleep 1000")})
	s.until(output, "hop 20")
	require.NoError(t, s.Cancel(s.ctx, "hop"))
	assert.Equal(t, result{}, s.run(api.Exec{Command: shell("flock -n lock true")}))
}

func TestKillAll(t *testing.T) {
	s := start(t)
	leftover := s.run(api.Exec{Command: shell("sleep 1000 & echo $!")}).stdout
	polite := s.exec(api.Exec{Command: shell("trap 'echo bye; exit 7' TERM; echo ready; while :; do sleep 0.01; done")})
	s.until(polite, "ready\n")
	stopped := s.exec(api.Exec{Command: []string{"sleep", "1000"}})
	require.NoError(t, s.Signal(s.ctx, stopped.Process.ID, "STOP"))
	interactive := s.exec(api.Exec{TTY: &api.TerminalSize{}, Command: shell("trap '' TERM; echo ready; exec sleep 1000")})
	s.until(interactive, "ready")
	tool, err := s.Tool(s.ctx, []string{"linger"})
	require.NoError(t, err)
	toolPid := s.until(tool, "\n")

	require.NoError(t, s.KillAll(s.ctx, api.ReasonExpired, time.Hour))
	assert.False(t, alive(t, leftover))
	got := s.rest(polite)
	assert.Equal(t, "bye\n", got.stdout)
	assert.Equal(t, api.Exit{Code: 7, Reason: api.ReasonExpired}, got.exit)
	assert.Equal(t, "SIGTERM", s.rest(stopped).exit.Signal)
	assert.Equal(t, "SIGHUP", s.rest(interactive).exit.Signal)

	stubborn := s.exec(api.Exec{Command: shell("trap '' TERM; echo ready; sleep 1000")})
	s.until(stubborn, "ready")
	require.NoError(t, s.KillAll(s.ctx, api.ReasonRequested, 10*time.Millisecond))
	assert.Equal(t, api.Exit{Code: 137, Signal: "SIGKILL", Reason: api.ReasonRequested}, s.rest(stubborn).exit)

	processes, err := s.Processes(s.ctx)
	require.NoError(t, err)
	assert.Len(t, processes, 5)
	assert.True(t, alive(t, toolPid))
	require.NoError(t, tool.Close())
	require.Eventually(t, func() bool { return !alive(t, toolPid) }, patience, poll)
}

func TestATimeoutsGraceEndsInSIGKILL(t *testing.T) {
	s := start(t)
	killed := api.Exit{Code: api.ExitTimeout, Signal: "SIGKILL", Reason: api.ReasonTimeout}
	bystander := s.startEscapee("bystander")
	// The trap may not be set by the first timeouts, on a busy machine.
	stubborn := func(grace time.Duration) *guestclient.Output {
		for timeout := 50 * time.Millisecond; ; timeout *= 2 {
			output := s.exec(api.Exec{
				Command: shell("trap 'echo term' TERM; while :; do sleep 0.01; done 2>/dev/null"), Timeout: api.Duration(timeout), Grace: api.Duration(grace),
			})
			if _, _, err := output.Next(); err == nil {
				return output
			}
			require.NoError(t, s.ctx.Err())
		}
	}
	assert.Equal(t, killed, s.rest(stubborn(100*time.Millisecond)).exit)

	canceled := stubborn(time.Hour)
	require.NoError(t, s.Cancel(s.ctx, canceled.Process.ID))
	assert.Equal(t, killed, s.rest(canceled).exit)

	assert.Equal(t, killed, s.run(api.Exec{Command: shell("sleep 1000"), Timeout: api.Duration(time.Millisecond)}).exit)
	assert.True(t, alive(t, bystander))
}

func TestKillTaggedCleansUpAfterOneDeadGuest(t *testing.T) {
	dead, other := start(t), start(t)
	orphan, bystander := dead.startEscapee(""), other.startEscapee("")
	require.NoError(t, dead.process.Kill())
	<-dead.Done()
	require.True(t, alive(t, orphan))
	guest.KillTagged(dead.key)
	assert.False(t, alive(t, orphan))
	assert.True(t, alive(t, bystander))
}

func TestPathsNeedNotBeUTF8(t *testing.T) {
	s := start(t)
	require.NoError(t, s.WriteFile(s.ctx, "\xff/\xfe", 0, strings.NewReader("content")))
	assert.Equal(t, "content", s.run(api.Exec{Workdir: "\xff", Command: []string{"cat", "\xfe"}}).stdout)
	assert.FileExists(t, s.workspace+"/\xff/\xfe")
}
