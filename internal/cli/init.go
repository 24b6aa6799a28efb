package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"godel.dev/godel/internal/cli/project"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func initCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "init [FOLDER]", Short: "Write a repository's godel.yaml",
		Long: `Write godel.yaml at the top of a repository, with the commands that install its dependencies, and approve it.
It knows npm, pnpm, yarn, pip, uv, poetry, Go and Cargo. It builds on the repository's devcontainer.json or Dockerfile
if there is one, and otherwise on this host's system folders.`,
		Example: "  godel init\n  godel run -- npm test", Args: argCount(0, 1),
	}
	var options project.DraftOptions
	flags := command.Flags()
	flags.BoolVar(&options.Host, "host", false, "build on this host's system folders, whatever the repository has")
	flags.StringVar(&options.Image, "image", "", "build on this `image`, whatever the repository has")
	force := flags.BoolP("force", "f", false, "replace the file that is there")
	command.MarkFlagsMutuallyExclusive("host", "image")
	command.RunE = func(cmd *cobra.Command, args []string) error {
		dir := append(args, ".")[0]
		layout, found := project.Locate(dir)
		if !found {
			return fmt.Errorf("%s is in no git repository; make one with `git init`", dir)
		}
		path := filepath.Join(layout.WorkTree, project.FileName)
		if _, err := os.Lstat(path); err == nil && !*force {
			return fmt.Errorf("%s exists; --force replaces it", path)
		}
		if err := project.SkipOwnPrograms(layout.WorkTree); err != nil {
			return err
		}
		draft, err := project.NewDraft(cmd.Context(), layout.WorkTree, options)
		if err != nil {
			return err
		}
		// A link in its place must not lead the write elsewhere.
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := os.WriteFile(path, []byte(draft.Text), 0o644); err != nil {
			return err
		}
		fmt.Print(draft.Text)
		for _, note := range draft.Notes {
			warn("%s", plain(note))
		}
		return approveDraft(layout.WorkTree, draft)
	}
	return command
}

// approveDraft approves what init itself has chosen, which leaves out what a Dockerfile reads of the host.
func approveDraft(dir string, draft project.Draft) error {
	written, err := project.Find(dir)
	if err != nil {
		return err
	}
	approvals, err := (&openProject{Project: written}).approvals()
	if err == nil {
		err = approvals.Add(written.Reach())
	}
	if err == nil {
		warn("wrote and approved %s; try `godel run -- %s`", plain(written.FilePath()), draft.Test)
	}
	return err
}

func approveCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "approve [FOLDER]", Short: "Allow what a repository's godel.yaml asks for",
		Long: `Allow what a repository's godel.yaml asks for beyond the sandbox, such as secrets, network rules, tools and the host's files,
and print it. The approval holds until the file asks for more.`,
		Args: argCount(0, 1),
	}
	revoke := command.Flags().Bool("revoke", false, "take back every approval of this repository")
	command.RunE = func(_ *cobra.Command, args []string) error {
		found, err := project.Find(append(args, ".")[0])
		if found == nil || err != nil {
			return cmp.Or(err, errNoProject)
		}
		opened, err := open(found)
		if err != nil {
			return err
		}
		approvals, err := opened.approvals()
		switch {
		case err != nil:
			return err
		case *revoke:
			return approvals.Revoke()
		}
		items := opened.reach()
		if asked := approvals.Asked(items); asked != nil {
			items = asked
		}
		if len(items) == 0 {
			warn("%s asks for nothing beyond the sandbox", plain(found.FilePath()))
			return nil
		}
		fmt.Print("approved:\n" + listReach(items, approvals))
		return approvals.Add(items)
	}
	return command
}

var errNoProject = errors.New("there is no " + project.FileName + " at the top of this repository; `godel init` writes one")

func buildCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "build", Short: "Build a project's environment ahead of time and print its template",
		Long: `Build the environment that godel.yaml describes, unless it is built already, and print it as NAME:VERSION.
run and spawn do this by themselves. A program gets the same sandbox by naming that template beside its repo.`,
		Example: "  godel build --rebuild      # after the image's tag has moved, or the host's tools have changed", Args: argCount(0, 0),
	}
	f := spawnFlags{set: command.Flags()}
	f.set.SortFlags = false
	rebuild := f.set.Bool("rebuild", false, "build although nothing has changed, and fetch the image again")
	f.set.StringVar(&f.request.Repo, "repo", "", "the repository's `path` (default: the one that you are in)")
	f.set.StringVar(&f.request.Ref, "ref", "", "the branch, tag or commit to build (default: the files on disk)")
	f.set.StringSliceVar(&f.request.Allow, "allow", nil, "a network `rule` for the build")
	resourceFlags(f.set, &f.request.Resources)
	f.set.StringVar(&f.options.Team, "team", "", "the team (default: your own)")
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, _ []string) error {
		request := f.request
		found, err := f.addProject(ctx, server, &request)
		if found == nil || err != nil {
			return cmp.Or(err, errNoProject)
		}
		template := request.Template
		if found.hasEnvironment() {
			if template, err = (environment{found, server, f.options.Team, &request, request.Allow}).ensure(ctx, *rebuild); err != nil {
				return err
			}
		}
		_, err = fmt.Println(cmp.Or(template, api.DefaultTemplate))
		return err
	})
	return command
}
