package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func modelCommand() *cobra.Command {
	remove := &cobra.Command{
		Use: "rm NAME", Short: "Remove a model; runs that use it fail at their next call", Args: argCount(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
			return server.RemoveModel(ctx, args[0])
		}),
	}
	return commandGroup(&cobra.Command{Use: "model", Short: "Set and list the models of recursive agents"}, modelSetCommand(), modelListCommand(), remove)
}

func modelSetCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "set NAME [flags]", Short: "Add a model, or change the settings that are given",
		Example: `  godel secret set OPENAI_API_KEY < key.txt
  godel model set gpt-5 --secret OPENAI_API_KEY --input-price 1.25 --output-price 10
  godel model set qwen --url http://127.0.0.1:11434/v1 --id qwen3:8b --input-price 0 --output-price 0`,
		Args: argCount(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
	}
	flags, changes := command.Flags(), client.Changes{}
	flags.SortFlags = false
	flags.Var(field(changes, "provider", "name", parseText), "provider", "openai, which covers vLLM and Ollama, or anthropic (default openai)")
	flags.Var(field(changes, "id", "name", parseText), "id", "the provider's name for it (default NAME)")
	flags.Var(field(changes, "url", "URL", parseText), "url", "its server, as the provider's SDK takes it (default: the provider's own)")
	flags.Var(field(changes, "secret", "name", parseText), "secret", "the secret with its key: each team's own, or else the administrator's")
	flags.Var(field(changes, "input_price", "USD", api.ParseMoney), "input-price", "for a million tokens of prompts")
	flags.Var(field(changes, "output_price", "USD", api.ParseMoney), "output-price", "for a million tokens of replies")
	flags.Var(field(changes, "max_tokens", "count", parseCount), "max-tokens", fmt.Sprintf("the most in one reply, its reasoning included (default %d)", api.DefaultMaxTokens))
	flags.Var(field(changes, "max_rate", "count", parseCount), "max-rate", "the most calls a minute")
	flags.Var(field(changes, "max_parallel", "count", parseCount), "max-parallel", fmt.Sprintf("the most calls at once (default %d)", api.DefaultMaxParallel))
	flags.Var(listField(changes, "teams", "names", parseNames), "teams", "the teams that may use it, with commas (default: all)")
	isDefault := flags.Bool("default", false, "use it for runs that name no model")
	asJSON := jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		models, err := server.Models(ctx)
		if err != nil {
			return err
		}
		model := api.Model{Name: args[0], Provider: api.ProviderOpenAI}
		if index := slices.IndexFunc(models, func(other api.Model) bool { return other.Name == model.Name }); index >= 0 {
			model = models[index]
		} else if !flags.Changed("input-price") || !flags.Changed("output-price") {
			return errors.New("budgets go by a model's prices, so give --input-price and --output-price, even if they are 0")
		}
		if flags.Changed("default") {
			model.Default = *isDefault
		}
		if err := overlay(&model, changes); err != nil {
			return err
		}
		if err := model.Validate(); err != nil {
			return err
		}
		applied, err := server.Apply(ctx, api.Config{Models: []api.Model{model}})
		if err != nil {
			return err
		}
		return printApplied(applied, *asJSON)
	})
	return command
}

func modelListCommand() *cobra.Command {
	command := &cobra.Command{Use: "ls", Short: "List models, with prices in US dollars for a million tokens", Args: argCount(0, 0)}
	asJSON := jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, _ []string) error {
		models, err := server.Models(ctx)
		if err != nil {
			return err
		}
		return printList(models, *asJSON, []string{"NAME", "PROVIDER", "ID", "INPUT", "OUTPUT", "SECRET", "DEFAULT", "URL"}, func(m api.Model) []string {
			return []string{m.Name, m.Provider, cmp.Or(m.ID, m.Name), m.InputPrice.String(), m.OutputPrice.String(), m.Secret, strconv.FormatBool(m.Default || len(models) == 1), m.URL}
		})
	})
	return command
}
