package drivertest

import (
	"bytes"
	"encoding/json"
	"io"
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/pkg/events"
)

var execCases = []Case{
	{Name: "ArgumentsAreNeverParsed", Run: argumentsAreNeverParsed},
	{Name: "EnvironmentIsTemplateThenSpawnThenExec", Short: true, Run: environmentIsLayered},
	{Name: "ExitCodesAreAShells", Run: exitCodesAreAShells},
	{Name: "Workdir", Run: workdir},
	{Name: "StdinIsByteExact", Short: true, Run: stdinIsByteExact},
	{Name: "IdleStdinHangsNothing", Run: idleStdinHangsNothing},
	{Name: "TerminalWithResize", Run: terminalWithResize},
	{Name: "SignalsReachTheCommand", Run: signalsReachTheCommand},
	{Name: "DetachedCommandIsReattachedByOffset", Run: detachedCommandIsReattachedByOffset},
	{Name: "DetachedCommandNeedsNoReader", Run: detachedCommandNeedsNoReader},
	{Name: "RepeatedExecRunsOnceAndIsLoggedOnce", Run: repeatedExecRunsOnce},
}

func argumentsAreNeverParsed(t *T) {
	arguments := []string{"", "a b", "$HOME", "$(touch x)", "`touch x`", "*", "; exit 9", `'"\`, "line\nbreak", "-n", "ü <&>", strings.Repeat("x", 100_000)}
	command, want := append([]string{"printf", "%s|"}, arguments...), strings.Join(arguments, "|")+"|"
	assert.Equal(t, want, string(t.Exec(t.Spawn(api.Spawn{}), api.Exec{Command: command}).Stdout))

	var stdout strings.Builder
	_, err := t.Client.Logs(t.ctx, t.Job(api.Spawn{Command: command}).ID, client.LogOptions{}, client.Streams{Stdout: &stdout})
	require.NoError(t, err)
	assert.Equal(t, want, stdout.String())
}

func environmentIsLayered(t *T) {
	plain := t.Spawn(api.Spawn{})
	assert.Equal(t, plain, t.Sh(plain, `test -d "$HOME"; test -n "$PATH"; echo "$GODEL_SANDBOX_ID"`))
	assert.NotContains(t, t.Sh(plain, "env"), HostSecret)

	id := t.Spawn(api.Spawn{Env: map[string]string{"HOME": "/spawn", "A": "spawn", "B": "spawn", "C": "spawn"}})
	show := Script(`echo "$HOME,$A,$B,${C-unset}"`)
	assert.Equal(t, "/spawn,spawn,x=\n$y,\n", string(t.Exec(id, api.Exec{Command: show, Env: map[string]string{"B": "x=\n$y", "C": ""}}).Stdout))
	assert.Equal(t, "/spawn,spawn,spawn,spawn\n", string(t.Exec(id, api.Exec{Command: show}).Stdout))
}

func exitCodesAreAShells(t *T) {
	id := t.Spawn(api.Spawn{})
	assert.Equal(t, api.Exit{Code: 255}, t.Try(id, "exit 255").Exit)
	assert.Equal(t, api.Exit{Code: 143, Signal: "SIGTERM"}, t.Try(id, "kill $$").Exit)

	missing := t.Exec(id, api.Exec{Command: []string{"echo hello"}})
	assert.Equal(t, api.Exit{Code: api.ExitNotFound}, missing.Exit)
	assert.Contains(t, string(missing.Stderr), "echo hello")
	t.Sh(id, "touch plain")
	assert.Equal(t, api.Exit{Code: api.ExitNotExecutable}, t.Exec(id, api.Exec{Command: []string{"./plain"}}).Exit)
}

func workdir(t *T) {
	id := t.Spawn(api.Spawn{})
	t.Sh(id, "mkdir sub; echo here > sub/file")
	for _, dir := range []string{"sub", api.Workspace + "/sub"} {
		assert.Equal(t, "here\n", string(t.Exec(id, api.Exec{Command: []string{"cat", "file"}, Workdir: dir}).Stdout))
	}
	_, err := t.Client.Output(t.ctx, id, api.Exec{Command: []string{"true"}, Workdir: "missing"})
	t.Refused(err, api.CodeInvalid, "workdir")
}

func stdinIsByteExact(t *T) {
	const blocks = 16
	id, output := t.Spawn(api.Spawn{}), new(blockChecker)
	exit, err := t.Client.Exec(t.ctx, id, api.Exec{Command: []string{"cat"}}, client.Streams{Stdin: bytes.NewReader(bytes.Repeat(block(), blocks)), Stdout: output})
	require.NoError(t, err)
	assert.Equal(t, api.Exit{}, exit)
	assert.Equal(t, blocks*len(block()), output.total)
}

func idleStdinHangsNothing(t *T) {
	id := t.Spawn(api.Spawn{})
	silent, open := io.Pipe()
	defer open.Close()
	assert.Equal(t, api.Exit{}, t.converse(t.ctx, id, api.Exec{Command: []string{"true"}}, client.Streams{Stdin: silent}).wait())
	assert.Empty(t, t.Sh(id, "cat"), "without stdin a command reads end of file")
	unread := bytes.Repeat(block(), 4)
	assert.Equal(t, api.Exit{}, t.converse(t.ctx, id, api.Exec{Command: Script("read -r line")}, client.Streams{Stdin: bytes.NewReader(unread)}).wait())
	// The answer must arrive, and not a connection that was reset while the rest was on its way.
	for range t.scaled(20) {
		process, err := t.Client.Start(t.ctx, id, api.Exec{Command: Script("read -r line"), Stdin: true})
		require.NoError(t, err)
		require.NoError(t, t.Client.WriteStdin(t.ctx, id, process.ID, bytes.Repeat([]byte("x\n"), 1<<20), false))
	}

	reading := t.converse(t.ctx, id, api.Exec{Command: Script("echo ready; exec cat")}, client.Streams{Stdin: silent})
	reading.expect("ready")
	assert.Equal(t, api.Stopped, t.Stop(id).State)
	<-reading.done
	assert.Zero(t, t.Job(api.Spawn{Command: []string{"true"}, Stdin: true}).ExitCode)
}

func terminalWithResize(t *T) {
	id := t.Spawn(api.Spawn{})
	script := `test -t 0; test -t 2; test -n "$TERM"; stty size; read -r line; echo "got $line" >/dev/tty; stty size; ` + idle
	shell := t.converse(t.ctx, id, api.Exec{Command: Script(script), TTY: &api.TerminalSize{Rows: 24, Cols: 80}}, client.Streams{})
	shell.expect("24 80\r\n")
	require.NoError(t, t.Client.Resize(t.ctx, id, shell.id, api.TerminalSize{Rows: 50, Cols: 132}))
	require.NoError(t, t.Client.WriteStdin(t.ctx, id, shell.id, []byte("typed\r"), false))
	shell.expect("typed\r\ngot typed\r\n50 132\r\n")
	const controlC = "\x03"
	require.NoError(t, t.Client.WriteStdin(t.ctx, id, shell.id, []byte(controlC), false))
	assert.Equal(t, api.Exit{Code: 130, Signal: "SIGINT"}, shell.wait())
}

func signalsReachTheCommand(t *T) {
	id := t.Spawn(api.Spawn{})
	trapping := t.converse(t.ctx, id, api.Exec{Command: Script("trap 'exit 7' USR1; echo ready; while :; do sleep 0.05 || :; done")}, client.Streams{})
	trapping.expect("ready")
	t.Refused(t.Client.Signal(t.ctx, id, trapping.id, "SIGNOTHING"), api.CodeInvalid, "signal")
	require.NoError(t, t.Client.Signal(t.ctx, id, trapping.id, "SIGUSR1"))
	assert.Equal(t, api.Exit{Code: 7}, trapping.wait())
	t.Refused(t.Client.Signal(t.ctx, id, "p-unknown", "SIGINT"), api.CodeNotFound, "")
}

func detachedCommandIsReattachedByOffset(t *T) {
	id := t.Spawn(api.Spawn{})
	started, err := t.Client.Start(t.ctx, id, api.Exec{Command: Script("printf 01234; " + untilGo + "; printf 56789; exit 4")})
	require.NoError(t, err)
	processes, err := t.Client.Processes(t.ctx, id)
	require.NoError(t, err)
	require.Len(t, processes, 1)
	assert.Equal(t, started.ID, processes[0].ID)
	assert.Nil(t, processes[0].Exit)

	t.Sh(id, "touch go")
	for _, offset := range []int64{0, 3, 10} {
		var output strings.Builder
		exit, err := t.Client.Attach(t.ctx, id, started.ID, offset, client.Streams{Stdout: &output})
		require.NoError(t, err)
		assert.Equal(t, api.Exit{Code: 4}, exit)
		assert.Equal(t, "0123456789"[offset:], output.String())
	}
	_, err = t.Client.Attach(t.ctx, id, started.ID, 11, client.Streams{})
	t.Refused(err, api.CodeInvalid, "offset")
}

func detachedCommandNeedsNoReader(t *T) {
	const blocks = 16
	id := t.Spawn(api.Spawn{})
	started, err := t.Client.Start(t.ctx, id, api.Exec{Command: Script(t.repeatBlock(id, blocks) + "; rm b")})
	require.NoError(t, err)
	t.await(id, "test ! -e b")
	_, err = t.Client.Attach(t.ctx, id, started.ID, 0, client.Streams{})
	t.Refused(err, api.CodeOutputGone, "")

	t.Until("the command has ended", func() bool { return t.process(id, started.ID).Exit != nil })
	var kept bytes.Buffer
	_, err = t.Client.Attach(t.ctx, id, started.ID, client.OldestKept, client.Streams{Stdout: &kept})
	require.NoError(t, err)
	assert.NotZero(t, kept.Len())
	assert.True(t, bytes.HasSuffix(bytes.Repeat(block(), blocks), kept.Bytes()), "the last bytes are kept")
}

func (t *T) process(id, process string) api.Process {
	t.Helper()
	processes, err := t.Client.Processes(t.ctx, id)
	require.NoError(t, err)
	at := slices.IndexFunc(processes, func(listed api.Process) bool { return listed.ID == process })
	require.GreaterOrEqual(t, at, 0, "%s is not listed", process)
	return processes[at]
}

func repeatedExecRunsOnce(t *T) {
	id := t.Spawn(api.Spawn{})
	for range 2 {
		result := t.Exec(id, api.Exec{ID: "once", Command: Script("echo ran >> runs; cat runs; exit 5")})
		assert.Equal(t, 5, result.Code)
		assert.Equal(t, "ran\n", string(result.Stdout))
	}
	// Facts keep their order, so this command's come after all of the others'.
	t.Exec(id, api.Exec{ID: "last", Command: []string{"true"}})
	var logged []string
	t.Until("the commands are logged", func() bool {
		logged = nil
		for _, fact := range t.facts(id) {
			if name, found := strings.CutPrefix(events.ShortName(fact.Type), "exec."); found {
				var execution events.Execution
				require.NoError(t, json.Unmarshal(fact.Data, &execution))
				logged = append(logged, execution.Process+" "+name)
			}
		}
		return slices.Contains(logged, "last finished")
	})
	assert.Equal(t, []string{"once started", "once finished", "last started", "last finished"}, logged)
}
