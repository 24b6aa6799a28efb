package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func syncCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "sync DIR ID:PATH [flags]", Short: "Keep a local folder and one in a sandbox alike",
		Long: `Carry each side's changes to the other: files, deletions, modes and links. Ignored files that git
does not track stay where they are, and so does .git. If both sides changed a file, the local version
keeps the name and the sandbox's becomes NAME.conflict-TIME on both. Local files that a sync deletes
or overwrites go to $GODEL_HOME/sync/trash. A relative PATH starts at /workspace.`,
		Example: "  godel sync . $id:/workspace --watch",
		Args:    argCount(2, 2),
	}
	var options client.SyncOptions
	var printer syncPrinter
	flags := command.Flags()
	flags.SortFlags = false
	watch := flags.BoolP("watch", "w", false, "go on until interrupted, or until the sandbox ends")
	flags.BoolVar(&options.Force, "force", false, "carry deletions even if one side has lost most of its files")
	flags.BoolVar(&options.Reset, "reset", false, "forget earlier syncs, so that nothing is deleted or overwritten")
	flags.BoolVarP(&printer.verbose, "verbose", "v", false, "list each path")
	flags.BoolVar(&printer.asJSON, "json", false, "print JSON, a line for each round")
	command.RunE = connected(func(ctx context.Context, server *client.Client, args []string) error {
		dir, id, path, err := syncSides(args)
		if err != nil {
			return err
		}
		ctx, printer.meter = withMeter(ctx)
		defer printer.meter.clear()
		if *watch {
			return server.Watch(ctx, id, dir, path, options, printer.print)
		}
		report, err := server.Sync(ctx, id, dir, path, options)
		if err == nil || report.Changed() {
			printErr := printer.print(report)
			err = cmp.Or(err, printErr)
		}
		if err == nil && len(report.Problems) > 0 {
			return exitCode(1)
		}
		return err
	})
	return command
}

// syncSides takes the two in either order, since neither is the source.
func syncSides(args []string) (dir, id, path string, err error) {
	firstID, first := splitPlace(args[0])
	secondID, second := splitPlace(args[1])
	switch {
	case (firstID == "") == (secondID == ""):
		return "", "", "", errors.New("exactly one side must be ID:PATH; write a local name with a colon as ./NAME")
	case firstID == "":
		return first, secondID, second, nil
	}
	return second, firstID, first, nil
}

type syncPrinter struct {
	verbose, asJSON bool
	meter           *meter
}

func (p *syncPrinter) print(report client.SyncReport) error {
	p.meter.clear()
	for _, conflict := range report.Conflicts {
		whose := "sandbox's"
		if conflict.Local {
			whose = "local"
		}
		warn("both sides changed %s; the %s version is now %s", plain(conflict.Path), whose, plain(conflict.Copy))
	}
	for _, path := range report.Withheld {
		warn("%s is not sent: it was ignored until the sandbox changed a .gitignore; --reset lets it through", plain(path))
	}
	for _, problem := range report.Problems {
		warn("%s is not synced: %s", plain(problem.Path), plain(problem.Reason))
	}
	for _, trash := range report.Trash {
		what := fmt.Sprintf("versions of %d local files are", len(trash.Paths))
		if len(trash.Paths) == 1 {
			what = "version of " + plain(trash.Paths[0]) + " is"
		}
		warn("the old %s kept for %d days in %s", what, client.SyncTrashDays, plain(trash.Dir))
	}
	if p.asJSON {
		line, err := api.Marshal(report)
		if err != nil {
			return err
		}
		_, err = fmt.Printf("%s\n", line)
		return err
	}
	_, err := os.Stdout.WriteString(p.describe(report))
	return err
}

func (p *syncPrinter) describe(report client.SyncReport) string {
	var lines strings.Builder
	var counts []string
	for _, group := range []struct {
		what  string
		paths []string
	}{{"sent", report.Sent}, {"received", report.Received}, {"deleted locally", report.DeletedLocally}, {"deleted in the sandbox", report.DeletedInSandbox}} {
		if len(group.paths) > 0 {
			counts = append(counts, fmt.Sprint(len(group.paths), " ", group.what))
		}
		for _, path := range group.paths {
			if p.verbose {
				fmt.Fprintf(&lines, "%s: %s\n", group.what, plain(path))
			}
		}
	}
	if len(counts) == 0 {
		return "nothing changed\n"
	}
	return fmt.Sprintf("%s%s (%s)\n", &lines, strings.Join(counts, ", "), roughSize(report.Bytes))
}
