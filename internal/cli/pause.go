package cli

import (
	"context"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func pauseCommand() *cobra.Command {
	return transition(&cobra.Command{
		Use: "pause [ID…]", Short: "Hold sandboxes' commands still",
		Long: "Hold sandboxes' commands still. A paused sandbox keeps its work and its place, and is charged no compute.",
	}, api.Running, (*client.Client).Pause)
}

func resumeCommand() *cobra.Command {
	return transition(&cobra.Command{
		Use: "resume [ID…]", Short: "Let paused sandboxes go on",
		Long:    "Let paused sandboxes go on. Those that a budget paused need it raised first.",
		Example: "  godel team set research --budget 800 && godel resume --team research",
	}, api.Paused, (*client.Client).Resume)
}

// transition makes command move the sandboxes that are named, or the selected ones that are in a state.
func transition(command *cobra.Command, from api.State, move func(*client.Client, context.Context, string) (api.Sandbox, error)) *cobra.Command {
	command.ValidArgsFunction = completeSandboxes(-1, false)
	selector := selectorFlags(command)
	command.RunE = connected(func(ctx context.Context, server *client.Client, args []string) error {
		ids, err := choose(ctx, server, args, *selector, from)
		if err != nil {
			return err
		}
		if len(ids) == 0 {
			warn("none of the selected sandboxes is %s", from)
		}
		errs := make([]error, len(ids))
		inParallel(ids, func(index int, id string) { _, errs[index] = move(server, ctx, id) })
		return joinDistinct(errs)
	})
	return command
}
