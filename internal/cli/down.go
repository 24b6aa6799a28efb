package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/internal/base/home"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func downCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "down", Short: "Stop the local stack and its sandboxes, keeping their work", Args: argCount(0, 0),
	}
	grace := api.DefaultGrace
	command.Flags().Var(durationValue(&grace), "grace", "how long commands get to end by themselves")
	command.RunE = func(cmd *cobra.Command, _ []string) error { return down(cmd.Context(), grace) }
	return command
}

func down(ctx context.Context, grace api.Duration) error {
	local, unlock, err := lockHome(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	stack, running := local.Stack()
	if !running {
		// Sandboxes outlive a godeld that was killed, and only a godeld can save their work.
		if left, _ := filepath.Glob(filepath.Join(local.NodeDir("*"), "driver", "instances", "*")); len(left) == 0 {
			return nil
		}
		if stack, err = startAsBefore(ctx, local); err != nil {
			return halt(ctx, local, err)
		}
	}
	server := clientOf(stack)
	if !stack.Whole {
		if err := stopSandboxes(ctx, server, grace); err != nil {
			return err
		}
		warn("the sandboxes are stopped; the services were started one by one, and still run")
		return nil
	}
	stopping, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	go func() { giveUp(awaitStall(stopping, server)) }()
	stopErr := stopSandboxes(stopping, server, grace)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	stall := context.Cause(stopping)
	giveUp(nil)
	if err := endDaemon(ctx, stack); err != nil {
		return errors.Join(stopErr, err)
	}
	if stall != nil {
		return halt(ctx, local, stall)
	}
	return stopErr
}

// stopSandboxes returns when all have ended, or ctx has. The errors of one round do not end it.
func stopSandboxes(ctx context.Context, server *client.Client, grace api.Duration) (stopErr error) {
	for pause := backoff.New(time.Millisecond, time.Second); ; {
		sandboxes, err := server.List(ctx, api.Selector{})
		if err != nil {
			return err
		}
		if len(sandboxes) == 0 {
			return errors.Join(stopErr, awaitPendingWork(ctx, server))
		}
		// The queue goes first, or it would start in the room that the others leave.
		var queued, others []string
		for _, sandbox := range sandboxes {
			if sandbox.State == api.Queued {
				queued = append(queued, sandbox.ID)
			} else {
				others = append(others, sandbox.ID)
			}
		}
		options := client.StopOptions{Grace: &grace}
		stopErr = errors.Join(stopErr, stopAll(ctx, server, queued, options), stopAll(ctx, server, others, options))
		if err := pause.Wait(ctx); err != nil {
			return err
		}
	}
}

// awaitPendingWork returns when git has read the files of all sandboxes that have ended.
func awaitPendingWork(ctx context.Context, server *client.Client) error {
	sandboxes, err := server.List(ctx, api.Selector{All: true})
	for _, sandbox := range sandboxes {
		if err == nil && sandbox.Work != nil && sandbox.Work.Pending {
			_, err = server.Wait(ctx, sandbox.ID)
		}
	}
	return err
}

// awaitStall returns once the stack has been unable to decide anything for a while, and says why.
func awaitStall(ctx context.Context, server *client.Client) error {
	const patience = 10 * time.Second
	for working := time.Now(); backoff.Sleep(ctx, time.Second) == nil; {
		asking, cancel := context.WithTimeout(ctx, patience)
		status, err := server.Status(asking)
		cancel()
		if stalled := slices.IndexFunc(status.Checks, stopsDecisions); stalled >= 0 {
			err = fmt.Errorf("%s: %s", status.Checks[stalled].Name, status.Checks[stalled].Detail)
		}
		// A godeld of an older version, which is being replaced, has no status.
		if err == nil || api.HasCode(err, api.CodeNotFound) {
			working = time.Now()
		} else if time.Since(working) >= patience {
			return err
		}
	}
	return nil
}

func stopsDecisions(check api.Check) bool {
	return !check.OK && slices.Contains([]string{"log", "scheduler"}, check.Name)
}

// halt ends the sandboxes where a godeld cannot, as on a full disk or with a damaged log.
func halt(ctx context.Context, local home.Home, cause error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	command, err := daemonCommand(local, "halt")
	if err != nil {
		return errors.Join(cause, err)
	}
	if said, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\nThe sandboxes' processes were not ended either: %w: %s", cause, err, said)
	}
	warn("%v", cause)
	warn("the sandboxes were killed; their files are kept, and the next start saves their work")
	return nil
}

// endDaemon kills a godeld that does not end by itself, which loses nothing.
func endDaemon(ctx context.Context, stack home.Stack) error {
	patient, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if err := stack.Process.End(patient, syscall.SIGTERM); err == nil || ctx.Err() != nil {
		return err
	}
	return stack.Process.End(ctx, syscall.SIGKILL)
}
