package cli

import (
	"context"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// explainNotFound says how a sandbox gets the program that a command with that exit code and output did not find.
func explainNotFound(code int, output string) {
	if code != api.ExitNotFound {
		return
	}
	name := missingProgram(output)
	if name == "" {
		return
	}
	// The guest says this of a program that it did find on PATH.
	if !strings.Contains(name, "/") && strings.Contains(output, "godel: "+name+": no such file") {
		warn("%s needs a loader or an interpreter that the sandbox lacks, as a program for glibc does on Alpine; install it in the template", name)
		return
	}
	flags, install := shellWords("--tool", name), ""
	presets, _ := loadPresets()
	for _, agent := range presets {
		if agent.Tool == name {
			flags, install = flags+", or --preset "+agent.Name, agent.Install
			break
		}
	}
	if path, err := exec.LookPath(name); err == nil && filepath.IsAbs(path) {
		warn("%s is on this machine at %s, but not in the sandbox; start the sandbox with %s", name, path, flags)
	} else if install != "" {
		warn("%s is neither in the sandbox nor on this machine's PATH; install it in either with `%s`", name, install)
	}
}

// missingProgram finds the last program of which the guest, a shell or env has said that there is none.
func missingProgram(output string) (name string) {
	for line := range strings.Lines(output) {
		parts := strings.Split(strings.TrimSpace(line), ": ")
		if len(parts) < 3 {
			continue
		}
		switch subject, complaint := parts[len(parts)-2], parts[len(parts)-1]; {
		case complaint == "command not found", complaint == "not found":
			name = subject
		case subject == "command not found":
			// This is zsh's order.
			name = complaint
		case strings.EqualFold(complaint, "no such file or directory") && slices.Contains([]string{"godel", "env"}, filepath.Base(parts[0])):
			name = strings.Trim(subject, "'‘’")
		}
	}
	return name
}

// explainJobNotFound is explainNotFound for an ended job. On a terminal, errors are part of stdout.
func explainJobNotFound(sandbox api.Sandbox) {
	if sandbox.JobResult != nil {
		explainNotFound(sandbox.ExitCode, sandbox.Stdout+"\n"+sandbox.Stderr)
	}
}

// warnIfNotStarted is for a job whose output nobody follows, once it runs.
func warnIfNotStarted(ctx context.Context, server *client.Client, sandbox api.Sandbox) {
	if !sandbox.IsJob() || sandbox.Restart.Restarts() {
		return
	}
	if !sandbox.State.Ended() {
		processes, err := server.Processes(ctx, sandbox.ID)
		if !api.HasCode(err, api.CodeNotRunning) && !slices.ContainsFunc(processes, func(process api.Process) bool {
			return process.ID == api.JobProcess && process.PID == 0
		}) {
			return
		}
		sandbox, _ = server.WaitSaved(ctx, sandbox.ID)
	}
	if sandbox.JobResult != nil && sandbox.ExitCode == api.ExitNotFound && missingProgram(sandbox.Stdout+sandbox.Stderr) == sandbox.Command[0] {
		warn("the job has ended, since the sandbox has no %s", sandbox.Command[0])
		explainJobNotFound(sandbox)
	}
}

// errorTail keeps the end of what a command says about its errors.
type errorTail struct{ kept []byte }

// watch returns streams whose errors also come here.
func (t *errorTail) watch(streams client.Streams, hasTerminal bool) client.Streams {
	if hasTerminal {
		streams.Stdout = io.MultiWriter(t, streams.Stdout)
	} else {
		streams.Stderr = io.MultiWriter(t, streams.Stderr)
	}
	return streams
}

func (t *errorTail) Write(data []byte) (int, error) {
	const size = 2048
	t.kept = append(t.kept, data[max(len(data)-size, 0):]...)
	t.kept = t.kept[max(len(t.kept)-size, 0):]
	return len(data), nil
}

func (t *errorTail) String() string { return string(t.kept) }
