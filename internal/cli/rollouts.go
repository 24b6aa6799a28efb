package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func rolloutCommand() *cobra.Command {
	return commandGroup(&cobra.Command{
		Use: "rollout", Short: "Shift a team or the fleet to another backend or template version, in stages",
		Long: "Shift a team or the fleet to another backend or template version, in stages. The ID can be left out if only one rollout is meant.",
	},
		rolloutStartCommand(), rolloutStatusCommand(),
		steerCommand("pause", api.SteerPause, "Hold a rollout at its stage, and move no more sandboxes"),
		steerCommand("resume", api.SteerResume, "Let a paused rollout go on"),
		steerCommand("promote", api.SteerPromote, "Go to the next stage now, whatever the gates say"),
		rollbackCommand(), steerCommand("rm", api.SteerRemove, "Forget a rollout, and leave its sandboxes where they are"))
}

// listFlag reads values with commas between them.
func listFlag[T any](command *cobra.Command, name, help string, into *[]T, parse func(string) (T, error)) {
	command.Flags().Func(name, help, func(list string) error {
		*into = nil
		for text := range strings.SplitSeq(list, ",") {
			value, err := parse(strings.TrimSuffix(strings.TrimSpace(text), "%"))
			if number, ok := errors.AsType[*strconv.NumError](err); ok {
				return fmt.Errorf("%q is not a number", number.Num)
			} else if err != nil {
				return err
			}
			*into = append(*into, value)
		}
		return nil
	})
}

func rolloutStartCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "start --from X --to Y [flags]", Short: "Begin a rollout, and print its id", Args: argCount(0, 0),
		Long: `Give a rising share of agents the other backend or version: their new sandboxes start there, and their running ones
move. A stage ends when its gates have passed on a large enough sample and its hold is over. A gate that fails rolls back.`,
		Example: "  godel rollout start --team research --from worktree --to microvm\n  godel rollout start --team research --template web --from 3 --to 4 --manual",
	}
	var request api.NewRollout
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&request.Team, "team", "", "only this team (default: all)")
	flags.StringVar(&request.From, "from", "", "the `backend or version` to leave")
	flags.StringVar(&request.To, "to", "", "the `backend or version` to go to")
	flags.StringVar(&request.Template, "template", "", "the `name` of the template whose versions those are")
	listFlag(command, "stages", "the `percentages` (default 1,5,25,100)", &request.Stages, strconv.Atoi)
	listFlag(command, "hold", "the least `durations` of the stages (default 15m,30m,1h)", &request.Hold, api.ParseDuration)
	listFlag(command, "max-errors", "the error gates, as `percentages` of starts (default 1,1,0.5,0.1)", &request.MaxErrors, func(text string) (float64, error) {
		return strconv.ParseFloat(text, 64)
	})
	flags.Var(durationValue(&request.MaxLatency), "max-latency", "the latency gate: how long a start may take at p95 (default 10s)")
	flags.IntVar(&request.MinSample, "min-sample", 0, "how many starts the gates need in each stage (default 20)")
	flags.BoolVar(&request.CountExits, "count-exits", false, "count each job that does not exit with 0 as an error")
	flags.BoolVar(&request.Manual, "manual", false, "wait for 'promote' after each stage")
	belowFloorFlag(command, &request.BelowFloor)
	asJSON := jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, _ []string) error {
		if request.From == "" || request.To == "" {
			return usage(command)
		}
		if request.Template != "" {
			request.Team = cmp.Or(request.Team, api.DefaultTeam)
		}
		rollout, err := server.StartRollout(ctx, request)
		if err != nil {
			return err
		}
		return printCreated(rollout, rollout.ID, *asJSON)
	})
	return command
}

// findRollout returns the one that is named, or else the only one, or the only one under way.
func findRollout(ctx context.Context, server *client.Client, args []string) (api.Rollout, error) {
	rollouts, err := server.Rollouts(ctx)
	if err != nil {
		return api.Rollout{}, err
	}
	meant := slices.DeleteFunc(slices.Clone(rollouts), func(rollout api.Rollout) bool {
		return (len(args) > 0 && rollout.ID != args[0]) || (len(args) == 0 && len(rollouts) > 1 && rollout.State.Ended())
	})
	switch {
	case len(meant) == 1:
		return meant[0], nil
	case len(args) > 0:
		return api.Rollout{}, fmt.Errorf("there is no rollout %q; `godel rollout status` lists them", args[0])
	case len(rollouts) == 0:
		return api.Rollout{}, errors.New("there is no rollout")
	}
	return api.Rollout{}, errors.New("name one of the rollouts that `godel rollout status` lists")
}

func rolloutStatusCommand() *cobra.Command {
	command := &cobra.Command{Use: "status [ID]", Short: "List the rollouts, or show one", Args: argCount(0, 1), ValidArgsFunction: cobra.NoFileCompletions}
	asJSON := jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		if len(args) == 1 {
			rollout, err := findRollout(ctx, server, args)
			if err != nil {
				return err
			} else if *asJSON {
				return printJSON(rollout)
			}
			return printFields(describeRollout(rollout))
		}
		rollouts, err := server.Rollouts(ctx)
		if err != nil {
			return err
		}
		return printList(rollouts, *asJSON, []string{"ID", "TEAM", "SHIFT", "STATE", "SHARE", "STARTS", "ERRORS", "WAITING FOR"}, func(r api.Rollout) []string {
			return []string{
				r.ID, cmp.Or(r.Team, "all"), describeShift(r), string(r.State), fmt.Sprint(r.Percent, "%"),
				strconv.Itoa(r.Progress.Starts), strconv.Itoa(r.Progress.Errors), r.Progress.Waiting,
			}
		})
	})
	return command
}

func describeShift(r api.Rollout) string {
	return strings.TrimSpace(r.Template + " " + r.From + " to " + r.To)
}

func describeRollout(r api.Rollout) [][]string {
	progress := r.Progress
	return [][]string{
		{"id", r.ID}, {"team", cmp.Or(r.Team, "all")}, {"shift", describeShift(r)}, {"state", string(r.State)}, {"reason", r.Reason},
		{"share", fmt.Sprintf("%d%% of %v, since %s", r.Percent, r.Stages, localTime(r.StageAt))}, {"waiting for", progress.Waiting},
		{"starts", fmt.Sprintf("%d of the %d needed", progress.Starts, r.MinSample)},
		{"errors", fmt.Sprintf("%d; %g%% of starts are allowed", progress.Errors, r.MaxErrors[min(r.Stage, len(r.MaxErrors)-1)])},
		{"slow starts", fmt.Sprintf("%d over %s; 5%% are allowed", progress.Slow, r.MaxLatency)},
		{"sandboxes", fmt.Sprintf("%d shifted, %d to move, %d stuck", progress.Shifted, progress.Moving, progress.Stuck)}, {"below floor", r.BelowFloor},
	}
}

func steerCommand(name string, action api.SteerAction, short string) *cobra.Command {
	return &cobra.Command{
		Use: name + " [ID]", Short: short, Args: argCount(0, 1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: connected(func(ctx context.Context, server *client.Client, args []string) error {
			rollout, err := steer(ctx, server, args, api.Steer{Action: action})
			if err == nil && action != api.SteerRemove {
				hint("%s is %s at %d%%", rollout.ID, rollout.State, rollout.Percent)
			}
			return err
		}),
	}
}

func steer(ctx context.Context, server *client.Client, args []string, request api.Steer) (api.Rollout, error) {
	rollout, err := findRollout(ctx, server, args)
	if err != nil {
		return rollout, err
	}
	request.ID = rollout.ID
	return server.Steer(ctx, request)
}

func rollbackCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "rollback [ID]", Short: "Send new sandboxes where they went before, and bring the shifted ones back", Args: argCount(0, 1),
		Long:              "Send new sandboxes where they went before, bring the shifted ones back, and wait for that. Commands that still run after 5 minutes are ended.",
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	request := api.Steer{Action: api.SteerRollback}
	command.Flags().BoolVarP(&request.Force, "force", "f", false, "end running commands at once")
	belowFloorFlag(command, &request.BelowFloor)
	noWait := command.Flags().Bool("no-wait", false, "return at once")
	command.RunE = connected(func(ctx context.Context, server *client.Client, args []string) error {
		rollout, err := steer(ctx, server, args, request)
		for said := 0; err == nil && !*noWait && rollout.State == api.RolloutRollingBack; rollout, err = findRollout(ctx, server, []string{rollout.ID}) {
			if moving := rollout.Progress.Moving; moving != said {
				said = moving
				hint("%d sandboxes are yet to come back", moving)
			}
			time.Sleep(watchInterval)
		}
		if stuck := rollout.Progress.Stuck; err == nil && !*noWait && stuck > 0 {
			return fmt.Errorf("%d sandboxes could not come back; `godel get ID` says why for each, and a floor gives way to --below-floor REASON", stuck)
		}
		return err
	})
	return command
}
