package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func cpCommand() *cobra.Command {
	return &cobra.Command{
		Use: "cp SRC DST", Short: "Copy files or folders into or out of a sandbox",
		Long: `Copy as 'cp -a' would. ID:PATH names the sandbox's side, where a relative path starts at /workspace.

A missing DST becomes the copy, and a folder receives it. A SRC that ends in /. stands for its
contents. A local side of - is standard input or output, for one file.

Files can be copied out of a sandbox that has ended, too.`,
		Example: "  godel cp fixtures $id:/tmp/fixtures\n  godel cp $id:dist ./dist",
		Args:    argCount(2, 2),
		RunE: connected(func(ctx context.Context, server *client.Client, args []string) error {
			fromID, from := splitPlace(args[0])
			toID, to := splitPlace(args[1])
			// A meter would be mixed up with what is typed or shown.
			if (from != "-" || !isTerminal(os.Stdin)) && (to != "-" || !isTerminal(os.Stdout)) {
				var shown *meter
				ctx, shown = withMeter(ctx)
				defer shown.clear()
			}
			switch {
			case (fromID == "") == (toID == ""):
				return errors.New("exactly one of SRC and DST must be ID:PATH; write a local name with a colon as ./NAME")
			case fromID == "" && from == "-":
				return server.WriteFile(ctx, toID, to, 0, os.Stdin)
			case fromID == "":
				return server.CopyIn(ctx, toID, from, to)
			case to == "-":
				return server.ReadFile(ctx, fromID, from, os.Stdout)
			}
			return server.CopyOut(ctx, fromID, from, to)
		}),
	}
}

func splitPlace(place string) (id, path string) {
	id, path, found := strings.Cut(place, ":")
	switch {
	case !found || !api.IsName(id):
		return "", place
	case path == "":
		return id, api.Workspace
	}
	return id, path
}

func pullCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "pull [ID…]", Short: "Fetch the agent's work as a branch",
		Long: `Fetch the agent's commits, and its uncommitted changes as one more, and print the branch's name.

The branch goes into the sandbox's source if that is on this machine, or else into the clone that
you are in. Your work tree is not touched. If the sandbox's branch is checked out or has other
commits there, the work goes to godel/ID instead. Of several sandboxes that name one branch, the
latest that succeeded gets it.

The agent's other branches, tags and notes come too, with godel/ID in their names.`,
		ValidArgsFunction: completeSandboxes(-1, true),
	}
	selector, asJSON := selectorFlags(command), jsonFlag(command)
	selector.All = true
	var options client.PullOptions
	command.Flags().StringVar(&options.Branch, "branch", "", "use this branch, for one sandbox")
	command.Flags().StringVar(&options.Repo, "repo", "", "fetch into the repository at this `path`")
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		ids, err := choose(ctx, server, args, *selector)
		if err != nil {
			return err
		}
		if options.Branch != "" && len(ids) > 1 {
			return fmt.Errorf("--branch is for one sandbox, and %d are selected", len(ids))
		}
		var results []client.Pulled
		var errs []error
		for _, id := range ids {
			pulled, err := server.Pull(ctx, id, options)
			if err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", id, err))
				continue
			}
			for index, earlier := range results {
				if earlier.Sandbox == pulled.Replaced {
					results[index].Branch = api.DefaultBranch(earlier.Sandbox)
				}
			}
			results = append(results, pulled)
		}
		for _, pulled := range results {
			if !*asJSON {
				printPulled(pulled)
			}
		}
		// One id stands for one object, and an empty array must not take its place.
		if *asJSON && (len(results) > 0 || len(args) != 1) {
			errs = append(errs, printResults(results, args))
		}
		return errors.Join(errs...)
	})
	return command
}

func printPulled(pulled client.Pulled) {
	if pulled.Branch != "" {
		fmt.Println(pulled.Branch)
	}
	id := pulled.Sandbox
	if len(pulled.Others) > 0 {
		warn("%s: the agent's other branches are %s", id, someOf(pulled.Others))
	}
	if len(pulled.Refs) > 0 {
		warn("%s: its other refs are %s", id, someOf(pulled.Refs))
	}
	for _, note := range pulled.Notes {
		warn("%s: %s", id, note)
	}
	if len(pulled.Mixed) > 0 && pulled.Commit != "" {
		warn("%s: the branch has your own uncommitted changes to %s too, since the agent's cannot be told from them", id, someOf(pulled.Mixed))
	}
	if len(pulled.Ignored) > 0 {
		warn("%s: git ignores %s; %s", id, someOf(pulled.Ignored), howToCopy(id, pulled.Ignored[0]))
	}
	if warnOfLeftOut(id, pulled.Omissions); len(pulled.LeftOut) > 0 {
		warn("%s: because of that its files are kept, after its end, until `godel rm --discard %[1]s`", id)
	}
}

func warnOfLeftOut(id string, omissions api.Omissions) {
	for _, left := range omissions.LeftOut {
		warn("%s: %q is left out: %s; %s", id, left.Path, left.Why, howToCopy(id, left.Path))
	}
	if omissions.MoreLeftOut > 0 {
		warn("%s: %d more are left out; %s", id, omissions.MoreLeftOut, howToCopy(id, "."))
	}
}

func howToCopy(id, path string) string {
	return "copy with `" + shellWords("godel", "cp", id+":"+path) + " DEST`"
}

func someOf(names []string) string {
	const most = 10
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
