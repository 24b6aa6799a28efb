package cli

import (
	"context"
	"fmt"
	"os"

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
A timeout or an interrupt ends the command and all that it started.`,
		Example:     "  godel exec $id -- git status\n  godel exec $id --timeout 10m -e CI=true -- sh -c 'make && make test'",
		Annotations: passesExitCode, ValidArgsFunction: completeSandboxes(1, false),
	}
	var request api.Exec
	flags := command.Flags()
	flags.Var(durationValue(&request.Timeout), "timeout", "kill the command after this long")
	envFlag(flags, &request.Env)
	flags.StringVarP(&request.Workdir, "workdir", "w", "", "run in this `folder`")
	flags.StringVarP(&request.User, "user", "u", "", "run as this `USER[:GROUP]`, each a name or a number")
	flags.BoolVarP(&request.Detach, "detach", "d", false, "print the process's id and leave it running; see 'godel logs --process'")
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
	request.TTY = c.size()
	var exit api.Exit
	if err := c.attached(ctx, server, id, func(streams client.Streams) (err error) {
		exit, err = server.Exec(ctx, id, request, streams)
		return err
	}); err != nil {
		return err
	}
	return outcome(exit)
}

func shellCommand() *cobra.Command {
	return &cobra.Command{
		Use: "shell ID", Short: "Open a shell in a sandbox",
		Args: argCount(1, 1), Annotations: passesExitCode, ValidArgsFunction: completeSandboxes(1, false),
		RunE: connected(func(ctx context.Context, server *client.Client, args []string) error {
			console := console{interactive: true, terminal: isTerminal(os.Stdin)}
			shell := []string{"sh", "-c", "if command -v bash >/dev/null; then exec bash; else exec sh; fi"}
			return console.exec(ctx, server, args[0], api.Exec{Command: shell})
		}),
	}
}
