package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func teamFlag(command *cobra.Command) *string {
	return command.Flags().String("team", "", "the team (default: your own)")
}

func snapshotCommand() *cobra.Command {
	return commandGroup(&cobra.Command{
		Use: "snapshot", Short: "Save, list and remove snapshots of sandboxes' files",
		Example: `  godel snapshot create $id --name before-refactor
  godel restore $id before-refactor
  godel spawn --from before-refactor`,
	}, snapshotCreateCommand(), snapshotListCommand(), snapshotGetCommand(), removeCommand("snapshot", "SNAPSHOT…",
		"Remove snapshots; the sandboxes that started from them lose nothing", (*client.Client).RemoveSnapshot))
}

func snapshotCreateCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "create ID", Short: "Save a sandbox and print the snapshot's id",
		Long: `Save the workspace, the home, /tmp and all that differs from the template, as they are at one moment.
Commands stand still meanwhile and then go on. A VM's running processes are saved too. Volumes are not.`,
		Args: argCount(1, 1), ValidArgsFunction: completeSandboxes(1, false),
	}
	name, asJSON := command.Flags().String("name", "", "keep it under this name until it is removed (default: 7 days)"), jsonFlag(command)
	filesOnly := command.Flags().Bool("files-only", false, "leave out a VM's memory")
	command.RunE = connected(func(ctx context.Context, server *client.Client, args []string) error {
		snapshot, err := server.CreateSnapshotAs(ctx, args[0], api.NewSnapshot{Name: *name, FilesOnly: *filesOnly})
		if err != nil {
			return err
		}
		return printCreated(snapshot, snapshot.ID, *asJSON)
	})
	return command
}

func printCreated(whole any, id string, asJSON bool) error {
	if asJSON {
		return printJSON(whole)
	}
	_, err := fmt.Println(id)
	return err
}

func snapshotListCommand() *cobra.Command {
	command := &cobra.Command{Use: "ls [ID]", Short: "List snapshots, or one sandbox's", Args: argCount(0, 1), ValidArgsFunction: completeSandboxes(1, true)}
	team, asJSON := command.Flags().String("team", "", "list only this team's"), jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		snapshots, err := server.Snapshots(ctx, client.SnapshotFilter{Team: *team, Sandbox: append(args, "")[0]})
		if err == nil && len(snapshots) == 0 && len(args) > 0 {
			_, err = server.Get(ctx, args[0])
		}
		if err != nil {
			return err
		}
		header := []string{"ID", "NAME", "TEAM", "STATE", "OCCASION", "SANDBOX", "PARENT", "AGE", "CHANGED"}
		return printList(snapshots, *asJSON, header, func(s api.Snapshot) []string {
			return []string{s.ID, s.Name, s.Team, string(s.State), string(s.Occasion), s.Sandbox, s.Parent, age(s.CreatedAt), api.Size(s.Bytes).Rough()}
		})
	})
	return command
}

func errorText(fault *api.Error) string {
	if fault == nil {
		return ""
	}
	return fault.Message
}

func snapshotGetCommand() *cobra.Command {
	command := &cobra.Command{Use: "get SNAPSHOT", Short: "Show a snapshot", Args: argCount(1, 1), ValidArgsFunction: cobra.NoFileCompletions}
	team, asJSON := teamFlag(command), jsonFlag(command)
	verify := command.Flags().Bool("verify", false, "read all of it from the store, and fail if any part is damaged")
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		get := server.Snapshot
		if *verify {
			get = server.VerifySnapshot
		}
		s, err := get(ctx, *team, args[0])
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(s)
		}
		return printFields([][]string{
			{"id", s.ID}, {"name", s.Name}, {"team", s.Team}, {"state", string(s.State)}, {"error", errorText(s.Error)},
			{"occasion", string(s.Occasion)}, {"sandbox", s.Sandbox}, {"parent", s.Parent}, {"forks", strings.Join(s.Forks, " ")},
			{"holds", strings.Join(s.Holds, ", ")}, {"template", s.Template}, {"repo", s.Repo}, {"commit", s.Commit},
			{"changed", fmt.Sprintf("%d files, %s", s.Files, api.Size(s.Bytes).Rough())}, {"added to the store", api.Size(s.AddedBytes).Rough()},
			{"created", localTime(s.CreatedAt)}, {"expires", localTime(s.ExpiresAt)},
		})
	})
	return command
}

// removeCommand is the rm of a family of things that have names within a team.
func removeCommand(noun, arguments, short string, remove func(*client.Client, context.Context, string, string) error) *cobra.Command {
	command := &cobra.Command{Use: "rm " + arguments, Short: short, Args: argCount(1, -1), ValidArgsFunction: cobra.NoFileCompletions}
	team := command.Flags().String("team", "", "the "+noun+"'s team (default: your own)")
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, names []string) error {
		errs := make([]error, len(names))
		inParallel(names, func(index int, name string) { errs[index] = remove(server, ctx, *team, name) })
		return errors.Join(errs...)
	})
	return command
}
