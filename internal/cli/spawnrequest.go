package cli

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"godel.dev/godel/internal/cli/project"
	"godel.dev/godel/internal/confine/hosttool"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// spawn completes the request and sends it.
func (f *spawnFlags) spawn(ctx context.Context, server *client.Client, command []string) (api.Sandbox, error) {
	request, err := f.complete(ctx, server, command)
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return api.Sandbox{}, err
	}
	// Once the request is on its way there is a sandbox to clean up, so its id must come back.
	sandbox, err := server.Spawn(context.WithoutCancel(ctx), request, f.options)
	warnOfStart(sandbox)
	return sandbox, err
}

// complete adds the project's file, and what only the caller's machine knows. All that can be refused comes
// before the environment's build, which may take long.
func (f *spawnFlags) complete(ctx context.Context, server *client.Client, command []string) (request api.Spawn, err error) {
	request = f.request
	if len(command) > 0 {
		request.Command = command
	}
	found, err := f.addProject(ctx, server, &request)
	if err != nil {
		return request, err
	}
	if err := addHostPaths(&request); err != nil {
		return request, err
	}
	// Git takes a moment to say who the caller is.
	var identifying sync.WaitGroup
	var name, email string
	repo := request.Repo
	identifying.Go(func() { name, email = gitIdentity(ctx, repo) })
	defer identifying.Wait()

	builds, allow := found != nil && found.hasEnvironment(), request.Allow
	if err := f.addCommand(ctx, server, &request, builds); err != nil {
		return request, err
	}
	if found != nil {
		found.Trim(&request)
	}
	if request.Tool, err = locateTools(request.Tool); err != nil {
		return request, err
	}
	if builds {
		if err := request.Validate(); err != nil {
			return request, err
		}
		if request.Template, err = (environment{found, server, f.options.Team, &request, allow}).ensure(ctx, false); err != nil {
			return request, err
		}
	}
	identifying.Wait()
	request.GitName, request.GitEmail = cmp.Or(request.GitName, name), cmp.Or(request.GitEmail, email)
	return request, nil
}

// addProject lays the request over the variables in its files, and both over the repository's godel.yaml, if there is one.
func (f *spawnFlags) addProject(ctx context.Context, server *client.Client, request *api.Spawn) (*openProject, error) {
	fromFiles, err := readEnvFiles(f.envFiles)
	if err != nil {
		return nil, err
	}
	request.Env = withDefaults(request.Env, fromFiles)
	found, err := f.findProject(ctx, server)
	if found == nil || err != nil {
		return nil, err
	}
	if err := found.checkApproval(ctx); err != nil {
		return nil, err
	}
	if fromFiles, err = readEnvFiles(found.EnvFile); err != nil {
		return nil, found.Locate(err)
	}
	f.preset, f.options.Team = cmp.Or(f.preset, found.Preset), cmp.Or(f.options.Team, found.Team)
	found.Fill(request, fromFiles)
	return found, nil
}

// addHostPaths makes the request's paths mean the same to the server.
func addHostPaths(request *api.Spawn) (err error) {
	if request.Repo, err = absoluteRepo(request.Repo); err != nil {
		return err
	}
	request.WorkTree = filepath.IsAbs(request.Repo) && request.Ref == "" && !request.Dirty
	if err := checkVolumes(request.Volume, request.Repo); err != nil {
		return err
	}
	if request.Copy, err = absoluteCopies(request.Copy, request.Repo); err != nil {
		return err
	}
	request.Mount, err = absoluteMounts(request.Mount)
	return err
}

// addCommand applies the preset, and settles what runs and where. A template that is yet to be built may hold the preset's tool.
func (f *spawnFlags) addCommand(ctx context.Context, server *client.Client, request *api.Spawn, buildsTemplate bool) (err error) {
	if template := request.Template; f.preset != "" {
		if buildsTemplate {
			request.Template = "to-be-built"
		}
		err = applyPreset(ctx, server, f.options.Team, f.preset, request)
		request.Template = template
	}
	if err == nil && len(request.Command) == 0 && f.defaultCommand != nil {
		request.Command, err = f.defaultCommand()
	}
	if filepath.IsAbs(request.Repo) && len(request.Command) > 0 {
		request.Workdir = cmp.Or(request.Workdir, subfolderOf(request.Repo))
	}
	return err
}

func absoluteRepo(repo string) (string, error) {
	if _, err := os.Stat(repo); repo == "" || (err != nil && api.IsRepoURL(repo)) {
		return repo, nil
	}
	return filepath.Abs(repo)
}

// subfolderOf returns the way from the top of a work tree to a folder in it, or "".
func subfolderOf(dir string) string {
	layout, found := project.Locate(dir)
	if dir, err := filepath.EvalSymlinks(dir); found && err == nil {
		return strings.TrimPrefix(dir[len(layout.WorkTree):], "/")
	}
	return ""
}

func absoluteMounts(mounts []string) (absolute []string, err error) {
	for _, mount := range mounts {
		host, inside := api.SplitMount(mount)
		if mount, err = filepath.Abs(host); err != nil {
			return nil, err
		}
		if inside != host {
			mount += ":" + inside
		}
		absolute = append(absolute, mount)
	}
	return absolute, nil
}

// locateTools uses the caller's PATH, which the server does not have.
func locateTools(names []string) (programs []string, err error) {
	for _, name := range names {
		found, err := hosttool.Locate(name)
		if err != nil {
			return nil, api.Invalidf("tool", "%v", err)
		}
		for _, program := range found {
			if !slices.Contains(programs, program) {
				programs = append(programs, program)
			}
		}
	}
	return programs, nil
}

// gitIdentity is who the caller would commit as in that repository.
func gitIdentity(ctx context.Context, repo string) (name, email string) {
	command := exec.CommandContext(ctx, "git", "config", "--null", "--get-regexp", `^user\.(name|email)$`)
	if info, err := os.Stat(repo); err == nil && info.IsDir() {
		command.Dir = repo
	}
	output, _ := command.Output()
	settings := map[string]string{}
	for setting := range strings.SplitSeq(string(output), "\x00") {
		key, value, _ := strings.Cut(setting, "\n")
		settings[key] = value
	}
	clean := func(value string) string { return strings.ToValidUTF8(plain(value), "\uFFFD") }
	return clean(cmp.Or(os.Getenv("GIT_AUTHOR_NAME"), settings["user.name"])),
		clean(cmp.Or(os.Getenv("GIT_AUTHOR_EMAIL"), settings["user.email"], os.Getenv("EMAIL")))
}
