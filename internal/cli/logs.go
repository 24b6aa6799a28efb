package cli

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func logsCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "logs ID", Short: "Print a job's output",
		Long: "Print a job's output, while it runs or after it has ended, or follow one of a sandbox's other processes to its end.",
		Args: argCount(1, 1), ValidArgsFunction: completeSandboxes(1, true),
	}
	var options client.LogOptions
	command.Flags().BoolVarP(&options.Follow, "follow", "f", false, "wait for more until the job ends")
	command.Flags().Int64Var(&options.Offset, "offset", 0, "skip this many bytes, of stdout and stderr together")
	process := command.Flags().String("process", api.JobProcess, "the id that 'godel exec --detach' printed")
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) (err error) {
		if args[0], err = server.Resolve(ctx, args[0]); err != nil {
			return err
		}
		streams := client.Streams{Stdout: os.Stdout, Stderr: os.Stderr}
		switch {
		case options.Offset < 0:
			err = errors.New("--offset must not be negative")
		case *process == api.JobProcess:
			_, err = server.Logs(ctx, args[0], options, streams)
		case command.Flags().Changed("offset"):
			_, err = server.Attach(ctx, args[0], *process, options.Offset, streams)
		default:
			_, err = server.Attach(ctx, args[0], *process, client.OldestKept, streams)
		}
		return err
	})
	return command
}
