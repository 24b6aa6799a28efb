package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func auditCommand() *cobra.Command {
	return commandGroup(&cobra.Command{Use: "audit", Short: "See and prove who did what"},
		timelineCommand(), replayCommand(), exportCommand(), headCommand(), verifyCommand())
}

func headCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "head", Short: "Seal the log, and print the archive's signed head",
		Long:    "Seal all that the log has, and print the signed head as JSON. Keep it where Godel's hosts cannot write:\nwith it, `godel audit verify` finds any later change to what came before.",
		Example: "  godel audit head > head.json", Args: argCount(0, 0),
	}
	jsonFlag(command)
	command.RunE = connected(func(ctx context.Context, server *client.Client, _ []string) error {
		head, err := server.SealLog(ctx)
		if err != nil {
			return err
		}
		return printJSON(head)
	})
	return command
}

func replayCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "replay --at TIME", Short: "Show sandboxes, quotas and spend as they were",
		Example: "  godel audit replay --at 2026-01-31T09:00:00Z\n  godel audit replay --at 2h --team red --json", Args: argCount(0, 0),
	}
	at := command.Flags().String("at", "", "the `time`, or a duration ago such as 15m")
	team, asJSON := command.Flags().String("team", "", "only this team's"), jsonFlag(command)
	command.RunE = connected(func(ctx context.Context, server *client.Client, _ []string) error {
		if *at == "" {
			return usage(command)
		}
		replay, err := server.Replay(ctx, *at, *team)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(replay)
		}
		return printReplay(replay)
	})
	return command
}

func printReplay(replay api.Replay) error {
	fmt.Printf("As of %s\n\n", localTime(replay.At))
	sandboxes := printList(replay.Sandboxes, false, []string{"ID", "TEAM", "MEMBER", "STATE", "REASON", "BACKEND", "GENERATION", "COMMAND"}, func(sandbox api.Sandbox) []string {
		return []string{
			sandbox.ID, sandbox.Team, sandbox.Member, string(sandbox.State), string(sandbox.Reason), sandbox.Backend,
			strconv.Itoa(sandbox.Generation), shorten(shellWords(sandbox.Command...), 40),
		}
	})
	fmt.Println()
	spent := map[string]api.Money{}
	for _, row := range replay.Spend {
		spent[row.Group["team"]] = row.Cost
	}
	return errors.Join(sandboxes, printList(replay.Teams, false, slices.Concat([]string{"TEAM"}, quotaHeader(), []string{"MONTH'S SPEND"}), func(team api.TeamStatus) []string {
		return slices.Concat([]string{team.Name}, quotaCells(team.Caps, team.Standing), []string{dollars(spent[team.Name])})
	}))
}

func exportCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "export [flags]", Short: "Write facts as CloudEvents, one a line",
		Long:    "Write the facts that you may see, from the archive and the log, as CloudEvents JSON Lines.",
		Example: "  godel audit export --since 2026-01-01 --until 2026-04-01 > q1.jsonl\n  godel audit export --actor ada --type exec,file.read", Args: argCount(0, 0),
	}
	var options client.EventOptions
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&options.Since, "since", "", "start at this `time`, day or duration ago (default: the log's start)")
	until := flags.String("until", "", "end before this `time`, day or duration ago")
	flags.StringVar(&options.Team, "team", "", "only this team's")
	flags.StringVar(&options.Sandbox, "sandbox", "", "only those about the sandbox with this `id`")
	actor := flags.String("actor", "", "only what this `member` and its agents did")
	flags.StringSliceVar(&options.Types, "type", nil, "only these `kinds`, such as exec or token.created")
	jsonFlag(command)
	command.RunE = connected(func(ctx context.Context, server *client.Client, _ []string) error {
		end, err := api.ParseMoment("--until", cmp.Or(*until, "0s"), time.Now())
		if err != nil {
			return err
		}
		lines := bufio.NewWriter(os.Stdout)
		err = server.Events(ctx, options, func(fact api.Event) error {
			if (*until != "" && !fact.Time.Before(end)) || (*actor != "" && !(api.Caller{Member: *actor}).Covers(fact.Actor)) {
				return nil
			}
			line, err := api.Marshal(fact)
			if err != nil {
				return err
			}
			_, err = lines.Write(append(line, '\n'))
			return err
		})
		flushErr := lines.Flush()
		return cmp.Or(err, flushErr)
	})
	return command
}
