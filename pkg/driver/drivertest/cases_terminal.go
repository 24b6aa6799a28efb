package drivertest

import (
	"context"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

var terminalCases = []Case{
	{Name: "AttachingDrawsTheScreen", Run: attachingDrawsTheScreen},
	{Name: "AnUnattendedTerminalAnswersQueries", Run: anUnattendedTerminalAnswersQueries},
	{Name: "AStalledTerminalHoldsUpNothing", Run: aStalledTerminalHoldsUpNothing},
	{Name: "BackgroundProcessesAreListedAndSignalled", Run: backgroundProcessesAreListedAndSignalled},
	{Name: "BackgroundWorkIsNotIdle", Run: backgroundWorkIsNotIdle},
	{Name: "EverySandboxServesSFTP", Run: everySandboxServesSFTP, Short: true},
}

var smallTerminal = &api.TerminalSize{Rows: 10, Cols: 40}

func (t *T) attachTerminal(ctx context.Context, id, process string, options client.TerminalOptions) *conversation {
	c := &conversation{t: t, id: process, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.exit, c.err = t.Client.AttachTerminal(ctx, id, process, options, &c.output)
	}()
	return c
}

func attachingDrawsTheScreen(t *T) {
	// More than a guest keeps comes between the modes and the end.
	script := `printf '\033[?2004h\033]11;?\007'; line=$(printf '%099d' 0); yes "$line" | head -n 50000
printf 'overwritten\rthe last row'; : > drawn; read -r line; echo "got $line"; exit 7`
	id := t.Spawn(api.Spawn{Command: Script(script), Stdin: true, TTY: smallTerminal})
	t.await(id, "test -e drawn")
	leaving, leave := context.WithCancel(t.ctx)
	defer leave()
	first := t.attachTerminal(leaving, id, api.JobProcess, client.TerminalOptions{})
	first.expect("the last row")
	leave()
	<-first.done

	second, third := t.attachTerminal(t.ctx, id, api.JobProcess, client.TerminalOptions{}), t.attachTerminal(t.ctx, id, api.JobProcess, client.TerminalOptions{})
	second.expect("\x1b[?2004h")
	third.expect("\x1b[?2004h")
	redraw := second.output.String()
	assert.Contains(t, redraw, "the last row")
	assert.NotContains(t, redraw, "overwritten")
	assert.NotContains(t, redraw, "]11;?")
	assert.Less(t, len(redraw), 300<<10)
	// The job's end may overtake the answer.
	_ = t.Client.WriteStdin(t.ctx, id, api.JobProcess, []byte("typed\r"), false)
	for _, attached := range []*conversation{second, third} {
		assert.Equal(t, 7, attached.wait().Code)
		assert.True(t, strings.HasSuffix(attached.output.String(), "typed\r\ngot typed\r\n"))
	}
	assert.Greater(t, t.wait(id).Output.StdoutBytes, int64(5_000_000), "attaching takes nothing from the job's log")
}

func anUnattendedTerminalAnswersQueries(t *T) {
	id := t.Spawn(api.Spawn{})
	script := `stty raw -echo; printf 'ab\033[6n'; head -c 6 > part; mv part answer; ` + idle
	process, err := t.Client.Start(t.ctx, id, api.Exec{Command: Script(script), Stdin: true, TTY: smallTerminal})
	require.NoError(t, err)
	t.await(id, "test -e answer")
	assert.Equal(t, "\x1b[1;3R", t.Sh(id, "cat answer"))
	late := t.attachTerminal(t.ctx, id, process.ID, client.TerminalOptions{FromStart: true})
	late.expect("ab")
	require.NoError(t, t.Client.Cancel(t.ctx, id, process.ID))
	late.wait()
	assert.NotContains(t, late.output.String(), "[6n", "a second answer would arrive as typing")
}

// stalledScreen takes nothing until it is released, and then keeps only the latest piece.
type stalledScreen struct {
	reached, released chan struct{}
	tail              []byte
}

func (w *stalledScreen) Write(data []byte) (int, error) {
	if w.tail == nil {
		close(w.reached)
	}
	<-w.released
	w.tail = append(w.tail[max(0, len(w.tail)-1024):], data...)
	return len(data), nil
}

func aStalledTerminalHoldsUpNothing(t *T) {
	id := t.Spawn(api.Spawn{})
	script := `stty -opost; echo ready; ` + untilGo + `; head -c 20000000 /dev/zero; echo the end; : > done`
	process, err := t.Client.Start(t.ctx, id, api.Exec{Command: Script(script), TTY: smallTerminal})
	require.NoError(t, err)
	stalled, ended := &stalledScreen{reached: make(chan struct{}), released: make(chan struct{})}, make(chan error, 1)
	go func() {
		_, err := t.Client.AttachTerminal(t.ctx, id, process.ID, client.TerminalOptions{}, stalled)
		ended <- err
	}()
	<-stalled.reached
	t.Sh(id, ": > go")
	t.await(id, "test -e done")
	close(stalled.released)
	require.NoError(t, <-ended)
	assert.Contains(t, string(stalled.tail), "the end")
}

func backgroundProcessesAreListedAndSignalled(t *T) {
	id := t.Spawn(api.Spawn{})
	pids := strings.Fields(t.Sh(id, "for time in 901 902; do sleep $time >/dev/null 2>&1 & echo $!; done"))
	listed := func() (commands []string) {
		processes, err := t.Client.SystemProcesses(t.ctx, id)
		require.NoError(t, err)
		for _, process := range processes {
			commands = append(commands, strconv.Itoa(process.PID)+" "+strings.Join(process.Command, " "))
		}
		slices.Sort(commands)
		return commands
	}
	both := []string{pids[0] + " sleep 901", pids[1] + " sleep 902"}
	t.Until("both are listed", func() bool { return slices.Equal(listed(), slices.Sorted(slices.Values(both))) })
	require.NoError(t, t.Client.Signal(t.ctx, id, pids[0], "TERM"))
	t.Until("one is left", func() bool { return slices.Equal(listed(), both[1:]) })
	t.Refused(t.Client.Signal(t.ctx, id, t.Sh(id, "echo $PPID"), "CONT"), api.CodeNotFound, "")
}

func backgroundWorkIsNotIdle(t *T) {
	t.SkipUnless(t.Node.Capabilities.Pause, "pausing")
	id := t.Spawn(api.Spawn{IdleTimeout: api.Duration(time.Second)})
	// It takes several timeouts, and a pause would keep it from ending.
	t.Sh(id, `(for round in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15; do sleep 0.2; done; : > done) >/dev/null 2>&1 &`)
	_, err := t.Client.Start(t.ctx, id, api.Exec{Command: Script("read -r line"), Stdin: true, TTY: smallTerminal})
	require.NoError(t, err)
	t.Until("it is idle, although a terminal waits for a key", func() bool { return t.Get(id).State == api.Paused })
	_, err = t.Client.Stat(t.ctx, id, "done")
	assert.NoError(t, err, "it was paused at work")
}

func everySandboxServesSFTP(t *T) {
	id := t.Spawn(api.Spawn{})
	const initialise, version, makeFolder, path = 1, 3, 14, api.Workspace + "/made"
	numbers := func(packet []byte, values ...uint32) []byte {
		packet, _ = binary.Append(packet, binary.BigEndian, values)
		return packet
	}
	requests := numbers(append(numbers(nil, 5), initialise), version)
	requests = numbers(append(numbers(append(numbers(requests, uint32(13+len(path))), makeFolder), 1, uint32(len(path))), path...), 0)
	served := t.converse(t.ctx, id, api.Exec{Command: []string{api.SFTPServer}}, client.Streams{Stdin: strings.NewReader(string(requests))})
	require.Equal(t, api.Exit{}, served.wait(), served.output.String())
	t.Sh(id, "test -d made")
}
