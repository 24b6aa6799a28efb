package cli

import "github.com/spf13/cobra"

func presetCommand() *cobra.Command { return &cobra.Command{Use: "preset"} }
