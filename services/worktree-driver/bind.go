package worktree

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"slices"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/internal/workspace/fsmonitor"
	"godel.dev/godel/internal/workspace/gitwork"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

func (w *worktree) Bind(ctx context.Context, name string, workspace driver.Workspace) (driver.Binding, error) {
	found, err := w.find(name)
	if err != nil {
		return driver.Binding{}, err
	}
	if err := hostenv.CheckTrees(found.Shape, workspace); err != nil {
		return driver.Binding{}, err
	}
	extras, err := w.Extras(workspace, found.Shape.Image, w.shownTo(found, workspace.Host))
	if err != nil {
		return driver.Binding{}, err
	}
	if found.confined() {
		return w.bindConfined(ctx, *found, workspace, extras)
	}
	return w.bindUnconfined(ctx, *found, workspace, extras)
}

// shownTo lists the host's private folders that an instance sees. An image has none of the host's.
func (w *worktree) shownTo(of *instance, granted bool) []string {
	if of.Shape.Image {
		return nil
	}
	return w.Shown(granted)
}

func (w *worktree) bindConfined(ctx context.Context, bound instance, workspace driver.Workspace, extras hostenv.Extras) (driver.Binding, error) {
	shown := w.shownTo(&bound, workspace.Host)
	binding := driver.Binding{Env: hostenv.TemplateEnv(extras.Tools.SearchPath, shown...)}
	volumes, err := w.volumeMounts(workspace.Volumes, bound.Shape.Image, extras.Mounts)
	if err != nil {
		return binding, err
	}
	bound.Volumes = workspace.Volumes
	bound.Added, bound.Shown = slices.Concat(volumes, extras.Mounts), shown
	gitConfig := workspace.GitConfig
	if bound.Shape.Image {
		gitConfig = hostenv.ImageGitConfig(gitConfig)
	}
	if path := bound.path(homeGitConfig); workspace.GitConfig != "" {
		if err := errors.Join(os.WriteFile(path, []byte(gitConfig), 0o644), os.Chown(path, w.owner(), w.owner())); err != nil {
			return binding, err
		}
	}
	if err := w.planMounts(ctx, &bound, workspace); err != nil {
		return binding, err
	}
	if bound.Shape.Image {
		binding.Env = hostenv.ImageEnv(bound.Layers["/"], bound.Shape.User, extras.Tools.SearchPath)
	}
	maps.Copy(binding.Env, extras.Tools.Env)
	if len(bound.storeMounts()) > 0 {
		binding.Store = driver.StoreMount
	}
	if err := w.store(bound); err != nil {
		return binding, err
	}
	w.disk.watch(&bound, false)
	added := append(w.PrivateMounts(shown, w.emptyDir()), bound.Added...)
	if binding.Store != "" {
		added = append(added, jail.Mount{Target: fsmonitor.Mount, Source: w.fsmonitorDir(), ReplacesTarget: bound.Shape.Image})
	}
	switch err = w.jailer.Attach(bound.Process.Pid, slices.Concat(bound.Mounts, sortedByTarget(added))); {
	case err == nil && (bound.Shape.Nested || hostenv.HasSystem(bound.Layers)):
		// A container engine needs set-id programs, and may call them from a network where the guest is out of reach.
		err = w.OpenSystem(ctx, bound.name)
	case err != nil && len(extras.Mounts) > 0:
		err = api.Invalidf("mount", "%v", err)
	case err != nil && len(volumes) > 0:
		err = api.Invalidf("volume", "%v", err)
	}
	return binding, err
}

// sortedByTarget puts each folder before what goes inside it.
func sortedByTarget(mounts []jail.Mount) []jail.Mount {
	slices.SortStableFunc(mounts, func(a, b jail.Mount) int { return cmp.Compare(a.Target, b.Target) })
	return mounts
}

// BindBeside is Bind for an instance on the default template that works on another's live workspace,
// without the volumes in it. Killing the other ends this one too.
func (w *worktree) BindBeside(ctx context.Context, name, other string) (driver.Binding, error) {
	found, err := w.find(name)
	if err != nil {
		return driver.Binding{}, err
	}
	owner, err := w.find(other)
	switch {
	case err != nil:
		return driver.Binding{}, err
	case !found.confined() || found.Shape.Image:
		return driver.Binding{}, errors.New("only a confined instance on the default template can share a workspace")
	case owner.Mounts == nil || !owner.Process.Alive():
		return driver.Binding{}, api.Errorf(api.CodeNotRunning, "the instance %s has no workspace mounted", other)
	}
	// The guest needs the other's ids.
	bound, binding := *found, driver.Binding{Env: hostenv.TemplateEnv(nil, w.Shared...)}
	root, err := w.rootMount(found, nil)
	if err := errors.Join(err, w.Kill(ctx, name)); err != nil {
		return binding, err
	}
	if bound.Beside, bound.Mounts = other, append([]jail.Mount{root}, owner.storeMounts()...); len(bound.Mounts) > 1 {
		binding.Store = driver.StoreMount
	}
	if err := w.relaunch(ctx, bound, &rescue{beside: owner.Process.Pid}); err != nil {
		return binding, err
	}
	found = w.remembered(name)
	w.disk.watch(found, false)
	shared := []jail.Mount{{Target: api.Workspace, SharedWith: owner.Process.Pid}}
	return binding, w.jailer.Attach(found.Process.Pid, slices.Concat(bound.Mounts, shared, w.PrivateMounts(w.Shared, w.emptyDir())))
}

// bindUnconfined gives the commands the host's home and PATH, since they can read both anyway, and
// still none of the driver's other variables.
func (w *worktree) bindUnconfined(ctx context.Context, bound instance, workspace driver.Workspace, extras hostenv.Extras) (driver.Binding, error) {
	binding := driver.Binding{Env: map[string]string{"PATH": hostenv.HostPath(extras.Tools.SearchPath)}}
	for _, name := range []string{"HOME", "USER", "LOGNAME", "LANG", "TMPDIR"} {
		if value, set := os.LookupEnv(name); set {
			binding.Env[name] = value
		}
	}
	// Unlike the host's temporary folder, this one goes with the sandbox.
	binding.Env[gitwork.TempVariable] = bound.path("")
	if len(workspace.Volumes) > 0 {
		return binding, api.FieldErrorf(api.CodeUnsupported, "volume", "with isolation none nothing can be mounted; ask for isolation process")
	}
	for _, mount := range workspace.Mounts {
		if host, inside := api.SplitMount(mount); host != inside {
			return binding, api.FieldErrorf(api.CodeUnsupported, "mount", "with isolation none every host path is where it is, so %s cannot be at %s", host, inside)
		}
	}
	// As the global file it reaches submodules too, and `git config --global` leaves the user's alone.
	gitConfig := workspace.GitConfig
	if binding.Env["HOME"] != "" {
		gitConfig = "[include]\n\tpath = ~/.config/git/config\n\tpath = ~/.gitconfig\n" + gitConfig
	}
	binding.Env["GIT_CONFIG_GLOBAL"] = bound.path(gitConfigFile)
	if err := os.WriteFile(bound.path(gitConfigFile), []byte(gitConfig), 0o600); err != nil {
		return binding, err
	}
	var err error
	if binding.Store, err = hostenv.StoreOf(ctx, workspace); err != nil {
		return binding, err
	}
	switch tree, dir := workspace.Trees[api.Workspace], bound.path(workspaceDir); {
	case tree != nil:
		err = tree.Write(ctx, dir, binding.Store)
	case workspace.Checkout != nil:
		err = workspace.Checkout.Write(ctx, dir, workspace.Branch)
	default:
		err = os.Mkdir(dir, 0o755)
	}
	if err != nil {
		return binding, err
	}
	bound.Store = binding.Store
	return binding, w.store(bound)
}
