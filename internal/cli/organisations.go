package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func orgCommand() *cobra.Command {
	return commandGroup(&cobra.Command{Use: "org", Aliases: []string{"organisation", "organization"}, Short: "Set and show organisations, which group teams"},
		orgSetCommand(), orgLsCommand(), orgGetCommand())
}

func orgSetCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "set NAME [flags]", Short: "Create an organisation or change its settings",
		Long: `Create an organisation, or change the settings that are given and no others. Its caps and budget
bound all its teams together. 'unlimited' lifts a cap.`,
		Args: argCount(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
	}
	changes := client.Changes{}
	capFlags(command.Flags(), changes)
	webhookFlag(command.Flags(), changes)
	command.Flags().Var(field(changes, "cell", "name", parseText), "cell", "the cell whose scheduler and nodes serve it, which is fixed once it has a team")
	asJSON := jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		applied, err := server.SetOrganisation(ctx, args[0], changes)
		if err != nil {
			return err
		}
		return printApplied(applied, *asJSON)
	})
	return command
}

func orgLsCommand() *cobra.Command {
	command := &cobra.Command{Use: "ls", Short: "List organisations with what they use of their caps", Args: argCount(0, 0)}
	asJSON := jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, _ []string) error {
		organisations, err := server.Organisations(ctx)
		if err != nil {
			return err
		}
		return printList(organisations, *asJSON, append([]string{"NAME"}, quotaHeader()...), func(org api.OrganisationStatus) []string {
			return append([]string{org.Name}, quotaCells(org.Caps, org.Standing)...)
		})
	})
	return command
}

func orgGetCommand() *cobra.Command {
	command := &cobra.Command{Use: "get NAME", Short: "Show an organisation", Args: argCount(1, 1), ValidArgsFunction: cobra.NoFileCompletions}
	asJSON := jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		org, err := server.Organisation(ctx, args[0])
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(org)
		}
		return printFields(slices.Concat([][]string{{"name", org.Name}, {"cell", org.InCell()}}, describeStanding(org.Caps, org.Standing), [][]string{{"webhook", org.Webhook}}))
	})
	return command
}
