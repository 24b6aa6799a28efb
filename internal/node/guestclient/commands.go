package guestclient

import (
	"context"
	"io"
	"time"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/pkg/api"
)

// These bound a list of processes, above what an honest guest keeps.
const (
	maxListed   = 4096
	maxListSize = 64 << 20
)

// Exec starts a command and attaches to its output. If the id exists it only attaches, at offset 0.
// ctx also governs the Output.
func (c *Client) Exec(ctx context.Context, exec api.Exec) (*Output, error) {
	operation := guestwire.OpExec
	if exec.User != "" {
		operation = guestwire.OpExecAs
	}
	return c.output(ctx, guestwire.Request{
		Operation: operation,
		User:      exec.User,
		ID:        exec.ID,
		Command:   rawList(exec.Command),
		Env:       rawValues(exec.Env),
		Workdir:   []byte(exec.Workdir),
		Timeout:   time.Duration(exec.Timeout),
		Grace:     time.Duration(exec.Grace),
		Stdin:     exec.Stdin,
		TTY:       exec.TTY,
		Detach:    exec.Detach,
		Linger:    exec.Linger,
		Unmasked:  exec.Unmasked,
		Tag:       exec.Tag,
	})
}

// Tool runs the guest's own executable with args, in the workspace and with the claim's
// environment. Processes and KillAll do not see it, and it is killed when its Output is closed.
func (c *Client) Tool(ctx context.Context, args []string) (*Output, error) {
	return c.output(ctx, guestwire.Request{Operation: guestwire.OpTool, Command: rawList(args)})
}

// Attach returns a command's output from offset, or from the oldest byte kept if that is -1. An
// offset that is no longer kept is api.CodeOutputGone. ctx also governs the Output.
func (c *Client) Attach(ctx context.Context, id string, offset int64) (*Output, error) {
	return c.output(ctx, guestwire.Request{Operation: guestwire.OpAttach, ID: id, Offset: offset})
}

// AttachTerminal is Attach for a person's terminal. Where it cannot go on at offset, or that is -1, the
// output begins by drawing the screen. It takes nothing from other readers.
func (c *Client) AttachTerminal(ctx context.Context, id string, offset int64) (*Output, error) {
	return c.output(ctx, guestwire.Request{Operation: guestwire.OpTerminal, ID: id, Offset: offset})
}

// SystemProcesses lists the commands that run and all that commands have started, by number.
func (c *Client) SystemProcesses(ctx context.Context) ([]api.SystemProcess, error) {
	processes, total := []api.SystemProcess{}, 0
	err := each(ctx, c, guestwire.Request{Operation: guestwire.OpSystemProcesses}, func(process api.SystemProcess, size int) error {
		// An empty one takes memory too.
		if total += max(size, 256); total > maxListSize {
			return malformed("too long a list of processes")
		}
		processes = append(processes, process)
		return nil
	})
	return processes, err
}

// Wait returns when a command has ended, though some of its output may be undelivered. It consumes
// none, so a command that is held up by its output does not end until someone reads that.
func (c *Client) Wait(ctx context.Context, id string) (api.Exit, error) {
	call := c.start(ctx, guestwire.Request{Operation: guestwire.OpWait, ID: id}, nil)
	defer call.close()
	for {
		kind, payload, err := call.next()
		if err != nil {
			return api.Exit{}, err
		}
		if kind == frame.Exit {
			var exit api.Exit
			err := decode(payload, maxStatusSize, &exit)
			return exit, err
		}
	}
}

// Processes lists the running commands and the finished ones that are still kept, oldest first.
func (c *Client) Processes(ctx context.Context) ([]api.Process, error) {
	processes := []api.Process{}
	size := 0
	err := c.start(ctx, guestwire.Request{Operation: guestwire.OpProcesses}, nil).finish(func(data []byte) error {
		if size += len(data); size > maxListSize || len(processes) == maxListed {
			return malformed("too long a list of processes")
		}
		processes = append(processes, api.Process{})
		return decode(data, maxProcessSize, &processes[len(processes)-1])
	})
	if err != nil {
		return nil, err
	}
	return processes, nil
}

// Stdin streams data to a command that was started with Stdin or TTY. With closeAfter a clean end
// of data becomes the end of the command's input. It returns nil as soon as the command exits.
func (c *Client) Stdin(ctx context.Context, id string, data io.Reader, closeAfter bool) error {
	return c.upload(ctx, guestwire.Request{Operation: guestwire.OpStdin, ID: id, CloseAfter: closeAfter}, data)
}

// Signal sends a signal, written as "SIGINT", "INT" or "2", to a command's process group, or to
// the process with that number. It does nothing if the command has finished.
func (c *Client) Signal(ctx context.Context, id, signal string) error {
	return c.do(ctx, guestwire.Request{Operation: guestwire.OpSignal, ID: id, Signal: signal})
}

// Resize changes the size of a command's terminal.
func (c *Client) Resize(ctx context.Context, id string, size api.TerminalSize) error {
	return c.do(ctx, guestwire.Request{Operation: guestwire.OpResize, ID: id, TTY: &size})
}

// Cancel kills a command and all that it started, and returns when they are dead. It does nothing
// if the command has finished.
func (c *Client) Cancel(ctx context.Context, id string) error {
	return c.do(ctx, guestwire.Request{Operation: guestwire.OpCancel, ID: id})
}

// Abandon has the guest cancel a command that is not detached, unless someone attaches anew within
// grace. It returns at once.
func (c *Client) Abandon(ctx context.Context, id string, grace time.Duration) error {
	return c.do(ctx, guestwire.Request{Operation: guestwire.OpAbandon, ID: id, Grace: grace})
}

// KillAll ends every process that commands started, and returns when none is left. They get SIGTERM
// and grace to act on it, unless grace is 0, and then SIGKILL. Running commands exit with reason.
func (c *Client) KillAll(ctx context.Context, reason api.Reason, grace time.Duration) error {
	return c.do(ctx, guestwire.Request{Operation: guestwire.OpKillAll, Reason: reason, Grace: grace})
}
