package e2b

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// relay turns a command's output into a stream's events.
type relay struct {
	*stream
	process api.Process
	// startOutput is the output of a command that could not start.
	startOutput bytes.Buffer
}

func (r *relay) event(event e2bwire.ProcessEvent) error {
	return r.send(e2bwire.ProcessMessage{Event: event})
}

func (r *relay) streams() client.Streams {
	return client.Streams{Stdout: output{r, false}, Stderr: output{r, true}, Started: func(process api.Process) {
		if r.process = process; process.PID != 0 {
			// If the client is gone, the next write tells.
			_ = r.event(e2bwire.ProcessEvent{Start: &e2bwire.Started{PID: process.PID}})
			r.keepAlive(e2bwire.ProcessMessage{Event: e2bwire.ProcessEvent{Keepalive: &struct{}{}}})
		}
	}}
}

type output struct {
	*relay
	isStderr bool
}

func (o output) Write(data []byte) (int, error) {
	piece := e2bwire.Output{Stdout: data}
	switch {
	case o.process.PID == 0:
		return o.startOutput.Write(data)
	case o.process.TTY:
		piece = e2bwire.Output{PTY: data}
	case o.isStderr:
		piece = e2bwire.Output{Stderr: data}
	}
	return len(data), o.event(e2bwire.ProcessEvent{Data: &piece})
}

func (r *relay) end(exit api.Exit, err error) error {
	switch {
	case err != nil:
		return err
	case r.process.PID == 0:
		return api.Errorf(api.CodeInvalid, "%s", bytes.TrimSpace(r.startOutput.Bytes()))
	case exit.Reason == api.ReasonTimeout:
		return api.Errorf(api.CodeTimeout, "the command ran into its timeout")
	case slices.Contains([]api.Reason{api.ReasonRequested, api.ReasonExpired, api.ReasonNoBudget}, exit.Reason):
		return api.Errorf(api.CodeNotRunning, "it was stopped (%s)", exit.Reason)
	}
	ended := e2bwire.Ended{ExitCode: exit.Code, Exited: true, Status: "exit status " + strconv.Itoa(exit.Code)}
	if exit.Signal != "" {
		ended = e2bwire.Ended{ExitCode: -1, Status: "signal: " + syscall.Signal(exit.Code-128).String()}
	}
	if ended.ExitCode != 0 {
		ended.Error = ended.Status
	}
	if exit.Reason != "" {
		ended.Error += " (" + string(exit.Reason) + ")"
	}
	return r.event(e2bwire.ProcessEvent{End: &ended})
}

func terminal(pty *e2bwire.PTY) *api.TerminalSize {
	if pty == nil {
		return nil
	}
	return &api.TerminalSize{Rows: pty.Size.Rows, Cols: pty.Size.Cols}
}

func (c *call) start(wanted *e2bwire.Start, out *stream) error {
	command, events := c.account.command(&c.sandbox, wanted.Process), &relay{stream: out}
	command.Linger, command.Tag, command.Timeout = true, wanted.Tag, api.Duration(out.timeout)
	command.Stdin, command.TTY = !isOff(wanted.Stdin), terminal(wanted.PTY)
	return events.end(c.godel.Exec(c.ctx, c.sandbox.ID, command, events.streams()))
}

// selected is the latest process that a call names, even if it has ended.
func (c *call) selected(wanted *e2bwire.ProcessCall) (api.Process, error) {
	processes, err := c.godel.Processes(c.ctx, c.sandbox.ID)
	for _, process := range slices.Backward(processes) {
		if selector := wanted.Process; process.PID != 0 && (process.PID == selector.PID || (selector.Tag != "" && process.Tag == selector.Tag)) {
			return process, nil
		}
	}
	return api.Process{}, cmp.Or[error](err, api.Errorf(api.CodeNotFound, "the process was not started here, or ended long ago"))
}

func (c *call) running(wanted *e2bwire.ProcessCall) (api.Process, error) {
	process, err := c.selected(wanted)
	if process.Exit != nil {
		err = api.Errorf(api.CodeNotFound, "the process %d has ended", process.PID)
	}
	return process, err
}

// attach repeats no output, as envd does not.
func (c *call) attach(wanted *e2bwire.ProcessCall, out *stream) error {
	process, err := c.selected(wanted)
	if err != nil {
		return err
	}
	events := &relay{stream: out}
	exit, err := c.godel.Attach(c.ctx, c.sandbox.ID, process.ID, process.Written, events.streams())
	if api.HasCode(err, api.CodeOutputGone) && events.process.ID == "" {
		exit, err = c.godel.Attach(c.ctx, c.sandbox.ID, process.ID, client.OldestKept, events.streams())
	}
	return events.end(exit, err)
}

func (c *call) listProcesses(*struct{}) (any, error) {
	type info struct {
		Config e2bwire.ProcessConfig `json:"config"`
		PID    int                   `json:"pid"`
		Tag    string                `json:"tag,omitempty"`
	}
	processes, err := c.godel.ProcessesWithValues(c.ctx, c.sandbox.ID)
	listed := []info{}
	for _, process := range processes {
		if process.Exit != nil || process.PID == 0 || len(process.Command) == 0 {
			continue
		}
		runner, _ := c.sandbox.accountOf(process.Env["USER"])
		added := runner.command(&c.sandbox, e2bwire.ProcessConfig{Cwd: process.Workdir}).Env
		maps.DeleteFunc(process.Env, func(name, value string) bool { return value != "" && added[name] == value })
		config := e2bwire.ProcessConfig{Cmd: process.Command[0], Args: process.Command[1:], Envs: process.Env, Cwd: process.Workdir}
		listed = append(listed, info{config, process.PID, process.Tag})
	}
	return map[string]any{"processes": listed}, err
}

// onProcess makes a call of a function on the running process that it names.
func onProcess(serve func(*call, api.Process, *e2bwire.ProcessCall) error) func(*call) error {
	return unary(func(c *call, wanted *e2bwire.ProcessCall) (any, error) {
		process, err := c.running(wanted)
		if err != nil {
			return nil, err
		}
		return nil, serve(c, process, wanted)
	})
}

func (c *call) resize(process api.Process, wanted *e2bwire.ProcessCall) error {
	if wanted.PTY == nil {
		return nil
	}
	return c.godel.Resize(c.ctx, c.sandbox.ID, process.ID, *terminal(wanted.PTY))
}

func (c *call) signal(process api.Process, wanted *e2bwire.ProcessCall) error {
	return c.godel.Signal(c.ctx, c.sandbox.ID, process.ID, strings.TrimPrefix(wanted.Signal, "SIGNAL_"))
}

func (c *call) sendInput(process api.Process, wanted *e2bwire.ProcessCall) error {
	return c.godel.WriteStdin(c.ctx, c.sandbox.ID, process.ID, append(wanted.Input.Stdin, wanted.Input.PTY...), false)
}

func (c *call) closeStdin(process api.Process, _ *e2bwire.ProcessCall) error {
	if process.TTY {
		return api.Errorf(api.CodeInvalid, "a terminal's input cannot be closed; send it Ctrl-D")
	}
	return c.godel.WriteStdin(c.ctx, c.sandbox.ID, process.ID, nil, true)
}

// inputMessage has at most one field set. With none it keeps the stream alive.
type inputMessage struct {
	Start, Data *e2bwire.ProcessCall
}

func (c *call) streamInput(first *inputMessage, out *stream) error {
	if first.Start == nil {
		return api.Errorf(api.CodeInvalid, "the stream must start by naming a process")
	}
	httpapi.BePatient(c.ctx)
	process, err := c.running(first.Start)
	for err == nil {
		var next inputMessage
		if err = e2bwire.ReadMessage(c.r.Body, &next); errors.Is(err, io.EOF) {
			return out.send(struct{}{})
		}
		if err == nil && next.Data != nil {
			err = c.sendInput(process, next.Data)
		}
	}
	return err
}
