package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// maxInlineText leaves room in a request for the query, and for the escapes of JSON.
const maxInlineText = 180 * api.KiB

func rlmCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "rlm --context SOURCE [flags] QUESTION", Short: "Answer a question about an input of any size, by a recursive agent",
		Long: `Let a model program its way through an input, in sandboxes and under a budget, and print its answer.
The tree of agents and its cost show on stderr. Ctrl-C cancels the run. 'godel model set' adds a model.`,
		Example: `  godel rlm --context s3://logs/2026/ "which customers hit both errors?"
  godel rlm --context ./src --sub-model small --budget 5 "where are retries done by hand?"`,
	}
	var request api.RLM
	var options client.RLMOptions
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVarP(&request.Context, "context", "c", "", "a file or folder on the server's host, an s3:// or gs:// URL, or - for a small input on stdin: the `SOURCE`")
	runFlags(flags, &request, &options)
	flags.BoolVar(&request.Plain, "plain", false, "put the whole context into one prompt, with no REPL")
	flags.BoolVar(&request.NoCache, "no-cache", false, "ask the model again where an earlier llm_query had the same prompt")
	flags.StringSliceVar(&request.Allow, "allow", nil, "a network `rule` for the workers")
	flags.StringArrayVarP(&request.Volume, "volume", "v", nil, "show the workers the team's volume `NAME:INSIDE[:ro]`")
	flags.StringVar(&options.Key, "key", "", "an idempotency key: a repeat within 24 hours gets the first run")
	noWait := flags.Bool("no-wait", false, "print the run's id and return")
	quiet, asJSON := quietFlag(command), jsonFlag(command)
	command.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 || request.Context == "" {
			return fmt.Errorf("%w, with the question in quotes; see `godel rlm --help`", usage(cmd))
		}
		return nil
	}
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		if request.Query = args[0]; request.Context == "-" {
			text, err := io.ReadAll(io.LimitReader(os.Stdin, int64(maxInlineText)+1))
			if err != nil {
				return err
			} else if len(text) > int(maxInlineText) {
				return fmt.Errorf("standard input may have %s; name a file, a folder or a bucket instead", maxInlineText)
			}
			request.Context, request.Text = "", string(text)
		} else if !strings.Contains(request.Context, "://") {
			var err error
			if request.Context, err = filepath.Abs(request.Context); err != nil {
				return err
			}
		}
		run, err := startRun(ctx, server, request, options)
		if err != nil {
			return err
		} else if *noWait {
			return printCreated(run, run.ID, *asJSON)
		}
		defer cancelIfInterrupted(ctx, server, run.ID)
		return followRun(ctx, server, run.ID, *quiet, *asJSON)
	})
	command.AddCommand(rlmListCommand(), rlmGetCommand(), rlmWaitCommand(), rlmTemplateCommand(), rlmBenchCommand(),
		steerRunCommand("confirm", "Let a run that waits spend the rest of its budget", (*client.Client).ConfirmRLM),
		steerRunCommand("cancel", "End a run, with all of its agents", (*client.Client).CancelRLM))
	return command
}

func quietFlag(command *cobra.Command) *bool {
	return command.Flags().BoolP("quiet", "q", false, "do not show the tree")
}

// runFlags are those that a question and the benchmark share.
func runFlags(flags *pflag.FlagSet, request *api.RLM, options *client.RLMOptions) {
	defaults := api.DefaultRLMLimits
	flags.StringVarP(&request.Model, "model", "m", "", "the `name` of the model that leads (default: the default one)")
	flags.StringVar(&request.SubModel, "sub-model", "", "the `name` of the model for llm_query and for children (default: the same)")
	flags.Var(limitValue(&request.Budget, "USD", api.ParseMoney), "budget", "the most that a run's model calls may cost (default "+defaults.Budget.String()+")")
	flags.Var(limitValue(&request.CallBudget, "USD", api.ParseMoney), "call-budget", "the most for one call, or one child with all below it (default "+defaults.CallBudget.String()+")")
	flags.Var(limitValue(&request.ConfirmAbove, "USD", api.ParseMoney), "confirm-above", "stop and ask before a run could cost more than this (default "+api.DefaultConfirmAbove.String()+")")
	flags.BoolVarP(&request.Confirmed, "yes", "y", false, "confirm beforehand that it may spend its whole budget")
	flags.BoolVar(&request.AllowWrites, "allow-writes", false, "confirm that the model's code may write outside its sandbox, by the network or to a volume")
	flags.Var(limitValue(&request.MaxDepth, "int", parseCount), "max-depth", fmt.Sprintf("the most levels of agents (default %d)", defaults.MaxDepth))
	flags.Var(limitValue(&request.MaxBreadth, "int", parseCount), "max-breadth", fmt.Sprintf("the most children of one agent (default %d)", defaults.MaxBreadth))
	flags.Var(limitValue(&request.MaxCalls, "int", parseCount), "max-calls", fmt.Sprintf("the most model calls of a run (default %d)", defaults.MaxCalls))
	flags.Var(limitValue(&request.MaxTurns, "int", parseCount), "max-turns", fmt.Sprintf("the turns after which an agent must answer (default %d)", defaults.MaxTurns))
	flags.Var(durationValue(&request.Timeout), "timeout", "for each agent, with its children (default "+defaults.Timeout.String()+")")
	flags.Var(durationValue(&request.BlockTimeout), "block-timeout", "for each block of code, less its waits for models (default "+defaults.BlockTimeout.String()+")")
	flags.StringVar(&request.Template, "template", "", "the workers' `template` (default: rlm if the team has it, and else the host's python3)")
	flags.StringVar(&request.Backend, "backend", "", "use only this backend for the workers")
	flags.StringVar((*string)(&request.Isolation), "isolation", "", "the lowest `level` that will do for them: process or vm")
	resourceFlags(flags, &request.Resources)
	labelFlag(flags, &request.Label)
	flags.StringVar(&options.Team, "team", "", "the team (default: your own)")
}

// startRun sees the request through an interrupt, so that no run begins whose id is unknown.
func startRun(ctx context.Context, server *client.Client, request api.RLM, options client.RLMOptions) (api.RLMRun, error) {
	if ctx.Err() != nil {
		return api.RLMRun{}, ctx.Err()
	}
	return server.StartRLM(context.WithoutCancel(ctx), request, options)
}

func cancelIfInterrupted(ctx context.Context, server *client.Client, id string) {
	if ctx.Err() == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	if run, err := server.CancelRLM(ctx, id); err != nil {
		warn("%s may still be running: %v", id, err)
	} else {
		warn("%s", summary(run))
	}
}

func steerRunCommand(verb, short string, steer func(*client.Client, context.Context, string) (api.RLMRun, error)) *cobra.Command {
	return &cobra.Command{
		Use: verb + " ID…", Short: short, Args: argCount(1, -1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: connectedOrUp(func(ctx context.Context, server *client.Client, ids []string) error {
			errs := make([]error, len(ids))
			inParallel(ids, func(index int, id string) { _, errs[index] = steer(server, ctx, id) })
			return errors.Join(errs...)
		}),
	}
}

func rlmWaitCommand() *cobra.Command {
	command := &cobra.Command{Use: "wait ID", Short: "Follow a run and print its answer; Ctrl-C leaves it running", Args: argCount(1, 1), ValidArgsFunction: cobra.NoFileCompletions}
	quiet, asJSON := quietFlag(command), jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		return followRun(ctx, server, args[0], *quiet, *asJSON)
	})
	return command
}

func rlmListCommand() *cobra.Command {
	command := &cobra.Command{Use: "ls", Short: "List the runs of the last 7 days, newest first", Args: argCount(0, 0)}
	team, asJSON := command.Flags().String("team", "", "only this team's"), jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, _ []string) error {
		runs, err := server.RLMs(ctx, *team)
		if err != nil {
			return err
		}
		return printList(runs, *asJSON, []string{"ID", "TEAM", "STATE", "AGENTS", "CALLS", "COST", "AGE", "QUESTION"}, func(run api.RLMRun) []string {
			return []string{run.ID, run.Team, string(run.State), fmt.Sprint(run.Agents), fmt.Sprint(run.Calls), preciseDollars(run.Cost), age(run.CreatedAt), shorten(run.Request.Query, 60)}
		})
	})
	return command
}

func rlmGetCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "get ID [AGENT]", Short: "Show a run and its tree, or one agent's code and output", Args: argCount(1, 2), ValidArgsFunction: cobra.NoFileCompletions,
		Example: "  godel rlm get $id\n  godel rlm get $id 1.2",
	}
	asJSON := jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		if len(args) == 2 {
			steps, err := server.RLMSteps(ctx, args[0], args[1])
			if err != nil {
				return err
			}
			return printSteps(steps, *asJSON)
		}
		run, err := server.RLM(ctx, args[0])
		if err != nil {
			return err
		}
		agents, err := server.RLMAgents(ctx, run.ID)
		if err != nil {
			return err
		}
		return printRun(run, agents, *asJSON)
	})
	return command
}

func rlmTemplateCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "template", Short: "Build the template rlm, with numpy, pandas and regex, which the team's runs then use", Args: argCount(0, 0),
	}
	recipe := api.NewTemplate{Recipe: api.Recipe{Name: api.RLMTemplate, Setup: []string{
		"apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3 python3-numpy python3-pandas python3-regex && rm -rf /var/lib/apt/lists/*",
		"python3 -c 'import numpy, pandas, regex'",
	}}}
	flags := command.Flags()
	flags.StringVar(&recipe.Image, "image", "debian:trixie-slim", "the Debian or Ubuntu image to build on, by `reference` or path")
	flags.StringSliceVar(&recipe.SetupAllow, "setup-allow", []string{"apt"}, "a network `rule` for the build")
	flags.IntVar(&recipe.WarmPool, "warm-pool", 8, "how many workers each node keeps ready")
	flags.BoolVar(&recipe.Rebuild, "rebuild", false, "build although the recipe is the same, for newer packages")
	team, asJSON := teamFlag(command), jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, _ []string) error {
		return buildTemplate(ctx, server, *team, recipe, true, *asJSON)
	})
	return command
}
