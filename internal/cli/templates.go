package cli

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"godel.dev/godel/internal/cli/dockerfile"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func templateCommand() *cobra.Command {
	return commandGroup(&cobra.Command{Use: "template", Short: "Build, list and remove what sandboxes start from"},
		templateBuildCommand(), templateListCommand(), templateGetCommand(), removeCommand("template", "NAME[:VERSION]…",
			"Remove one version of a template, or all; its sandboxes and snapshots stay whole", (*client.Client).RemoveTemplate))
}

func templateBuildCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "build NAME", Aliases: []string{"create"}, Short: "Build a template's next version and print it as NAME:VERSION",
		Long: `Build a template from an image, a Dockerfile or a devcontainer.json, or on the host's system folders, and run
its set-up commands once. No Docker engine is needed. If nothing has changed since the latest version, nothing is built.`,
		Example: `  godel template build py --image python:3.13-slim --setup-allow pypi --setup 'pip install pytest' --warm-pool 4
  docker save app > app.tar && godel template build app --image ./app.tar
  godel template build app --dockerfile Dockerfile --target dev --setup-allow apt,npm
  godel template build app --devcontainer --setup-allow apt,npm
  godel run --template py -- python --version`,
		Args: argCount(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
	}
	var request api.NewTemplate
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&request.Image, "image", "", "a registry's `reference`, or the path of an OCI layout or a 'docker save' file (default: the host)")
	files := dockerfileFlags(flags)
	flags.StringArrayVar(&request.Setup, "setup", nil, "a shell `command` to run once (repeatable)")
	flags.StringSliceVar(&request.Allow, "allow", nil, "a network `rule` for its sandboxes and its build")
	flags.StringSliceVar(&request.SetupAllow, "setup-allow", nil, "a network `rule` for the build alone")
	flags.StringSliceVar(&request.SetupSecret, "setup-secret", nil, "give the build the secret `NAME[:file|:env]`")
	envFlag(flags, &request.Env)
	resourceFlags(flags, &request.Resources)
	flags.IntVar(&request.WarmPool, "warm-pool", 0, "how many of its sandboxes each node keeps ready")
	flags.BoolVar(&request.Rebuild, "rebuild", false, "build although nothing has changed and use no cached step, as after the image's tag has moved")
	noWait := flags.Bool("no-wait", false, "return as soon as the build is admitted")
	team, asJSON := teamFlag(command), jsonFlag(command)
	command.MarkFlagsMutuallyExclusive("image", "dockerfile", "devcontainer")
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		request.Name = args[0]
		if files.isSet() {
			return files.build(ctx, server, *team, request, *noWait, *asJSON)
		}
		return buildTemplate(ctx, server, *team, request, !*noWait, *asJSON)
	})
	return command
}

func buildTemplate(ctx context.Context, server *client.Client, team string, request api.NewTemplate, wait, asJSON bool) (err error) {
	if request.Image, err = dockerfile.AbsoluteImage(request.Image, ""); err != nil {
		return err
	}
	template, err := server.BuildTemplate(ctx, team, request)
	if err != nil {
		return err
	}
	if template.State == api.Pending && wait {
		showBuild(ctx, server, template.Build)
		if template, err = server.WaitTemplate(ctx, template); err != nil {
			return err
		}
	}
	return printCreated(template, template.Ref(), asJSON)
}

// showBuild copies the progress and then the output of a build to stderr. The template has the outcome.
func showBuild(ctx context.Context, server *client.Client, build string) {
	server.FollowImage(ctx, build, func(line string) { warn("%s", line) })
	_, _ = server.Logs(ctx, build, client.LogOptions{Follow: true}, client.Streams{Stdout: os.Stderr, Stderr: os.Stderr})
}

func templateListCommand() *cobra.Command {
	command := &cobra.Command{Use: "ls", Short: "List every version of the templates", Args: argCount(0, 0)}
	team, asJSON := command.Flags().String("team", "", "list only this team's"), jsonFlag(command)
	cache := command.Flags().Bool("cache", false, "list the cached images and steps of Dockerfiles instead")
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, _ []string) error {
		list := server.Templates
		if *cache {
			list = server.CachedTemplates
		}
		templates, err := list(ctx, *team)
		if err != nil {
			return err
		}
		return printList(templates, *asJSON, []string{"TEMPLATE", "TEAM", "STATE", "IMAGE", "POOL", "BUILD", "AGE"}, func(t api.Template) []string {
			return []string{t.Ref(), t.Team, string(t.State), shorten(cmp.Or(t.Note[dockerfile.StepNote], t.Image), 50), strconv.Itoa(t.WarmPool), t.Build, age(t.CreatedAt)}
		})
	})
	return command
}

func templateGetCommand() *cobra.Command {
	command := &cobra.Command{Use: "get NAME[:VERSION]", Short: "Show a template", Args: argCount(1, 1), ValidArgsFunction: cobra.NoFileCompletions}
	team, asJSON := teamFlag(command), jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		t, err := server.Template(ctx, *team, args[0])
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(t)
		}
		rows := [][]string{{"template", t.Ref()}, {"team", t.Team}, {"state", string(t.State)}, {"error", errorText(t.Error)}, {"image", t.Image}}
		for _, step := range t.Setup {
			rows = append(rows, []string{"setup", step})
		}
		limits := t.Or(api.DefaultResources)
		return printFields(append(rows,
			[]string{"env", shellWords(slices.Sorted(maps.Keys(t.Env))...)}, []string{"allow", shellWords(t.Allow...)},
			[]string{"setup allow", shellWords(t.SetupAllow...)}, []string{"setup secret", shellWords(t.SetupSecret...)},
			[]string{"cpu", limits.CPU.String()}, []string{"memory", limits.Memory.String()},
			[]string{"disk", limits.Disk.String()}, []string{"warm pool", strconv.Itoa(t.WarmPool)},
			[]string{"logs", "`godel logs " + t.Build + "`"}, []string{"created", localTime(t.CreatedAt)}))
	})
	return command
}
