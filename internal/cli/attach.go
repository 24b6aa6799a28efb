package cli

import "github.com/spf13/cobra"

func attachCommand() *cobra.Command { return &cobra.Command{Use: "attach"} }

func psCommand() *cobra.Command { return &cobra.Command{Use: "ps"} }

func killCommand() *cobra.Command { return &cobra.Command{Use: "kill"} }
