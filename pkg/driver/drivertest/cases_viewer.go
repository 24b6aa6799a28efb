package drivertest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

var viewerCases = []Case{
	{Name: "ViewerReadsNoSecretByAnyPath", Short: true, Run: viewerReadsNoSecretByAnyPath},
	{Name: "ViewerWinsNoRaceForASecret", Run: viewerWinsNoRace},
	{Name: "ViewerReadsNoValueInOutput", Short: true, Run: viewerReadsNoValueInOutput},
	{Name: "ViewerHoldsUpNoCommand", Run: viewerHoldsUpNoCommand},
	{Name: "ViewerWakesNothing", Run: viewerWakesNothing},
	{Name: "ExecOutputIsMaskedFromEveryOffset", Run: execOutputIsMasked},
	{Name: "RemovedSecretStaysMaskedAcrossKill9", Alone: true, Run: removedSecretStaysMasked},
	{Name: "MaskingHoldsUpNoTerminal", Run: maskingHoldsUpNoTerminal},
}

const (
	secretValue   = "secret-CANARY-1"
	variableValue = "variable-CANARY-2"
	execValue     = "exec-CANARY-3"
)

func stars(text string) string { return strings.Repeat("*", len(text)) }

func (t *T) viewer() *client.Client {
	t.Helper()
	token, err := t.Client.CreateToken(t.ctx, api.NewToken{Team: api.DefaultTeam, User: "v" + strings.ToLower(uniqueName()), Role: api.RoleViewer})
	require.NoError(t, err)
	viewer := client.New(t.Client.URL, token.Secret)
	viewer.HTTP = t.Client.HTTP
	return viewer
}

// withSecrets returns a sandbox that has $SECRET and $GIVEN. If it is confined, $FILE names a secret's file.
func (t *T) withSecrets() (id, prelude string) {
	t.Helper()
	variable := t.setSecret(secretValue, nil)
	request := api.Spawn{Secret: []string{variable + ":env"}, Env: map[string]string{"GIVEN": variableValue}}
	if prelude = fmt.Sprintf("SECRET=$%s; ", variable); t.isConfined() {
		file := t.setSecret(secretValue, nil)
		request.Secret, prelude = append(request.Secret, file), prelude+fmt.Sprintf("FILE=$%s_FILE; ", file)
	}
	return t.Spawn(request), prelude
}

func (t *T) detach(id string, command api.Exec) api.Process {
	t.Helper()
	process, err := t.Client.Start(t.ctx, id, command)
	require.NoError(t, err)
	return process
}

func viewerReadsNoSecretByAnyPath(t *T) {
	id, prelude := t.withSecrets()
	viewer := t.viewer()
	if !t.isConfined() {
		// Here the host's own files are what a viewer must not have.
		file := filepath.Join(t.TempDir(), "key")
		require.NoError(t, os.WriteFile(file, []byte(secretValue), 0o600))
		prelude += "FILE=" + file + "; "
	}
	file := t.Sh(id, prelude+`echo own > own; ln -s own alias; ln -s "$FILE" link; ln -s "${FILE%/*}" folder; ln "$FILE" "$FILE.hard"; echo "$FILE"`)
	holder := t.detach(id, api.Exec{Command: Script(prelude + `echo "$SECRET" > gone; exec 3< "$FILE" 4< gone; rm gone; : > holding; exec sleep 900`)})
	t.await(id, "test -e holding")
	paths := []string{file, file + ".hard", "link", "folder/" + filepath.Base(file), "folder/../" + filepath.Base(filepath.Dir(file)) + "/" + filepath.Base(file)}
	if proc := fmt.Sprint("/proc/", holder.PID); t.Try(id, "test -d "+proc).Code == 0 {
		t.Sh(id, "ln -s "+proc+"/environ environ")
		paths = append(paths, "environ", proc+"/environ", proc+"/root"+file, proc+"/fd/3", proc+"/fd/4", proc+"/cwd/link")
	}
	for _, path := range paths {
		require.Contains(t, t.read(id, path), secretValue, "a member reads %s", path)
		var content bytes.Buffer
		t.Refused(viewer.ReadFile(t.ctx, id, path, &content), api.CodeForbidden, "")
		assert.Empty(t, content.String(), path)
	}
	copies := t.TempDir()
	for _, path := range []string{file, filepath.Dir(file), "folder/", "folder/.", "/proc", "/dev"} {
		t.Refused(viewer.CopyOut(t.ctx, id, path, copies), api.CodeForbidden, "")
		_, err := viewer.Stat(t.ctx, id, path)
		t.Refused(err, api.CodeForbidden, "")
		_, err = viewer.ListFolder(t.ctx, id, path, 1)
		t.Refused(err, api.CodeForbidden, "")
	}
	_, err := viewer.Sync(t.ctx, id, t.TempDir(), filepath.Dir(file), client.SyncOptions{})
	t.Refused(err, api.CodeForbidden, "")
	if t.isConfined() {
		entries, err := viewer.ListFolder(t.ctx, id, "/", 2)
		require.NoError(t, err)
		for _, entry := range entries {
			assert.NotRegexp(t, "^/(dev|proc)/", entry.Path)
		}
	}

	var own bytes.Buffer
	require.NoError(t, viewer.ReadFile(t.ctx, id, "alias", &own))
	require.NoError(t, viewer.CopyOut(t.ctx, id, api.Workspace+"/.", copies))
	copied, err := os.ReadFile(filepath.Join(copies, "own"))
	require.NoError(t, err)
	assert.Equal(t, "own\nown\n", own.String()+string(copied))
}

func viewerWinsNoRace(t *T) {
	t.SkipUnless(t.isConfined(), "files that only the sandbox sees")
	id, prelude := t.withSecrets()
	name := t.Sh(id, prelude+`mkdir own; echo own > "own/${FILE##*/}"; ln -s own either; echo "${FILE##*/}"`)
	t.detach(id, api.Exec{Command: Script(prelude + `exec perl -e 'while (1) { for (@ARGV) { symlink $_, "next"; rename "next", "either" } }' own "${FILE%/*}"`)})
	viewer, copies := t.viewer(), t.TempDir()
	for read, refused := 0, 0; (read < t.scaled(40) || refused < t.scaled(40)) && t.ctx.Err() == nil; {
		var content bytes.Buffer
		if err := viewer.ReadFile(t.ctx, id, "either/"+name, &content); err == nil {
			read++
		} else if api.HasCode(err, api.CodeForbidden) {
			refused++
		}
		_ = viewer.CopyOut(t.ctx, id, "either/.", copies)
		copied, _ := os.ReadFile(filepath.Join(copies, name))
		require.NotContains(t, content.String()+string(copied), secretValue)
	}
	require.NoError(t, t.ctx.Err())
}

func (t *T) attached(as *client.Client, id, process string, offset int) string {
	t.Helper()
	var both bytes.Buffer
	_, err := as.Attach(t.ctx, id, process, int64(offset), client.Streams{Stdout: &both, Stderr: &both})
	require.NoError(t, err)
	return both.String()
}

func viewerReadsNoValueInOutput(t *T) {
	id, prelude := t.withSecrets()
	viewer := t.viewer()
	process := t.detach(id, api.Exec{Command: Script(prelude + `echo "$SECRET $GIVEN $OWN."`), Env: map[string]string{"OWN": execValue}})
	assert.Equal(t, fmt.Sprintf("%s %s %s.\n", stars(secretValue), variableValue, execValue), t.attached(t.Client, id, process.ID, 0))
	masked := fmt.Sprintf("%s %s %s.\n", stars(secretValue), stars(variableValue), stars(execValue))
	for _, offset := range []int{0, 1, len(secretValue) - 1, len(secretValue) + 2, len(masked) - 3, len(masked)} {
		assert.Equal(t, masked[offset:], t.attached(viewer, id, process.ID, offset))
	}

	members, err := t.Client.Processes(t.ctx, id)
	require.NoError(t, err)
	viewers, err := viewer.ProcessesWithValues(t.ctx, id)
	require.NoError(t, err)
	assert.Contains(t, viewers[0].Env, "OWN")
	facts, err := api.Marshal(t.facts(id))
	require.NoError(t, err)
	assert.NotContains(t, fmt.Sprint(process, members, viewers, string(facts)), "CANARY")

	job := t.Spawn(api.Spawn{Env: map[string]string{"GIVEN": variableValue}, Command: Script(`echo "$GIVEN."; until test -e done; do sleep 0.05; done`)})
	logs := func() string {
		var stdout bytes.Buffer
		_, err := viewer.Logs(t.ctx, job, client.LogOptions{Offset: 1}, client.Streams{Stdout: &stdout})
		require.NoError(t, err)
		return stdout.String()
	}
	t.Until("the job has printed", func() bool { return logs() != "" })
	assert.Equal(t, stars(variableValue[1:])+".\n", logs())
	require.NoError(t, t.Client.WriteFile(t.ctx, job, "done", 0, strings.NewReader("")))
	t.wait(job)
	assert.Equal(t, stars(variableValue[1:])+".\n", logs(), "after its end")
}

// stalledWriter takes no byte before its context ends.
type stalledWriter struct{ ctx context.Context }

func (w stalledWriter) Write([]byte) (int, error) {
	<-w.ctx.Done()
	return 0, w.ctx.Err()
}

func viewerHoldsUpNoCommand(t *T) {
	id, viewer := t.Spawn(api.Spawn{}), t.viewer()
	ctx, leave := context.WithCancel(t.ctx)
	input, typing := io.Pipe()
	left := make(chan error, 1)
	defer func() { leave(); <-left }()
	watch := func(process api.Process) {
		go func() {
			_, err := viewer.Attach(ctx, id, process.ID, 0, client.Streams{Stdout: stalledWriter{ctx}, Started: func(api.Process) { _ = typing.Close() }})
			left <- err
		}()
	}
	command := api.Exec{Command: Script(fmt.Sprint("cat; head -c ", t.scaled(64)<<20, " /dev/zero"))}
	exit, err := t.Client.Exec(t.ctx, id, command, client.Streams{Stdin: input, Started: watch})
	require.NoError(t, err)
	assert.Zero(t, exit.Code)
}

func viewerWakesNothing(t *T) {
	t.SkipUnless(t.Node.Capabilities.Pause, "pausing")

	id, viewer := t.Spawn(api.Spawn{IdleTimeout: api.Duration(time.Second)}), t.viewer()
	require.NoError(t, t.Client.WriteFile(t.ctx, id, "note", 0, strings.NewReader("kept")))
	read := func() {
		var content bytes.Buffer
		require.NoError(t, viewer.ReadFile(t.ctx, id, "note", &content))
		require.Equal(t, "kept", content.String())
	}
	t.Until("it is idle although a viewer reads", func() bool {
		// Hibernation breaks off a call that is under way.
		_, _ = viewer.Stat(t.ctx, id, "note")
		return t.Get(id).State == api.Paused
	})
	resumes := func() (count int) {
		for _, fact := range t.facts(id) {
			count += strings.Count(fact.Type, "sandbox.resumed")
		}
		return count
	}
	before := resumes()
	if t.Node.Capabilities.Memory {
		memory := filepath.Join(t.home().NodeDir(nodeName), "asleep", id+"-1")
		t.Until("it hibernates although a viewer reads", func() bool {
			_, err := viewer.Processes(t.ctx, id)
			_, missing := os.Stat(memory)
			return api.HasCode(err, api.CodeConflict) && missing == nil
		})
		read()
		assert.FileExists(t, memory)
	}
	read()
	// The scheduler has heard from the node by the time that it has started another sandbox there.
	t.Spawn(api.Spawn{})
	assert.Equal(t, []any{api.Paused, before}, []any{t.Get(id).State, resumes()})
}

func execOutputIsMasked(t *T) {
	id, prelude := t.withSecrets()
	script := prelude + `printf 'a %s' "${SECRET%-1}"; printf -- '-1 b secret'`
	masked := "a " + stars(secretValue) + " b secret"
	assert.Equal(t, masked, t.Sh(id, script))
	process := t.detach(id, api.Exec{Command: Script(script)})
	for offset := range len(masked) + 1 {
		assert.Equal(t, masked[offset:], t.attached(t.Client, id, process.ID, offset))
	}
	_, err := t.Client.Attach(t.ctx, id, process.ID, int64(len(masked)+1), client.Streams{})
	t.Refused(err, api.CodeInvalid, "offset")
	assert.Equal(t, secretValue, t.Sh(t.Spawn(api.Spawn{}), "echo "+secretValue), "a sandbox without the secret")
}

func removedSecretStaysMasked(t *T) {
	name := t.setSecret(secretValue, nil)
	id := t.Spawn(api.Spawn{Secret: []string{name + ":env"}})
	require.NoError(t, t.Client.RemoveSecret(t.ctx, "", name))
	t.Restart(syscall.SIGKILL)
	process := t.detach(id, api.Exec{Command: Script("printf %s $" + name)})
	assert.Equal(t, stars(secretValue), t.attached(t.viewer(), id, process.ID, 0))
}

func maskingHoldsUpNoTerminal(t *T) {
	id, prelude := t.withSecrets()
	input, typing := io.Pipe()
	defer typing.Close()
	command := api.Exec{Command: Script(prelude + `printf 'say secret'; read -r _; echo "[$SECRET]"`), TTY: &api.TerminalSize{Rows: 24, Cols: 80}}
	terminal := t.converse(t.ctx, id, command, client.Streams{Stdin: input})
	terminal.expect("say secret")
	_, err := io.WriteString(typing, "\n")
	require.NoError(t, err)
	terminal.expect("[" + stars(secretValue) + "]")
	assert.Zero(t, terminal.wait().Code)
}
