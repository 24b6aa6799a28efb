package cli

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func waitCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "wait [ID…]", Short: "Wait for sandboxes to end",
		Long: `Wait until the sandboxes have ended and their work is saved, and list them. Forks and tasks are in the order of
their indexes, and the latest attempt stands for each.

The exit code is that of the first job that failed, 125 for a sandbox that failed or a file that could not be
collected, or 124 if --timeout passes first.`,
		Example:     "  godel wait --label batch=4f2a9c1e --collect out/result.json:results   # results/0/result.json, …",
		Annotations: passesExitCode, ValidArgsFunction: completeSandboxes(-1, false),
	}
	selector, asJSON := selectorFlags(command), jsonFlag(command)
	selector.All = true
	running := command.Flags().Bool("running", false, "wait only until they run")
	var timeout api.Duration
	command.Flags().Var(durationValue(&timeout), "timeout", "give up after this long, leaving them as they are")
	collects := command.Flags().StringArray("collect", nil, "copy `PATH:DIR` out of each, as DIR/INDEX/NAME")
	command.MarkFlagsMutuallyExclusive("collect", "running")
	command.RunE = connected(func(ctx context.Context, server *client.Client, args []string) error {
		collections, err := parseCollections(*collects)
		if err != nil {
			return err
		}
		sandboxes, err := chooseSandboxes(ctx, server, args, *selector)
		if err != nil {
			return err
		}
		for index, ref := range args {
			// A name may pass to another sandbox while an earlier one is waited for.
			if sandboxes[index].ID, err = server.Resolve(ctx, ref); err != nil {
				return err
			}
		}
		if err := checkFolders(sandboxes, collections); err != nil {
			return err
		}
		waiting, cancel := withTimeout(ctx, timeout)
		defer cancel()
		stop := showProgress(waiting, server, *selector, false)
		err = awaitEach(waiting, server, sandboxes, *running)
		if stop(); errors.Is(err, context.DeadlineExceeded) {
			warn("%v after %s", err, timeout)
			return exitCode(api.ExitTimeout)
		} else if err != nil {
			return err
		}
		// The files come first, since a reader of the list may close its pipe.
		err = collect(ctx, server, sandboxes, collections)
		if len(args) == 0 {
			warnOfMissingTasks(sandboxes)
		}
		return reportEnds(sandboxes, args, *asJSON, err)
	})
	return command
}

// reportEnds lists the sandboxes, and returns fault or else the first one's failure.
func reportEnds(sandboxes []api.Sandbox, named []string, asJSON bool, fault error) (err error) {
	if asJSON {
		err = printResults(sandboxes, named)
	} else {
		err = printSandboxes(sandboxes)
	}
	code := 0
	for _, sandbox := range sandboxes {
		if warnOfTrouble(sandbox); sandbox.Failed {
			code = cmp.Or(code, jobExitCode(sandbox), api.ExitGodelFailed)
		}
	}
	if err := errors.Join(err, fault); err != nil {
		return err
	}
	return outcome(api.Exit{Code: code})
}

// stillWaiting is a wait that ran out of time.
type stillWaiting string

func (id stillWaiting) Error() string { return "still waiting for " + string(id) }
func (stillWaiting) Unwrap() error    { return context.DeadlineExceeded }

// awaitEach replaces each sandbox with its latest attempt, once that has ended or, with running, runs.
func awaitEach(ctx context.Context, server *client.Client, sandboxes []api.Sandbox, running bool) error {
	wait := server.Wait
	if running {
		wait = server.WaitRunning
	}
	for index, known := range sandboxes {
		// A list has all of one that has finished, but for a long command.
		if known.Finished() && known.RetriedAs == "" && known.CommandEntry == 0 {
			continue
		}
		for id := known.ID; id != ""; id = sandboxes[index].RetriedAs {
			var err error
			if sandboxes[index], err = wait(ctx, id); errors.Is(err, context.DeadlineExceeded) {
				return stillWaiting(id)
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}

// warnOfMissingTasks keeps a part of a batch from passing for all of it.
func warnOfMissingTasks(sandboxes []api.Sandbox) {
	seen := map[string]int{}
	for _, task := range sandboxes {
		seen[task.From]++
	}
	for _, task := range sandboxes {
		if count := seen[task.From]; count > 0 && count < task.TaskCount {
			warn("these are only %d of the %d tasks of batch %s; the others were not yet submitted, or have expired", count, task.TaskCount, task.Labels[api.BatchLabel])
			delete(seen, task.From)
		}
	}
}

func withTimeout(ctx context.Context, timeout api.Duration) (context.Context, context.CancelFunc) {
	if timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, time.Duration(timeout))
}
