package cli

import (
	"context"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func volumeCommand() *cobra.Command {
	return commandGroup(&cobra.Command{
		Use: "volume", Short: "Create, list and remove folders that outlive sandboxes",
		Example: "  godel volume create cache --size 20Gi\n  godel run --volume cache:/home/agent/.cache -- make",
	}, volumeCreateCommand(), volumeListCommand(), removeCommand("volume", "NAME…", "Delete volumes that no sandbox has, with their files", (*client.Client).RemoveVolume))
}

func volumeCreateCommand() *cobra.Command {
	command := &cobra.Command{Use: "create NAME", Short: "Create a volume, or resize it, and print its name", Args: argCount(1, 1), ValidArgsFunction: cobra.NoFileCompletions}
	var request api.NewVolume
	command.Flags().Var(sizeValue(&request.Size), "size", "how much it may hold (default "+api.DefaultVolumeSize.String()+")")
	team, asJSON := teamFlag(command), jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		request.Name = args[0]
		volume, err := server.CreateVolume(ctx, *team, request)
		if err != nil {
			return err
		}
		return printCreated(volume, volume.Name, *asJSON)
	})
	return command
}

func volumeListCommand() *cobra.Command {
	command := &cobra.Command{Use: "ls", Short: "List volumes", Args: argCount(0, 0)}
	team, asJSON := command.Flags().String("team", "", "list only this team's"), jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, _ []string) error {
		volumes, err := server.Volumes(ctx, *team)
		if err != nil {
			return err
		}
		return printList(volumes, *asJSON, []string{"NAME", "TEAM", "SIZE", "NODE", "AGE"}, func(v api.Volume) []string {
			return []string{v.Name, v.Team, v.Size.String(), v.Node, age(v.CreatedAt)}
		})
	})
	return command
}
