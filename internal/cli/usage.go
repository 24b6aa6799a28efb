package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func usageCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "usage [flags]", Short: "Report what was used and what it cost",
		Long:    "Report what was used and what it cost, in US dollars. Days and months are those of UTC.",
		Example: "  godel usage\n  godel usage --month 2026-01 --by team,label:project --csv",
		Args:    argCount(0, 0),
	}
	flags := command.Flags()
	flags.SortFlags = false
	month := flags.String("month", "", "the `month`, such as 2026-01 (default: this one)")
	from := flags.String("from", "", "the first `day`, such as 2026-01-31 (default: the first of the last day's month)")
	to := flags.String("to", "", "the last `day`, which is included (default: today)")
	by := flags.StringSlice("by", []string{"team"}, "group by these `names`: organisation, team, member, reporter, backend, item, day, month, label:KEY")
	selector, asJSON, asCSV := selectorFlags(command), jsonFlag(command), flags.Bool("csv", false, "print CSV")
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, _ []string) error {
		if *asJSON && *asCSV {
			return errors.New("give either --json or --csv")
		}
		query, err := period(*month, *from, *to, time.Now().UTC())
		if err != nil {
			return err
		}
		query.By, query.Team, query.Labels = *by, selector.Team, selector.Labels
		rows, err := server.Usage(ctx, query)
		if err != nil {
			return err
		}
		if len(rows) == 0 && len(query.Labels) > 0 {
			err = fmt.Errorf("no usage from %s to %s matches %s; `godel usage --by label` lists the labels", query.From, query.To, selectorWords(*selector))
		}
		switch {
		case *asJSON:
			return errors.Join(err, printResults(rows, nil))
		case *asCSV:
			return errors.Join(err, printUsageCSV(query.By, rows))
		case err != nil:
			return err
		}
		return printUsageTable(query.By, rows)
	})
	command.AddCommand(usageAddCommand(), usageVoidCommand())
	return command
}

// period is a query for the days that the flags name.
func period(month, from, to string, now time.Time) (api.UsageQuery, error) {
	first, last := now, now
	var err error
	switch {
	case month != "" && from+to != "":
		return api.UsageQuery{}, errors.New("give either --month, or --from and --to")
	case month != "":
		if first, err = time.Parse(api.MonthLayout, month); err != nil {
			return api.UsageQuery{}, fmt.Errorf("--month: %.40q is not a month like 2026-01", month)
		}
	case to != "":
		if last, err = parseDay("--to", to); err != nil {
			return api.UsageQuery{}, err
		}
		first = last
	}
	first = first.AddDate(0, 0, 1-first.Day())
	if from+to == "" {
		last = first.AddDate(0, 1, -1)
	} else if from != "" {
		first, err = parseDay("--from", from)
	}
	if err == nil && last.Before(first) {
		err = fmt.Errorf("--from %s is after the last day, %s", from, last.Format(time.DateOnly))
	}
	return api.UsageQuery{From: first.Format(time.DateOnly), To: last.Format(time.DateOnly)}, err
}

func parseDay(flag, text string) (time.Time, error) {
	day, err := time.Parse(time.DateOnly, text)
	if err != nil {
		return day, fmt.Errorf("%s: %.40q is not a day like 2026-01-31, year first", flag, text)
	}
	return day, nil
}

func usageAddCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "add ITEM --cost USD [flags]", Short: "Record other spend, such as a model's tokens",
		Long:    "Record a cost that Godel cannot measure. It counts towards your own budget,\nand towards wider ones as far as yours had room.",
		Example: "  godel usage add model-tokens --quantity 120000 --cost 0.36 --sandbox $id",
		Args:    argCount(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
	}
	var spend api.Spend
	var options client.SpendOptions
	flags := command.Flags()
	flags.SortFlags = false
	flags.Var(moneyValue(&spend.Cost), "cost", "what it cost in all")
	flags.Int64Var(&spend.Quantity, "quantity", 0, "how many were bought")
	flags.StringVar(&spend.Sandbox, "sandbox", "", "give it the member, backend and labels of the sandbox with this `id`")
	flags.StringVar(&options.Team, "team", "", "the team (default: the sandbox's, or your own)")
	labelFlag(flags, &spend.Label)
	flags.StringVar(&options.Key, "key", "", "an idempotency key: a repeat within 24 hours counts once")
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		if !flags.Changed("cost") {
			return usage(command)
		}
		if options.Team == "" && spend.Sandbox != "" {
			sandbox, err := server.Get(ctx, spend.Sandbox)
			if err != nil {
				return err
			}
			options.Team, spend.Sandbox = sandbox.Team, sandbox.ID
		}
		spend.Item = args[0]
		return server.ReportSpend(ctx, spend, options)
	})
	return command
}

func usageVoidCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "void ITEM --reason TEXT [flags]", Short: "Take back a wrong charge",
		Long: `Take back what a member was charged for an item: a reported one, or cpu, memory or storage.
The log keeps both the charge and the void, and budgets count the difference.`,
		Example: `  godel usage --team support --by item,member
  godel usage void model-tokens --team support --member sam/bot --cost 12000 --reason "cents taken for dollars"`,
		Args: argCount(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
	}
	var void api.Void
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&void.Reason, "reason", "", "why, for the record")
	team := flags.String("team", "", "the team (default: your own)")
	flags.StringVar(&void.Member, "member", "", "the `name` of who was charged, if several were, or - for the team itself")
	flags.StringVar(&void.Reporter, "reporter", "", "the `name` of who reported it, if several did")
	flags.Var(limitValue(&void.Cost, "USD", api.ParseMoney), "cost", "how much to take back (default: all)")
	flags.StringVar(&void.From, "from", "", "the first `day` of the charge (default: the first of the last day's month)")
	flags.StringVar(&void.To, "to", "", "the last `day`, which is included (default: today)")
	asJSON := jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		if void.Item = args[0]; void.Reason == "" {
			return errors.New("say why with --reason, for the record")
		}
		voided, err := server.VoidUsage(ctx, *team, void)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(voided)
		}
		_, err = fmt.Println(plain(fmt.Sprintf("voided $%s of %s for %s", voided.Cost, voided.Item, api.Scope{Team: voided.Team, Member: voided.Member})))
		return err
	})
	return command
}
