package cli

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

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
		Long: `Build a template from an image, or on the host's system folders, and run its set-up commands once.
No Docker engine is needed. If the latest version has the same recipe, nothing is built.`,
		Example: `  godel template build py --image python:3.13-slim --setup-allow pypi --setup 'pip install pytest' --warm-pool 4
  docker save app > app.tar && godel template build app --image ./app.tar
  godel run --template py -- python --version`,
		Args: argCount(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
	}
	var request api.NewTemplate
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&request.Image, "image", "", "a registry's `reference`, or the path of an OCI layout or a 'docker save' file (default: the host)")
	flags.StringArrayVar(&request.Setup, "setup", nil, "a shell `command` to run once (repeatable)")
	flags.StringSliceVar(&request.Allow, "allow", nil, "a network `rule` for its sandboxes and its build")
	flags.StringSliceVar(&request.SetupAllow, "setup-allow", nil, "a network `rule` for the build alone")
	flags.StringSliceVar(&request.SetupSecret, "setup-secret", nil, "give the build the secret `NAME[:file|:env]`")
	envFlag(flags, &request.Env)
	resourceFlags(flags, &request.Resources)
	flags.IntVar(&request.WarmPool, "warm-pool", 0, "how many of its sandboxes each node keeps ready")
	flags.BoolVar(&request.Rebuild, "rebuild", false, "build although the recipe is the same, as after the image's tag has moved")
	noWait := flags.Bool("no-wait", false, "return as soon as the build is admitted")
	team, asJSON := teamFlag(command), jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		request.Name = args[0]
		return buildTemplate(ctx, server, *team, request, !*noWait, *asJSON)
	})
	return command
}

func buildTemplate(ctx context.Context, server *client.Client, team string, request api.NewTemplate, wait, asJSON bool) (err error) {
	if request.Image, err = absoluteImage(request.Image); err != nil {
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

// absoluteImage leaves a registry's reference alone, even if a folder here has the same name.
func absoluteImage(image string) (string, error) {
	local, isLocal := api.ImagePath(image)
	if info, _ := os.Stat(local); !isLocal && !strings.HasPrefix(local, ".") && (info == nil || info.IsDir()) {
		return image, nil
	}
	absolute, err := filepath.Abs(local)
	return strings.TrimSuffix(image, local) + absolute, err
}

// showBuild copies the progress and then the output of a build to stderr. The template has the outcome.
func showBuild(ctx context.Context, server *client.Client, build string) {
	started := errors.New("started")
	_ = server.Events(ctx, client.EventOptions{Sandbox: build, Since: "2h", Follow: true}, func(fact api.Event) error {
		var data struct {
			api.BuildProgress
			State api.State `json:"state"`
		}
		_ = json.Unmarshal(fact.Data, &data)
		if data.Message != "" {
			warn("%s", data.Message)
		}
		if data.State == api.Running || data.State.Ended() {
			return started
		}
		return nil
	})
	_, _ = server.Logs(ctx, build, client.LogOptions{Follow: true}, client.Streams{Stdout: os.Stderr, Stderr: os.Stderr})
}

func templateListCommand() *cobra.Command {
	command := &cobra.Command{Use: "ls", Short: "List every version of the templates", Args: argCount(0, 0)}
	team, asJSON := command.Flags().String("team", "", "list only this team's"), jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, _ []string) error {
		templates, err := server.Templates(ctx, *team)
		if err != nil {
			return err
		}
		return printList(templates, *asJSON, []string{"TEMPLATE", "TEAM", "STATE", "IMAGE", "POOL", "BUILD", "AGE"}, func(t api.Template) []string {
			return []string{t.Ref(), t.Team, string(t.State), shorten(t.Image, 50), strconv.Itoa(t.WarmPool), t.Build, age(t.CreatedAt)}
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
