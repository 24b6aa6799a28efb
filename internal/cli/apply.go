package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"godel.dev/godel/internal/cli/configfile"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func applyCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "apply -f FILE", Short: "Set organisations, teams, prices and models from a file",
		Long: `Set the organisations, teams, prices and models of a YAML or JSON file, and print what changed.
Each one that the file names is set whole. The others stay as they are.`,
		Example: "  godel apply -f teams.yaml",
		Args:    argCount(0, 0),
	}
	file := command.Flags().StringP("file", "f", "", "the `file`, or - for standard input")
	check := command.Flags().Bool("check", false, "only check the file, which needs no server")
	asJSON := jsonFlag(command)
	command.RunE = func(cmd *cobra.Command, args []string) error {
		if *file == "" {
			return usage(cmd)
		}
		config, err := readConfig(*file)
		switch {
		case err != nil:
			return err
		case *check && *asJSON:
			return printJSON(config)
		case *check:
			return nil
		}
		return connectedOrUp(func(ctx context.Context, server *client.Client, _ []string) error {
			applied, err := server.Apply(ctx, config.Config)
			if err != nil {
				return config.Locate(err)
			}
			return printApplied(applied, *asJSON)
		})(cmd, args)
	}
	return command
}

func readConfig(path string) (*configfile.File, error) {
	if path == "-" {
		return configfile.Read("stdin", os.Stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return configfile.Read(path, file)
}

func printApplied(applied api.Applied, asJSON bool) (err error) {
	if asJSON {
		applied.Changed = append([]string{}, applied.Changed...)
		return printJSON(applied)
	}
	for _, warning := range applied.Warnings {
		defer warn("%s", warning)
	}
	if len(applied.Changed) == 0 {
		_, err = fmt.Println("nothing changed")
	}
	for _, changed := range applied.Changed {
		_, err = fmt.Println("set", plain(changed))
	}
	return err
}
