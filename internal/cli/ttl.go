package cli

import (
	"context"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func ttlCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "ttl ID DURATION", Short: "Change when a sandbox expires",
		Long:    "Make a live sandbox expire that long from now, or with 0 never.",
		Example: "  godel ttl $id 2h --at-least",
		Args:    argCount(2, 2), ValidArgsFunction: completeSandboxes(1, false),
	}
	atLeast := command.Flags().Bool("at-least", false, "leave it alone if it would live longer")
	command.RunE = connected(func(ctx context.Context, server *client.Client, args []string) error {
		ttl, err := api.ParseDuration(args[1])
		if err != nil {
			return api.Invalidf("ttl", "%v", err)
		}
		_, err = server.ChangeTTL(ctx, args[0], api.ChangeTTL{TTL: ttl, AtLeast: *atLeast})
		return err
	})
	return command
}
