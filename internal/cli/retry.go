package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func retryCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "retry [ID…]", Short: "Run failed tasks again",
		Long: `Run failed forks again, each as a new sandbox with the same snapshot, index and $GODEL_TASK. Print their ids, and
wait for them. Neither the file of tasks nor the parent is needed. From then on the new attempt stands for its task.

The exit code is 1 if any fails again. An interrupt leaves them running.`,
		Example:           "  godel retry --label batch=4f2a9c1e --timeout 20m",
		ValidArgsFunction: completeSandboxes(-1, true),
	}
	var request api.Retry
	selector, asJSON := selectorFlags(command), jsonFlag(command)
	selector.Failed = true
	command.Flags().Var(durationValue(&request.Timeout), "timeout", "end each command after this long (default: as before)")
	retriesFlag(command, &request.Retries)
	noWait := command.Flags().Bool("no-wait", false, "return as soon as they are queued")
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		if err := request.Validate(); err != nil {
			return err
		}
		ids, err := choose(ctx, server, args, *selector)
		if err != nil {
			return err
		}
		if len(ids) == 0 {
			warn("none of the selected sandboxes has failed")
			return batchFlags{noWait: true, asJSON: *asJSON}.follow(ctx, server, nil, *selector)
		}
		attempts, errs := make([]api.Sandbox, len(ids)), make([]error, len(ids))
		inParallel(ids, func(index int, id string) { attempts[index], errs[index] = server.Retry(ctx, id, request) })
		attempts = slices.DeleteFunc(attempts, func(attempt api.Sandbox) bool { return attempt.ID == "" })
		if ctx.Err() != nil {
			warn("some are not queued yet; the same command retries those")
			return ctx.Err()
		}
		refused := joinDistinct(errs)
		if len(attempts) == 0 {
			return refused
		}
		for _, attempt := range attempts {
			if !*asJSON {
				fmt.Println(attempt.ID)
			}
		}
		return errors.Join(refused, batchFlags{*noWait, *asJSON}.follow(ctx, server, attempts, *selector))
	})
	return command
}

func retriesFlag(command *cobra.Command, retries *int) {
	command.Flags().IntVar(retries, "retries", 0, "run a job that fails again from the snapshot, up to this many `times`")
}
