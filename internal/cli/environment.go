package cli

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"godel.dev/godel/internal/cli/project"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// environment is the template that a project's sandboxes start from. Its name is a hash of all that it depends on,
// so the scheduler builds it once however many ask, and each branch finds the one for its own lock files.
type environment struct {
	*openProject
	server *client.Client
	team   string
	// spawn is the request that wants it. The build has its commit, its limits and its place.
	spawn *api.Spawn
	// allow has its rules, but for a preset's.
	allow []string
}

func (p *openProject) setup() []string {
	if p.plan == nil {
		return p.Setup
	}
	return slices.Concat(p.plan.Setup, p.Setup)
}

func (p *openProject) hasEnvironment() bool {
	return p.plan != nil || p.Image != "" || len(p.Setup) > 0
}

// ensure returns the template as NAME:VERSION, and builds it first if there is none.
func (e environment) ensure(ctx context.Context, rebuild bool) (string, error) {
	if e.spawn.Isolation == api.IsolationNone {
		return "", api.Invalidf("isolation", "the environment in %s needs more than isolation none; --no-project runs without it", project.FileName)
	}
	base, err := e.base(ctx)
	if err != nil || (base.Note[api.ProjectNote] != "" && !rebuild) {
		return base.Ref(), err
	}
	for {
		wanted, err := e.recipe(ctx, base)
		if err != nil {
			return "", err
		}
		found, err := e.server.Template(ctx, e.team, wanted.Name)
		if !rebuild && found.State == api.Ready {
			return found.Ref(), nil
		} else if err != nil && !api.HasCode(err, api.CodeNotFound) {
			return "", err
		}
		wanted.Rebuild = rebuild
		built, err := e.build(ctx, wanted)
		if err != nil {
			return "", err
		}
		// The build took the files a moment after they were hashed, or much later if it was queued.
		if after, err := e.recipe(ctx, base); err != nil || after.Name == wanted.Name {
			e.removeUnused(ctx)
			return built.Ref(), err
		}
		warn("the files in rebuild_on have changed meanwhile")
		if err := e.server.RemoveTemplate(ctx, e.team, built.Ref()); err != nil && !api.HasCode(err, api.CodeNotFound) {
			return "", err
		}
	}
}

// base returns the team's template that the set-up runs on, if it names one.
func (e environment) base(ctx context.Context) (api.Template, error) {
	if cmp.Or(e.spawn.Template, api.DefaultTemplate) == api.DefaultTemplate {
		return api.Template{}, nil
	}
	return e.server.Template(ctx, e.team, e.spawn.Template)
}

func (e environment) recipe(ctx context.Context, base api.Template) (wanted api.NewTemplate, err error) {
	wanted.Recipe = api.Recipe{Image: e.Image, Setup: e.setup(), Env: e.Env, User: e.User, Note: map[string]string{api.ProjectNote: e.Home()}}
	if base.Name != "" {
		wanted.From = base.Ref()
	}
	inputs, err := e.Inputs(ctx, e.spawn.Ref)
	if err != nil {
		return wanted, err
	}
	var planned string
	if e.plan != nil {
		if planned, err = e.plan.Digest(); err != nil {
			return wanted, err
		}
	}
	// A virtual environment, or a native module, is made for one installation of its tool.
	tools, err := locateTools(e.Tool)
	if err != nil {
		return wanted, e.Locate(err)
	}
	wanted.Name = templateName("env", filepath.Base(e.Home()), e.Home(), e.Image, imageStamp(e.Image), base.Build, planned, wanted.Setup, e.Env, e.User, inputs, tools)
	if len(wanted.Setup) > 0 || e.plan != nil {
		s := e.spawn
		wanted.Checkout = &api.BuildCheckout{
			Repo: e.WorkTree, Ref: s.Ref, WorkTree: s.Ref == "", Tool: tools, Mount: e.Mount, Backend: s.Backend, Isolation: s.Isolation, Nested: s.Nested, Resources: s.Resources,
		}
	}
	return wanted, nil
}

// templateName has the parts' hash, after words for people.
func templateName(kind, label string, parts ...any) string {
	words := strings.FieldsFunc(strings.ToLower(label), func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') })
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return fmt.Sprintf("%s-%.30s-%x", kind, strings.Join(words, "-"), sum[:8])
}

// imageStamp changes when an image on the host is written anew.
func imageStamp(image string) string {
	local, isLocal := api.ImagePath(image)
	path, _, _ := strings.Cut(local, ":")
	for _, file := range []string{path + "/index.json", path} {
		if info, err := os.Stat(file); err == nil && isLocal {
			return fmt.Sprint(info.Size(), info.ModTime().UnixNano())
		}
	}
	return ""
}

func (e environment) build(ctx context.Context, wanted api.NewTemplate) (built api.Template, err error) {
	warn("building the environment of %s; later sandboxes start from it", plain(e.FilePath()))
	began := time.Now()
	inputs, _ := e.Inputs(ctx, e.spawn.Ref)
	for _, pattern := range e.Unmatched(inputs) {
		warn("rebuild_on has %q, which names no file", pattern)
	}
	wanted.Backend, wanted.Isolation = e.spawn.Backend, e.spawn.Isolation
	if wanted.Checkout != nil {
		wanted.Checkout.Allow, wanted.Checkout.Secret = slices.Concat(e.SetupAllow, e.allow), e.SetupSecret
	}
	if e.plan != nil {
		built, err = e.plan.Build(ctx, e.server, e.team, wanted, os.Stderr)
	} else {
		if wanted.Image != "" {
			// As a step of its own, the image is fetched once for all the environments on it.
			image := api.Recipe{Name: templateName("image", filepath.Base(e.Image), e.Image, imageStamp(e.Image)), Image: e.Image, Cache: true}
			built, err = e.follow(ctx, api.NewTemplate{Recipe: image, Rebuild: wanted.Rebuild, Backend: wanted.Backend, Isolation: wanted.Isolation})
			wanted.Image, wanted.From = "", built.Ref()
		}
		if err == nil {
			built, err = e.follow(ctx, wanted)
		}
	}
	if ctx.Err() != nil && e.plan == nil {
		warn("the step that has begun goes on, and the next run uses it")
	} else if err == nil {
		warn("built %s in %s", built.Ref(), time.Since(began).Round(100*time.Millisecond))
	}
	if built.State == api.Broken {
		e.explainMissingTool(ctx, built.Build)
	}
	return built, e.Locate(err)
}

func (e environment) explainMissingTool(ctx context.Context, build string) {
	job, _ := e.server.Get(ctx, build)
	if job.JobResult == nil || job.ExitCode != api.ExitNotFound {
		return
	}
	name := missingProgram(job.Stderr)
	if path, err := exec.LookPath(name); err == nil {
		warn("%s is on this machine at %s, but not in the sandbox; list it under tool in %s, or install it in an earlier step", name, path, project.FileName)
	}
}

func (e environment) follow(ctx context.Context, wanted api.NewTemplate) (api.Template, error) {
	template, err := e.server.BuildTemplate(ctx, e.team, wanted)
	if err != nil {
		return template, err
	}
	if template.State == api.Pending {
		showBuild(ctx, e.server, template.Build)
	}
	return e.server.WaitTemplate(ctx, template)
}

// removeUnused removes those of the project's environments that no sandbox has used for as long as sandboxes are
// remembered. It is only housekeeping, so `godel prune` gets what fails here.
func (e environment) removeUnused(ctx context.Context) {
	old, _ := e.server.Templates(ctx, e.team)
	old = slices.DeleteFunc(old, func(t api.Template) bool {
		return t.Note[api.ProjectNote] != e.Home() || time.Since(t.CreatedAt) < api.Retention
	})
	if len(old) == 0 {
		return
	}
	sandboxes, err := e.server.List(ctx, api.Selector{Team: e.team, All: true})
	for _, template := range old {
		if err == nil && !slices.ContainsFunc(sandboxes, func(s api.Sandbox) bool { return s.Template == template.Ref() && s.Team == template.Team }) {
			_ = e.server.RemoveTemplate(ctx, template.Team, template.Ref())
		}
	}
}
