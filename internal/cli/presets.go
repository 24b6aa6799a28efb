package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"godel.dev/godel/internal/cli/preset"
)

func presetCommand() *cobra.Command {
	return commandGroup(&cobra.Command{
		Use: "preset", Short: "List and show the coding agents that --preset knows",
		Long: `A preset gives a sandbox what a coding agent needs: its program, its hosts, its key and its settings.
Your own are NAME.yaml in ~/.config/godel/presets, and replace a built-in one of the same name.`,
		Example: `  godel spawn -it --name fix --preset claude
  godel spawn --preset claude -- claude -p "fix the flaky test"
  godel preset get claude > ~/.config/godel/presets/mine.yaml`,
	}, presetListCommand(), presetGetCommand())
}

func presetListCommand() *cobra.Command {
	command := &cobra.Command{Use: "ls", Short: "List presets", Args: argCount(0, 0)}
	asJSON := jsonFlag(command)
	command.RunE = func(*cobra.Command, []string) error {
		files, faults := loadPresets()
		return errors.Join(faults, printList(files, *asJSON, []string{"NAME", "DESCRIPTION", "KEYS", "FILE"}, func(file preset.File) []string {
			var keys []string
			for _, key := range file.Keys {
				keys = append(keys, key.Secret)
			}
			return []string{file.Name, file.Description, strings.Join(keys, ","), cmp.Or(file.Path, "(built in)")}
		}))
	}
	return command
}

// loadPresets returns those that can be read, and what is wrong with the others.
func loadPresets() (files []preset.File, faults error) {
	for _, name := range preset.Names() {
		if file, err := preset.Load(name); err != nil {
			faults = errors.Join(faults, err)
		} else {
			files = append(files, file)
		}
	}
	return files, faults
}

func presetGetCommand() *cobra.Command {
	command := &cobra.Command{Use: "get NAME", Short: "Print a preset's file", Args: argCount(1, 1), ValidArgsFunction: completePresets}
	asJSON := jsonFlag(command)
	command.RunE = func(_ *cobra.Command, args []string) error {
		file, err := preset.Load(args[0])
		switch {
		case err != nil:
		case *asJSON:
			err = printJSON(file)
		default:
			_, err = fmt.Print(file.Text)
		}
		return err
	}
	return command
}

func completePresets(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return preset.Names(), cobra.ShellCompDirectiveNoFileComp
}
