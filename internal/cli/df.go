package cli

import "github.com/spf13/cobra"

func dfCommand() *cobra.Command { return &cobra.Command{Use: "df"} }

func pruneCommand() *cobra.Command { return &cobra.Command{Use: "prune"} }
