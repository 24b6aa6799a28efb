package dockerfile

import (
	"context"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/workspace/buildstep"
	"godel.dev/godel/pkg/api"
)

// adoptInstalled is the set-up command that brings into the checkout what was installed beside the image's code.
const adoptInstalled = `from=` + buildstep.InstalledDir + `; if [ -d $from ]; then cp -a $from/. .; chmod -R u+w $from; rm -r $from; fi`

// project is the repository whose environment a plan builds.
type project struct {
	root string
	list func(ctx context.Context, workTree string) ([]string, error)
	// files are those in the context, once they are listed.
	files []string
}

// ForProject makes the plan that of a repository's environment, whose request then needs a Checkout. The build
// sees only the files that list returns for a work tree. The image's copy of the code becomes a link to the checkout.
func (p *Plan) ForProject(root string, list func(ctx context.Context, workTree string) ([]string, error)) {
	p.project = &project{root: realPath(root), list: list}
}

// listAll adds the absolute paths of a work tree's files, and of those in its submodules.
func (p *project) listAll(ctx context.Context, dir string, to map[string]bool) error {
	names, err := p.list(ctx, dir)
	for _, name := range names {
		name = filepath.Join(dir, name)
		to[name] = true
		if info, _ := os.Lstat(name); err == nil && info != nil && info.IsDir() && name != dir {
			if _, absent := os.Lstat(filepath.Join(name, ".git")); absent == nil {
				err = p.listAll(ctx, name, to)
			}
		}
	}
	return err
}

// hideIgnored keeps from the build what git keeps from a sandbox. A Dockerfile may be a stranger's, and a user's
// keys are often in an ignored file.
func (p *Plan) hideIgnored(ctx context.Context) error {
	contexts := map[*buildContext]bool{}
	for _, source := range p.localSources {
		contexts[source.context] = true
	}
	if p.project == nil || len(contexts) == 0 {
		return nil
	}
	files := map[string]bool{}
	if err := p.project.listAll(ctx, p.project.root, files); err != nil {
		return err
	}
	shown := maps.Clone(files)
	for name := range files {
		for name = path.Dir(name); !shown[name]; name = path.Dir(name) {
			shown[name] = true
		}
	}
	for c := range contexts {
		c.showOnly(p.project.root, shown)
	}
	p.project.files = nil
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if inside, found := strings.CutPrefix(name, p.Context()+"/"); found {
			p.project.files = append(p.project.files, inside)
		}
	}
	return nil
}

func (c *buildContext) showOnly(root string, shown map[string]bool) {
	if c.ignores == nil {
		c.ignores = func(string) (bool, bool) { return false, false }
	}
	c.byGit, c.tree.Hides = true, func(name string) (hidden, whole bool) {
		if absolute := path.Join(c.tree.Root, name); !shown[absolute] && strings.HasPrefix(absolute, root+"/") {
			return true, true
		}
		return c.ignores(name)
	}
}

// noteCode finds a COPY that gives a folder the context's layout: of all of it, or of a part under the WORKDIR.
func (s *scope) noteCode(destination string, sources []source) {
	for _, source := range sources {
		for _, pattern := range source.selection.Patterns {
			folder, place := path.Clean(destination), path.Join(s.workdir(), path.Join("/", pattern))
			switch {
			case source.context == nil:
			case path.Join("/", pattern) == "/" || pattern == "*":
				s.code, s.isAllCode = folder, true
			case !s.isAllCode && (folder == place || (folder == path.Dir(place) && !source.context.hasFolder(pattern)) || (source.selection.Parents && folder == s.workdir())):
				s.code = s.workdir()
			}
		}
	}
}

func (c *buildContext) hasFolder(name string) bool {
	info, err := os.Stat(path.Join(c.tree.Root, path.Join("/", name)))
	return err == nil && info.IsDir()
}

// isSystemFolder reports whether an image is likely to have files of its own there, which no checkout can replace.
func isSystemFolder(folder string) bool {
	return slices.Contains([]string{"/", "/go", "/opt", "/root", "/tmp", "/var"}, folder) || path.Dir(folder) == "/home" ||
		slices.ContainsFunc([]string{"/bin", "/etc", "/lib", "/sbin", api.Workspace}, func(top string) bool { return strings.HasPrefix(folder+"/", top+"/") }) ||
		slices.Contains([]string{"/home", "/usr", "/usr/bin", "/usr/lib", "/usr/share", "/usr/local", "/usr/local/bin", "/usr/local/lib", "/usr/local/share"}, folder)
}

// replaceCode has the last step link the image's copy of a project's code to the checkout, and returns that step's input.
func (b *builder) replaceCode(end *scope, finish *buildstep.Finish) [][]source {
	project := b.plan.project
	if project == nil || end.code == "" || !isWithin(b.plan.Context(), project.root) || (!end.isAllCode && end.code != end.config.Workdir) {
		return nil
	}
	// What is in there sets up the image, and is not the code.
	if isWithinDevcontainer(b.plan.Context()) {
		return nil
	}
	checkout := path.Join(api.Workspace, strings.TrimPrefix(b.plan.Context(), project.root))
	if isSystemFolder(end.code) && end.code != checkout {
		if end.isAllCode {
			b.say("%s keeps a copy of the code from this build, which will grow stale; copy it to a folder of its own, such as /app", end.code)
		}
		return nil
	}
	if end.code != checkout {
		b.say("%s becomes a link to the sandbox's code in %s", end.code, checkout)
	}
	finish.Code = &buildstep.Code{Folder: end.code, Checkout: checkout}
	return [][]source{{{document: &document{"files", strings.Join(project.files, "\x00")}}}}
}
