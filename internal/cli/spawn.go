package cli

import (
	"cmp"
	"context"
	"errors"
	"os/exec"
	"strings"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func spawnCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "spawn [flags] [-- CMD…]",
		Short: "Create a sandbox and print its id",
		Long: `Create a sandbox and print its id once it runs. With a command it is a job, which ends when the command does.

With -it the job, by default a shell, runs on a terminal, and yours is attached to it at once. Closing
yours or pressing the detach keys leaves the job running, and 'godel attach' brings it back.`,
		Example: `  id=$(godel spawn --repo . --ttl 2h)
  godel spawn --repo . --branch fix-1 --label night --tool my-agent -- my-agent "fix the flaky test"
  godel spawn -it --name fix --preset claude`,
	}
	flags := addSpawnFlags(command)
	command.Flags().BoolVar(&flags.options.NoWait, "no-wait", false, "return as soon as the request is admitted")
	console := addConsoleFlags(command)
	detach := command.Flags().BoolP("detach", "d", false, "with -it, print the id and do not attach")
	asJSON := jsonFlag(command)
	flags.defaultCommand = func() ([]string, error) { return console.defaultCommand(), nil }
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		flags.request.Stdin, flags.request.TTY = console.interactive, console.size()
		if console.takesOver() && !*detach && !*asJSON && !flags.options.NoWait {
			return flags.spawnAndAttach(ctx, server, args, console)
		}
		return flags.spawnAndPrint(ctx, server, args, *asJSON)
	})
	return command
}

func (f *spawnFlags) spawnAndAttach(ctx context.Context, server *client.Client, command []string, console *console) error {
	f.options.NoWait = true
	sandbox, err := f.spawn(ctx, server, command)
	if err != nil {
		return err
	}
	if sandbox, err = f.awaitStart(ctx, server, sandbox); err != nil {
		return err
	}
	if !sandbox.State.Ended() {
		warn("%s is running%s", nameOrID(sandbox), console.detachKeys.describe())
	}
	// With a key the job may be an old one.
	return endAttachment(ctx, server, sandbox, console.attachJob(ctx, server, sandbox, f.options.Key == ""))
}

func (f *spawnFlags) spawnAndPrint(ctx context.Context, server *client.Client, command []string, asJSON bool) error {
	wait := !f.options.NoWait
	f.options.NoWait = true
	sandbox, err := f.spawn(ctx, server, command)
	if err != nil {
		return err
	}
	if wait {
		if sandbox, err = f.awaitStart(ctx, server, sandbox); err != nil {
			return err
		}
		warnIfNotStarted(ctx, server, sandbox)
	}
	return printCreated(sandbox, sandbox.ID, asJSON)
}

// awaitStart removes a sandbox whose id nobody would learn because the wait was interrupted. One
// with a key stays: a repeat finds it, and it may be another caller's. So does one on a terminal, if
// the caller's was closed.
func (f *spawnFlags) awaitStart(ctx context.Context, server *client.Client, admitted api.Sandbox) (api.Sandbox, error) {
	sayIfQueued(admitted)
	sandbox, err := server.WaitRunning(ctx, admitted.ID)
	if ctx.Err() != nil && f.options.Key == "" && (f.request.TTY == nil || !hasLeft(ctx, nil)) {
		_, stopErr := server.Stop(context.WithoutCancel(ctx), admitted.ID, client.StopOptions{NoWait: true})
		return sandbox, errors.Join(err, stopErr)
	}
	warnOfStart(sandbox)
	return sandbox, cmp.Or(err, sandbox.StartError())
}

func sayIfQueued(sandbox api.Sandbox) {
	if sandbox.State == api.Queued && sandbox.Reason != api.ReasonNoSnapshot {
		hint("%s is queued: %s", sandbox.ID, cmp.Or(describeQueue(sandbox.Queue), string(sandbox.Reason)))
	}
}

func adoptCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "adopt [flags] PATH [-- CMD…]",
		Short: "Turn a git worktree into a sandbox",
		Long: `Create a sandbox with a worktree's commit, branch name and uncommitted changes, and print its id.
The worktree itself stays as it is.`,
	}
	flags := addSpawnFlags(command)
	for _, implied := range []string{"repo", "ref", "dirty"} {
		_ = command.Flags().MarkHidden(implied)
	}
	asJSON := jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		flags.request.Repo, flags.request.Dirty = args[0], true
		// This fails on a detached HEAD, which leaves the default.
		current, _ := exec.CommandContext(ctx, "git", "-C", args[0], "symbolic-ref", "--quiet", "HEAD").Output()
		flags.request.Branch = cmp.Or(flags.request.Branch, strings.TrimPrefix(strings.TrimSpace(string(current)), "refs/heads/"))
		return flags.spawnAndPrint(ctx, server, args[1:], *asJSON)
	})
	flagsAfterFirst(command, 1)
	return command
}
