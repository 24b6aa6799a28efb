package cli

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/pflag"

	"godel.dev/godel/internal/cli/dockerfile"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// buildFiles are the flags of `template build` that name a Dockerfile or a devcontainer.json.
type buildFiles struct {
	dockerfile, devcontainer string
	options                  dockerfile.Options
}

func dockerfileFlags(flags *pflag.FlagSet) *buildFiles {
	files := &buildFiles{}
	flags.StringVar(&files.dockerfile, "dockerfile", "", "build the image from this `file`")
	flags.StringVar(&files.devcontainer, "devcontainer", "", "build it from a devcontainer.json: this folder's, or with =`path` another")
	flags.Lookup("devcontainer").NoOptDefVal = "."
	flags.StringVar(&files.options.Context, "context", "", "the `folder` that COPY reads (default: the Dockerfile's)")
	flags.StringVar(&files.options.Target, "target", "", "the `stage` to build (default: the last)")
	flags.Var(pairs{&files.options.Args, func(key string) (string, error) {
		if value, set := os.LookupEnv(key); set {
			return value, nil
		}
		return "", errors.New("it is not set here; write KEY=VALUE")
	}}, "build-arg", "set an ARG; KEY alone takes its value from here")
	return files
}

func (f *buildFiles) isSet() bool {
	return f.dockerfile+f.devcontainer+f.options.Context+f.options.Target != "" || len(f.options.Args) > 0
}

func (f *buildFiles) build(ctx context.Context, server *client.Client, team string, request api.NewTemplate, noWait, asJSON bool) (err error) {
	var plan *dockerfile.Plan
	switch {
	case noWait:
		return api.Invalidf("no-wait", "this command sends a Dockerfile's steps one by one, so it has to stay")
	case f.dockerfile != "":
		plan, err = dockerfile.Load(f.dockerfile, f.options)
	case f.devcontainer != "":
		plan, err = f.loadDevcontainer(&request)
	default:
		return api.Invalidf("dockerfile", "--context, --target and --build-arg need --dockerfile or --devcontainer")
	}
	if err != nil {
		return err
	}
	template, err := plan.Build(ctx, server, team, request, os.Stderr)
	if err != nil {
		return err
	}
	return printCreated(template, template.Ref(), asJSON)
}

// loadDevcontainer adds the lifecycle commands to the request. The file may be a stranger's, so it cannot
// choose a context outside its repository, and what else it reads of this host is shown.
func (f *buildFiles) loadDevcontainer(request *api.NewTemplate) (*dockerfile.Plan, error) {
	plan, err := dockerfile.LoadDevcontainer(f.devcontainer, f.options)
	if err != nil {
		return nil, err
	}
	root, isRepo := enclosingRepo(plan.Workspace)
	reach := plan.Reach(root)
	if context := plan.Context(); f.options.Context == "" && slices.Contains(reach.Paths, context) {
		return nil, api.FieldErrorf(api.CodeForbidden, "devcontainer", "its context %s is outside %s; to let the build read that folder, add --context %[1]s", context, root)
	}
	for _, path := range reach.Paths {
		plan.Warnings = append(plan.Warnings, "the build reads "+path)
	}
	for _, name := range reach.Variables {
		plan.Warnings = append(plan.Warnings, "the template gets the value of your variable "+name)
	}
	switch {
	case len(plan.Setup) == 0:
	case isRepo && root == plan.Workspace:
		request.Setup, request.Checkout = slices.Concat(plan.Setup, request.Setup), &api.BuildCheckout{Repo: root, WorkTree: true}
	default:
		plan.Warnings = append(plan.Warnings, "the lifecycle commands are left out, since they run in a checkout and "+plan.Workspace+" is not the top of a git repository")
	}
	return plan, nil
}

// enclosingRepo returns dir itself if that is in none.
func enclosingRepo(dir string) (root string, found bool) {
	for root = dir; ; root = filepath.Dir(root) {
		if _, err := os.Lstat(filepath.Join(root, ".git")); err == nil {
			return root, true
		}
		if root == filepath.Dir(root) {
			return dir, false
		}
	}
}
