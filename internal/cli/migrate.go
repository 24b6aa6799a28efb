package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func migrateCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "migrate [ID…] --to BACKEND", Short: "Move sandboxes to another backend, with their ids and files",
		Long: `Move sandboxes, with their ids, files and git state. Running commands finish first, and requests wait.
Background processes do not move. A sandbox stays where it is unless the target has started it.
Selected by --team or --label, jobs are left to finish.`,
		Example:           "  godel migrate $id --to microvm\n  godel migrate --team research --to kata --dry-run",
		ValidArgsFunction: completeSandboxes(-1, false),
	}
	var request api.Migrate
	selector, flags := selectorFlags(command), command.Flags()
	flags.StringVar(&request.To, "to", "", "the `backend` to move to")
	flags.StringVar(&request.Template, "template", "", "put this `NAME:VERSION` of its template below its own changes")
	flags.BoolVarP(&request.Force, "force", "f", false, "end running commands instead of waiting for them")
	flags.Var(durationValue(&request.Timeout), "timeout", "how long to wait for them (default "+api.DefaultMigrateTimeout.String()+")")
	belowFloorFlag(command, &request.BelowFloor)
	flags.BoolVarP(&request.DryRun, "dry-run", "n", false, "only say what would move, and what could not")
	command.RunE = connected(func(ctx context.Context, server *client.Client, args []string) error {
		if request.To+request.Template == "" {
			return usage(command)
		}
		ids, err := choose(ctx, server, args, *selector, api.Running, api.Paused)
		if err = cmp.Or(err, request.Validate()); err != nil {
			return err
		}
		if len(ids) == 0 {
			warn("none of the selected sandboxes is running or paused")
		}
		var printing sync.Mutex
		var done, failed int
		inParallel(ids, func(_ int, id string) {
			outcome, err := migrateOne(ctx, server, id, request, len(args) == 0)
			printing.Lock()
			defer printing.Unlock()
			done++
			progress := ""
			if len(ids) > 1 {
				progress = fmt.Sprintf("[%d/%d] ", done, len(ids))
			}
			if err != nil {
				failed++
				warn("%s%s: %v", progress, id, err)
			} else {
				fmt.Printf("%s%s %s\n", progress, id, outcome)
			}
		})
		if failed > 0 && len(ids) > 1 {
			return fmt.Errorf("%d of %d sandboxes stay where they are", failed, len(ids))
		} else if failed > 0 {
			return exitCode(1)
		}
		return nil
	})
	return command
}

func belowFloorFlag(command *cobra.Command, reason *string) {
	command.Flags().Func("below-floor", "as the administrator, go below a team's isolation floor for this `reason`, which is logged", func(text string) error {
		if *reason = text; text == "" {
			return errors.New("give a reason")
		}
		return nil
	})
}

func migrateOne(ctx context.Context, server *client.Client, id string, request api.Migrate, inBulk bool) (outcome string, err error) {
	before, err := server.Get(ctx, id)
	switch {
	case err != nil:
		return "", err
	case inBulk && before.State.Ended():
		return "has ended", nil
	case inBulk && before.IsJob() && (!request.Force || !before.Restart.Restarts()):
		return "is a job, and finishes on " + before.Backend, nil
	}
	after, err := server.Migrate(ctx, before.ID, request)
	place := func(backend, template string) string {
		if request.Template != "" {
			return template + " on " + backend
		}
		return backend
	}
	from, to := place(before.Backend, before.Template), place(cmp.Or(request.To, after.Backend), request.Template)
	switch {
	case from == to:
		return "is on " + to + " already", err
	case request.DryRun:
		return "would move from " + from + " to " + to, err
	}
	return "moved from " + from + " to " + to, err
}
