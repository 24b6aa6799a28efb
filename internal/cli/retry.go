package cli

import "github.com/spf13/cobra"

func retryCommand() *cobra.Command { return &cobra.Command{Use: "retry"} }
