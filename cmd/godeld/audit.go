package main

import (
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"godel.dev/godel/internal/daemon/stack"
)

func rebuildCommand(config *stack.Config) *cobra.Command {
	command := &cobra.Command{Use: "log-rebuild", Short: "Rebuild the event log from the audit archive, in a NATS with empty storage", Args: cobra.NoArgs}
	segment := command.Flags().Uint64("segment", 0, "go no further than the segment with this `number` (default: the newest)")
	command.RunE = func(cmd *cobra.Command, _ []string) error {
		end, err := stack.RebuildLog(cmd.Context(), *config, *segment)
		if err == nil {
			fmt.Fprintf(os.Stderr, "rebuilt the log up to entry %d, of %s\n", end.Last, end.Until.Format(time.RFC3339))
		}
		return err
	}
	return command
}
