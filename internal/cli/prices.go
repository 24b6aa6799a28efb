package cli

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func priceCommand() *cobra.Command {
	return commandGroup(&cobra.Command{Use: "price", Short: "Set and list what backends cost"}, priceSetCommand(), priceLsCommand())
}

func priceSetCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "set BACKEND [flags]", Short: "Set a backend's price",
		Long:    "Set a backend's price from now on, or from a later date. Rates that are not given stay as they are.",
		Example: "  godel price set worktree --cpu-hour 0.04 --gib-hour 0.005",
		Args:    argCount(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
	}
	var from api.Date
	flags, rates := command.Flags(), client.Changes{}
	flags.SortFlags = false
	flags.Var(field(rates, "cpu_hour", "USD", api.ParseMoney), "cpu-hour", "for an hour of each CPU of a running sandbox's limit")
	flags.Var(field(rates, "gib_hour", "USD", api.ParseMoney), "gib-hour", "for an hour of each GiB of its memory limit")
	flags.Var(field(rates, "gib_month", "USD", api.ParseMoney), "gib-month", "for 30 days of each GiB of saved work and output")
	flags.Var(setting{"date", func(text string) (err error) {
		from, err = api.ParseDate(text)
		return err
	}}, "from", "begin on this day, in UTC, or at this time; the past is never priced anew")
	asJSON := jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		if len(rates) == 0 {
			return errors.New("give at least one of --cpu-hour, --gib-hour and --gib-month")
		}
		prices, err := server.Prices(ctx)
		if err != nil {
			return err
		}
		price := priceBefore(prices, args[0], from)
		price.Backend, price.From, price.Effective = args[0], from, time.Time{}
		if err := overlay(&price, rates); err != nil {
			return err
		}
		applied, err := server.Apply(ctx, api.Config{Prices: []api.Price{price}})
		if fault, ok := errors.AsType[*api.Error](err); ok {
			// There is no file for the field's path to be in.
			fault.Message = strings.TrimPrefix(fault.Message, "prices[0].")
		}
		if err != nil {
			return err
		}
		return printApplied(applied, *asJSON)
	})
	return command
}

// priceBefore is the price that one beginning at from takes over from.
func priceBefore(prices []api.Price, backend string, from api.Date) (last api.Price) {
	for _, price := range prices {
		// One that was asked to begin at once has begun, even if the server's clock is ahead.
		begun := !price.From.After(from.Time) || !price.From.After(time.Now())
		if price.Backend == backend && begun && !price.Effective.Before(last.Effective) {
			last = price
		}
	}
	return last
}

func priceLsCommand() *cobra.Command {
	command := &cobra.Command{Use: "ls", Short: "List prices, in US dollars", Args: argCount(0, 0)}
	asJSON := jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, _ []string) error {
		prices, err := server.Prices(ctx)
		if err != nil {
			return err
		}
		return printList(prices, *asJSON, []string{"BACKEND", "CPU-HOUR", "GIB-HOUR", "GIB-MONTH", "FROM"}, func(price api.Price) []string {
			return []string{price.Backend, price.CPUHour.String(), price.GiBHour.String(), price.GiBMonth.String(), localTime(price.Effective)}
		})
	})
	return command
}
