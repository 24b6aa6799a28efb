package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// diskKinds has each kind's words, and the command that frees it.
var diskKinds = map[api.DiskKind]struct{ what, freedBy string }{
	api.DiskTemplate:    {"templates", "godel template rm"},
	api.DiskEnvironment: {"environments in use", "godel template rm"},
	api.DiskSnapshot:    {"snapshots that are named or in use", "godel snapshot rm"},
	api.DiskUnpulled:    {"work that is not pulled", "godel pull, or godel rm --discard"},
	api.DiskVolume:      {"volumes, at their full size", "godel volume rm"},
	api.DiskEnded:       {"other ended sandboxes", "godel prune --ended"},
	api.DiskUnnamed:     {"other snapshots", "godel prune --ended"},
	api.DiskUnneeded:    {"older environments and build steps", "godel prune"},
	api.DiskRemoved:     {"removed, not yet freed", "the end of the sandboxes that use it"},
}

func dfCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "df", Short: "Show what takes the room", Args: argCount(0, 0),
		Long: "Show what takes the room, and what frees it. Data that several things share counts for the first of them.",
	}
	team, asJSON := command.Flags().String("team", "", "show only this team's"), jsonFlag(command)
	verbose := command.Flags().BoolP("verbose", "v", false, "list each item, the largest first")
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, _ []string) error {
		usage, err := server.DiskUsage(ctx, *team)
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(usage)
		case *verbose:
			slices.SortStableFunc(usage.Items, func(a, b api.DiskItem) int { return cmp.Compare(b.Bytes, a.Bytes) })
			return printItems(usage.Items, false)
		}
		return printTable(diskRows(usage))
	})
	return command
}

func printItems(items []api.DiskItem, asJSON bool) error {
	return printList(items, asJSON, []string{"NAME", "TEAM", "KIND", "SIZE"}, func(item api.DiskItem) []string {
		return []string{item.Name, item.Team, string(item.Kind), roughSize(item.Bytes)}
	})
}

func diskRows(usage api.DiskUsage) [][]string {
	rows := [][]string{{"WHAT", "COUNT", "SIZE", "FREED BY"}}
	for _, kind := range api.DiskKinds {
		if items := ofKinds(usage.Items, kind); len(items) > 0 {
			rows = append(rows, []string{diskKinds[kind].what, strconv.Itoa(len(items)), roughSize(bytesOf(items)), diskKinds[kind].freedBy})
		}
	}
	for _, node := range usage.Nodes {
		if node.Error != "" {
			warn("node %s is left out: %s", node.Node, node.Error)
			continue
		}
		rows = append(rows,
			[]string{"live sandboxes on " + node.Node, "", roughSize(node.SandboxBytes), "godel rm"},
			[]string{"caches on " + node.Node, "", roughSize(node.CacheBytes), "godel prune, if unused"},
			[]string{"free on " + node.Node, "", roughSize(node.FreeBytes), ""})
	}
	if usage.LogBytes > 0 {
		rows = append(rows, []string{"the event log and its archive", "", roughSize(usage.LogBytes + usage.ArchiveBytes), ""})
	}
	return rows
}

func ofKinds(items []api.DiskItem, kinds ...api.DiskKind) []api.DiskItem {
	return slices.DeleteFunc(slices.Clone(items), func(item api.DiskItem) bool { return !slices.Contains(kinds, item.Kind) })
}

func bytesOf(items []api.DiskItem) (bytes int64) {
	for _, item := range items {
		bytes += item.Bytes
	}
	return bytes
}

func pruneCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "prune", Short: "Free the room that nothing needs", Args: argCount(0, 0),
		Long: `Remove what can be made again: each project's older environments, cached build steps and failed builds. For an administrator
the nodes also drop their unused caches. Work that is not pulled, named snapshots, templates and volumes always stay.`,
	}
	ended := command.Flags().Bool("ended", false, "also delete the files and output of ended sandboxes with nothing to pull, and snapshots without a name")
	dryRun := command.Flags().BoolP("dry-run", "n", false, "only list what would go")
	team, asJSON := command.Flags().String("team", "", "remove only this team's"), jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, _ []string) error {
		usage, err := server.DiskUsage(ctx, *team)
		if err != nil {
			return err
		}
		doomed, expiring := ofKinds(usage.Items, api.DiskUnneeded), ofKinds(usage.Items, api.DiskEnded, api.DiskUnnamed)
		if *ended {
			doomed, expiring = append(doomed, expiring...), nil
		}
		if *dryRun {
			return printItems(doomed, *asJSON)
		}
		removed, removeErr := removeItems(ctx, server, doomed)
		cached, err := dropCaches(ctx, server, usage.Nodes)
		if *asJSON {
			return errors.Join(removeErr, err, printJSON(removed))
		}
		fmt.Printf("removed %d, which frees %s\n", len(removed), roughSize(bytesOf(removed)+cached))
		if len(expiring) > 0 {
			warn("%d ended sandboxes and snapshots without a name take %s until they expire; --ended deletes them now", len(expiring), roughSize(bytesOf(expiring)))
		}
		return errors.Join(removeErr, err)
	})
	return command
}

func removeItems(ctx context.Context, server *client.Client, items []api.DiskItem) (removed []api.DiskItem, err error) {
	errs := make([]error, len(items))
	inParallel(items, func(index int, item api.DiskItem) {
		switch item.Kind {
		case api.DiskEnded:
			_, errs[index] = server.Stop(ctx, item.Name, client.StopOptions{Discard: true})
		case api.DiskUnnamed:
			errs[index] = server.RemoveSnapshot(ctx, item.Team, item.Name)
		default:
			errs[index] = server.RemoveTemplate(ctx, item.Team, item.Name)
		}
	})
	removed = []api.DiskItem{}
	for index, item := range items {
		if errs[index] == nil {
			removed = append(removed, item)
		} else if api.HasCode(errs[index], api.CodeNotFound) {
			errs[index] = nil
		}
	}
	return removed, joinDistinct(errs)
}

// dropCaches returns how much that has freed. Only an administrator is told of nodes.
func dropCaches(ctx context.Context, server *client.Client, before []api.NodeDisk) (freed int64, err error) {
	if len(before) == 0 {
		return 0, nil
	}
	after, err := server.DropCaches(ctx)
	for _, node := range after {
		if index := slices.IndexFunc(before, func(earlier api.NodeDisk) bool { return earlier.Node == node.Node }); node.Error != "" {
			warn("node %s keeps its caches: %s", node.Node, node.Error)
		} else if index >= 0 {
			freed += max(before[index].CacheBytes-node.CacheBytes, 0)
		}
	}
	return freed, err
}
