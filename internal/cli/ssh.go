package cli

import "github.com/spf13/cobra"

func sshCommand() *cobra.Command { return &cobra.Command{Use: "ssh"} }

func sshConfigCommand() *cobra.Command { return &cobra.Command{Use: "ssh-config"} }
