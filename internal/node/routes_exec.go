package node

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
)

// abandonGrace is how long a foreground command outlives a client that vanished.
const abandonGrace = 5 * time.Second

func (r request) process() string { return r.PathValue("process") }

func (r request) exec() (output *guestclient.Output, detached bool, err error) {
	var wanted api.Exec
	if err := httpapi.ReadJSON(r.Request, &wanted); err != nil {
		return nil, false, err
	}
	if err := wanted.Validate(); err != nil {
		return nil, false, err
	}
	if wanted.ID == api.JobProcess {
		return nil, false, api.Invalidf("id", "%q is kept for the command of a spawn", api.JobProcess)
	}
	cause := api.Cause{TraceParent: r.Header.Get("Traceparent"), Actor: httpapi.Actor(r.Request)}
	if !eventwire.IsTraceParent(cause.TraceParent) {
		cause.TraceParent = r.sandbox.cause.TraceParent
	}
	wanted, span := r.sandbox.traced(wanted, cause.TraceParent, r.sandbox.secrets)
	if err := r.sandbox.freezer.startCommand(func() (err error) {
		output, err = r.guest.Exec(r.Context(), r.sandbox.record.get().inWorkdir(wanted))
		return err
	}); err != nil {
		span.End(err)
		return nil, false, err
	}
	r.sandbox.executions.started(output.Process, cause, span)
	return output, wanted.Detach, nil
}

// relay passes output on from offset until the command ends.
func (r request) relay(output *guestclient.Output, offset int64, send sendOutput) (*api.Exit, error) {
	send, end := r.masked(output.Process, offset, send)
	defer func() { _ = end(false) }()
	for {
		kind, data, err := output.Next()
		if errors.Is(err, io.EOF) {
			return new(r.sandbox.executions.ended(r.Context(), output.Process, output.Exit())), end(true)
		}
		if err == nil {
			err = send(kind, data)
		} else if !isConnected(r.guest) {
			err = r.whyCutOff(err)
		}
		if err != nil {
			return nil, unlessShuttingDown(r, err)
		}
	}
}

// whyCutOff keeps a client from asking again for a command that went with its guest. A later
// generation would run it a second time.
func (r request) whyCutOff(broken error) error {
	if _, err := r.sandbox.guest.await(r.Context()); api.HasCode(err, api.CodeNotRunning) {
		return api.FieldErrorf(api.CodeNotRunning, "process", "the command was ended, because sandbox %s is stopping, restarting or moving", r.sandbox.ID)
	}
	return broken
}

func (r request) detach(output *guestclient.Output) {
	if _ = output.Close(); !r.isViewer() {
		r.sandbox.executions.watch(r.guest, output.Process.ID)
	}
}

func (r request) execBuffered() error {
	output, _, err := r.exec()
	if err != nil {
		return err
	}
	defer r.detach(output)
	var result api.ExecResult
	stdout, stderr := r.newAnswerBuffer(), r.newAnswerBuffer()
	defer stdout.close()
	defer stderr.close()
	var unkept error
	exit, err := r.relay(output, output.Process.Offset, func(kind frame.Kind, data []byte) error {
		buffer := stdout
		if kind == frame.Stderr {
			buffer = stderr
		}
		kept := min(len(data), int(api.MaxBufferedOutput-buffer.size()))
		result.Truncated, unkept = result.Truncated || kept < len(data), buffer.add(data[:kept])
		return unkept
	})
	if err != nil {
		if (unkept != nil || r.Context().Err() != nil) && !httpapi.ShuttingDown(r.Request) {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), guestTimeout)
			defer cancel()
			_ = r.guest.Abandon(ctx, output.Process.ID, abandonGrace)
		}
		return err
	}
	result.Exit = *exit
	return writeExecResult(r.response, result, stdout, stderr)
}

func (r request) execStreamed() error {
	output, detached, err := r.exec()
	if err != nil {
		return err
	}
	if detached {
		r.detach(output)
		return httpapi.WriteJSON(r.response, http.StatusCreated, r.shown(output.Process))
	}
	return r.stream(output, output.Process.Offset)
}

func (r request) attach() error {
	offset, err := httpapi.Offset(r.Request, guestwire.OldestKept)
	if err != nil {
		return err
	}
	if r.process() == api.JobProcess {
		// A second reader would take output from the job's log.
		return api.Invalidf("process", "a job's output is served by %s", api.LogsPath(r.sandbox.ID))
	}
	if r.variables, err = r.variablesToMask(); err != nil {
		return err
	}
	output, err := r.attachEarly(offset)
	if err != nil {
		return err
	}
	return r.stream(output, max(offset, output.Process.Offset))
}

func (r request) attachTerminal() error {
	if r.isViewer() {
		// On a screen a value may be broken up, and so would not be masked.
		return api.Errorf(api.CodeForbidden, "a viewer cannot attach to a terminal; `godel logs` has its output")
	}
	offset, err := httpapi.Offset(r.Request, guestwire.OldestKept)
	if err != nil {
		return err
	}
	output, err := r.guest.AttachTerminal(r.Context(), r.process(), offset)
	if err != nil {
		return err
	}
	return r.stream(output, output.Process.Offset)
}

func (r request) stream(output *guestclient.Output, offset int64) error {
	defer r.detach(output)
	r.allowHibernation()
	process := r.shown(output.Process)
	process.Offset = offset
	response, err := httpapi.BeginOutput(r.response, r.Request, process)
	if err != nil {
		return err
	}
	return response.End(r.relay(output, offset, response.Write))
}

func (r request) listProcesses() error {
	processes, err := r.guest.Processes(r.Context())
	if err != nil {
		return err
	}
	withValues := httpapi.Flag(r.Request, "values") && !r.isViewer()
	for index, process := range processes {
		if processes[index] = r.shown(process); withValues {
			processes[index].Env = process.Env
		}
	}
	return httpapi.WriteJSON(r.response, http.StatusOK, processes)
}

func (r request) listSystemProcesses() error {
	if r.isViewer() {
		return api.Errorf(api.CodeForbidden, "a viewer cannot list what commands have started, whose arguments may hold the values of variables")
	}
	processes, err := r.guest.SystemProcesses(r.Context())
	if err != nil {
		return err
	}
	for index, process := range processes {
		processes[index].Command = r.sandbox.secrets.redactAll(process.Command)
	}
	return httpapi.WriteJSON(r.response, http.StatusOK, processes)
}

func (r request) writeStdin() error {
	httpapi.BePatient(r.Context())
	return r.done(r.upload(func(body io.Reader) error {
		return r.guest.Stdin(r.Context(), r.process(), body, httpapi.Flag(r.Request, "close"))
	}))
}

func (r request) signal() error {
	var body struct {
		Signal string `json:"signal"`
	}
	if err := httpapi.ReadJSON(r.Request, &body); err != nil {
		return err
	}
	return r.done(r.guest.Signal(r.Context(), r.process(), body.Signal))
}

func (r request) resize() error {
	var size api.TerminalSize
	if err := httpapi.ReadJSON(r.Request, &size); err != nil {
		return err
	}
	return r.done(r.guest.Resize(r.Context(), r.process(), size))
}

func (r request) cancel() error { return r.done(r.guest.Cancel(r.Context(), r.process())) }

func (r request) abandon() error {
	return r.done(r.guest.Abandon(r.Context(), r.process(), abandonGrace))
}
