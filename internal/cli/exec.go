package cli

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func execCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "exec ID [flags] -- CMD…",
		Short: "Run a command in a sandbox",
		Long: `Run a command in a running sandbox, in /workspace. No shell reads it.

The exit code is the command's, 124 after --timeout, or 125 if Godel itself failed.
A timeout or an interrupt ends the command and all that it started. With -it, closing the terminal
or pressing the detach keys leaves it running, and 'godel attach' brings it back.`,
		Example:     "  godel exec $id -- git status\n  godel exec $id --timeout 10m -e CI=true -- sh -c 'make && make test'",
		Annotations: passesExitCode, ValidArgsFunction: completeSandboxes(1, false),
	}
	var request api.Exec
	flags := command.Flags()
	flags.Var(durationValue(&request.Timeout), "timeout", "kill the command after this long")
	envFlag(flags, &request.Env)
	flags.StringVarP(&request.Workdir, "workdir", "w", "", "run in this `folder`")
	flags.StringVarP(&request.User, "user", "u", "", "run as this `USER[:GROUP]`, each a name or a number")
	flags.BoolVarP(&request.Detach, "detach", "d", false, "print the process's id and leave it running; see 'godel attach'")
	console := addConsoleFlags(command)
	command.RunE = connected(func(ctx context.Context, server *client.Client, args []string) error {
		request.Command = args[1:]
		if !request.Detach {
			return console.exec(ctx, server, args[0], request)
		}
		request.Stdin, request.TTY = console.interactive, console.size()
		process, err := server.Start(ctx, args[0], request)
		if err != nil {
			return err
		}
		_, err = fmt.Println(process.ID)
		return err
	})
	flagsAfterFirst(command, 2)
	return command
}

func (c *console) exec(ctx context.Context, server *client.Client, id string, request api.Exec) error {
	id, err := server.Resolve(ctx, id)
	if err != nil {
		return err
	}
	request.TTY = c.size()
	var exit api.Exit
	var tail errorTail
	if c.takesOver() {
		exit, err = c.execOnTerminal(ctx, server, id, request, &tail)
	} else {
		err = c.attached(ctx, server, id, func(streams client.Streams) (err error) {
			exit, err = server.Exec(ctx, id, request, tail.watch(streams, c.terminal))
			return err
		})
	}
	if err != nil {
		return err
	}
	explainNotFound(exit.Code, tail.String())
	return outcome(exit)
}

func (c *console) execOnTerminal(ctx context.Context, server *client.Client, id string, request api.Exec, tail *errorTail) (exit api.Exit, err error) {
	request.ID, request.Stdin = client.NewProcessID(), true
	if _, err = server.Start(ctx, id, request); err == nil {
		exit, err = c.takeOver(ctx, server, id, request.ID, client.TerminalOptions{FromStart: true}, tail)
	}
	if hasLeft(ctx, err) {
		return exit, leave(ctx, id, request.ID)
	}
	if ctx.Err() != nil {
		cleanUp, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		_ = server.Cancel(cleanUp, id, request.ID)
	}
	return exit, err
}

func shellCommand() *cobra.Command {
	console := console{interactive: true}
	command := &cobra.Command{
		Use: "shell ID", Short: "Open a shell in a sandbox",
		Args: argCount(1, 1), Annotations: passesExitCode, ValidArgsFunction: completeSandboxes(1, false),
		RunE: connected(func(ctx context.Context, server *client.Client, args []string) error {
			console.terminal = isTerminal(os.Stdin)
			return console.exec(ctx, server, args[0], api.Exec{Command: shell})
		}),
	}
	console.detachKeys.addFlag(command)
	return command
}
