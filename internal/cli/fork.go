package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func forkCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "fork [flags] ID [-- CMD…]", Short: "Make copies of a sandbox and print their ids",
		Long: `Make copy-on-write children with the sandbox's files as they are now, and print their ids once they run.
Those of a VM have its processes too. With a command each is a job, and $GODEL_FORK_INDEX counts them from 0.

With --each, every line of a file gets a job that has the line in $GODEL_TASK. All start from one snapshot, as the
quota has room. It prints the batch's label, shows progress until they have ended, and exits with 1 if any failed.
After an interrupt or a closed terminal the tasks go on, with their retries.`,
		Example: `  godel fork $id -n 10 --label try -- sh -c 'my-agent --seed $GODEL_FORK_INDEX'
  godel fork $id --each tasks.jsonl --timeout 10m --retries 2 -- sh -c 'my-agent "$GODEL_TASK"'`,
		ValidArgsFunction: completeSandboxes(1, false),
	}
	var request api.Fork
	var options client.ForkOptions
	flags, asJSON := command.Flags(), jsonFlag(command)
	flags.IntVarP(&request.Count, "count", "n", 1, "how many children")
	each := flags.String("each", "", "make a job for each line of this `file`, or with - of standard input")
	flags.Var(durationValue(&request.Timeout), "timeout", "end each command after this long: SIGTERM, and SIGKILL 30 s later")
	retriesFlag(command, &request.Retries)
	envFlag(flags, &request.Env)
	labelFlag(flags, &request.Label)
	flags.Var(durationValue(&request.TTL), "ttl", "stop each after this long (default: as the parent)")
	flags.StringVar(&options.Key, "key", "", "an idempotency key: a repeat within 24 hours gets the first children")
	flags.BoolVar(&request.FilesOnly, "files-only", false, "give a VM's children none of its processes")
	noWait := flags.Bool("no-wait", false, "return as soon as the parent's files are saved and the children are queued")
	command.RunE = connected(func(ctx context.Context, server *client.Client, args []string) error {
		if options.NoWait = true; len(args) > 1 {
			request.Command = args[1:]
		}
		switch isBatch := flags.Changed("each"); {
		case request.Count < 1:
			return errors.New("--count must be 1 or more")
		case isBatch && (flags.Changed("count") || request.Command == nil):
			return errors.New("--each takes a command and no --count, as in `godel fork ID --each tasks.jsonl -- CMD`")
		case isBatch:
			request.Count = 0
			return forkEach(ctx, server, args[0], *each, options.Key, request, batchFlags{*noWait, *asJSON})
		}
		// Once the request is on its way there are children, so their ids must come back.
		children, err := server.Fork(context.WithoutCancel(ctx), args[0], request, options)
		for index := 0; index < len(children) && !*noWait && ctx.Err() == nil; index++ {
			sayIfQueued(children[index])
			started, waitErr := server.WaitRunning(ctx, children[index].ID)
			if err = cmp.Or(err, waitErr, started.StartError()); waitErr == nil {
				children[index] = started
			}
		}
		if *asJSON && len(children) > 0 {
			printErr := printJSON(children)
			return cmp.Or(err, printErr)
		}
		for _, child := range children {
			fmt.Println(child.ID)
		}
		return err
	})
	flagsAfterFirst(command, 1)
	return command
}

func restoreCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "restore ID SNAPSHOT", Short: "Rewind a sandbox to a snapshot",
		Long: `End the sandbox's commands and give it exactly the snapshot's files, and a VM its processes too. It keeps its id.
What it had before is saved as one more snapshot, so a restore can be undone.`,
		Args: argCount(2, 2), ValidArgsFunction: completeSandboxes(1, false),
	}
	filesOnly, asJSON := command.Flags().Bool("files-only", false, "leave out the snapshot's memory"), jsonFlag(command)
	command.RunE = connected(func(ctx context.Context, server *client.Client, args []string) error {
		sandbox, err := server.RestoreAs(ctx, args[0], api.Restore{Snapshot: args[1], FilesOnly: *filesOnly})
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(sandbox)
		case sandbox.Snapshot == "":
			warn("%s is restored, but what it had before could not be saved; `godel snapshot ls %[1]s` has the attempt", sandbox.ID)
		default:
			hint("`godel restore %s %s` undoes this", sandbox.ID, sandbox.Snapshot)
		}
		return nil
	})
	return command
}
