package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func attachCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "attach ID [PROCESS]", Short: "Connect your terminal to a job or a command that runs",
		Long: `Draw the screen of a sandbox's job, or of one of its other commands, and pass your keys to it.
'godel ps' lists the commands. For one that has no terminal, follow its output until Ctrl-C.

Closing your terminal, losing the connection or pressing the detach keys leaves it running.
If it ends, the exit code is its own.`,
		Example: "  godel attach fix\n  godel attach $id p-4fz2kq7mwxhd",
		Args:    argCount(1, 2), Annotations: passesExitCode, ValidArgsFunction: completeSandboxes(1, false),
	}
	console := &console{interactive: true, terminal: true}
	console.detachKeys.addFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		sandbox, err := awaitUsable(ctx, server, args[0])
		if err != nil {
			return err
		}
		process := append(args, "")[1]
		switch {
		case !sandbox.IsJob() || (process != "" && process != api.JobProcess):
			return console.attachProcess(ctx, server, sandbox, process)
		case sandbox.State.Ended():
			return reportEnded(ctx, server, sandbox)
		}
		processes, err := server.Processes(ctx, sandbox.ID)
		switch {
		case slices.ContainsFunc(processes, func(process api.Process) bool { return process.ID == api.JobProcess && process.TTY }):
			err = console.attachJob(ctx, server, sandbox, false)
		case err == nil:
			err = copyRuns(ctx, server, sandbox, openStreams())
		case api.HasCode(err, api.CodeNotRunning):
			// The job has just ended.
			err = nil
		}
		return endAttachment(ctx, server, sandbox, err)
	})
	return command
}

func nameOrID(sandbox api.Sandbox) string { return cmp.Or(sandbox.Name, sandbox.ID) }

// awaitUsable returns a sandbox once it has started or ended. It refuses one whose pause a call would not end.
func awaitUsable(ctx context.Context, server *client.Client, id string) (api.Sandbox, error) {
	sandbox, err := server.Get(ctx, id)
	if err == nil && (sandbox.State == api.Queued || sandbox.State == api.Starting) {
		sayIfQueued(sandbox)
		sandbox, err = server.WaitRunning(ctx, sandbox.ID)
	}
	if err == nil && sandbox.State == api.Paused && sandbox.Reason != api.ReasonIdle {
		err = fmt.Errorf("sandbox %s is paused (%s); `godel resume %[1]s` lets it go on", nameOrID(sandbox), sandbox.Reason)
	}
	return sandbox, err
}

// attachJob stays attached through the job's restarts.
func (c *console) attachJob(ctx context.Context, server *client.Client, sandbox api.Sandbox, fromStart bool) error {
	return followRuns(ctx, server, sandbox, func(generation int) error {
		// On a raw terminal Ctrl-C is only a key, which a sandbox in the queue would never read.
		if _, err := server.WaitRunning(ctx, sandbox.ID); err != nil {
			return err
		}
		_, err := c.takeOver(ctx, server, sandbox.ID, api.JobProcess, client.TerminalOptions{FromStart: fromStart, Generation: generation}, io.Discard)
		if fromStart = true; api.HasCode(err, api.CodeNotRunning) {
			return nil
		}
		return err
	})
}

// endAttachment gives the job's exit code, unless the attachment has ended before the job.
func endAttachment(ctx context.Context, server *client.Client, sandbox api.Sandbox, err error) error {
	if err != nil && (hasLeft(ctx, err) || ctx.Err() != nil) {
		return leave(ctx, nameOrID(sandbox), api.JobProcess)
	}
	if err != nil {
		return err
	}
	if sandbox, err = server.WaitSaved(ctx, sandbox.ID); err != nil {
		return err
	}
	sayIfSaved(sandbox)
	return jobOutcome(sandbox)
}

func reportEnded(ctx context.Context, server *client.Client, sandbox api.Sandbox) error {
	if err := sandbox.StartError(); err != nil {
		return err
	}
	warn("the job of %s ended %s ago with exit code %d (%s); `godel logs %s` has its output", nameOrID(sandbox), age(sandbox.EndedAt), jobExitCode(sandbox), sandbox.Reason, sandbox.ID)
	if sandbox.Snapshot != "" {
		warn("`godel spawn -it --from %s` goes on from its files", sandbox.ID)
	}
	return endAttachment(ctx, server, sandbox, nil)
}

func (c *console) attachProcess(ctx context.Context, server *client.Client, sandbox api.Sandbox, id string) error {
	processes, err := server.Processes(ctx, sandbox.ID)
	if err != nil {
		return err
	}
	process, err := chooseProcess(processes, nameOrID(sandbox), id)
	if err != nil {
		return err
	}
	var exit api.Exit
	if process.TTY {
		exit, err = c.takeOver(ctx, server, sandbox.ID, process.ID, client.TerminalOptions{}, io.Discard)
	} else {
		exit, err = server.Attach(ctx, sandbox.ID, process.ID, client.OldestKept, openStreams())
	}
	switch {
	case err != nil && (hasLeft(ctx, err) || ctx.Err() != nil):
		return leave(ctx, nameOrID(sandbox), process.ID)
	case err != nil:
		return err
	case process.Exit != nil:
		warn("%s has ended with exit code %d", process.ID, exit.Code)
	}
	return outcome(exit)
}

// chooseProcess takes, without an id, the only running command that has a terminal, or else the only running one.
func chooseProcess(processes []api.Process, sandbox, id string) (api.Process, error) {
	if id != "" {
		if index := slices.IndexFunc(processes, func(process api.Process) bool { return process.ID == id }); index >= 0 {
			return processes[index], nil
		}
		return api.Process{}, fmt.Errorf("%s has no command %q; `godel ps %[1]s` lists those that run", sandbox, id)
	}
	hasTerminals := slices.ContainsFunc(processes, func(process api.Process) bool { return process.Exit == nil && process.TTY })
	running := slices.DeleteFunc(processes, func(process api.Process) bool { return process.Exit != nil || process.TTY != hasTerminals })
	switch len(running) {
	case 0:
		return api.Process{}, fmt.Errorf("no command runs in %s; `godel shell %[1]s` opens a shell", sandbox)
	case 1:
		return running[0], nil
	}
	var choices strings.Builder
	for _, process := range running {
		fmt.Fprintf(&choices, "\n  godel attach %s %s    # %s, for %s", sandbox, process.ID, commandLine(process.Command), age(process.StartedAt))
	}
	return api.Process{}, fmt.Errorf("several commands run in %s; choose one:%s", sandbox, choices.String())
}

// openStreams are this process's, but the end of its input is not passed on, since that might end the command.
func openStreams() client.Streams {
	never, _ := io.Pipe()
	return client.Streams{Stdin: io.MultiReader(os.Stdin, never), Stdout: os.Stdout, Stderr: os.Stderr}
}
