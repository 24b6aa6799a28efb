package cli

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"godel.dev/godel/internal/base/version"
)

func versionCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "version", Short: "Print the version", Args: argCount(0, 0),
		Long: "Print this program's version, and with --json its platform and compiler. 'godel doctor' has the server's.",
	}
	asJSON := jsonFlag(command)
	command.RunE = func(*cobra.Command, []string) error {
		if *asJSON {
			return printJSON(map[string]string{"version": version.String(), "platform": runtime.GOOS + "-" + runtime.GOARCH, "go": runtime.Version()})
		}
		_, err := fmt.Println("godel", version.String())
		return err
	}
	return command
}
