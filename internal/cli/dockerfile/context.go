package dockerfile

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"godel.dev/godel/internal/workspace/buildstep"
	"godel.dev/godel/pkg/api"
)

// buildContext is the folder that COPY reads, without what its .dockerignore leaves out.
type buildContext struct {
	tree       buildstep.Tree
	ignoreFile string
	// ignores is that file's part of the tree's Hides. byGit says that git hides more.
	ignores func(name string) (hidden, whole bool)
	byGit   bool
}

func (p *Plan) openContext(dir string) error {
	root, err := filepath.Abs(dir)
	if err == nil {
		root, err = filepath.EvalSymlinks(root)
	}
	if info, _ := os.Stat(root); err != nil || info == nil || !info.IsDir() {
		return api.Invalidf("context", "there is no folder %s", dir)
	}
	p.context = &buildContext{tree: buildstep.Tree{Root: root}}
	for _, name := range []string{p.file + ".dockerignore", filepath.Join(dir, ".dockerignore")} {
		text, err := p.readText(name)
		if api.HasCode(err, api.CodeNotFound) {
			continue
		} else if err != nil {
			return err
		}
		patterns, err := ignorefile.ReadAll(strings.NewReader(text))
		if err == nil {
			p.context.ignores, err = hider(patterns)
			p.context.tree.Hides = p.context.ignores
		}
		if p.context.ignoreFile = name; err != nil {
			return position{name, badPatternLine(text)}.errorf("%v", err)
		}
		break
	}
	return nil
}

func badPatternLine(text string) int {
	return 1 + max(0, slices.IndexFunc(strings.Split(text, "\n"), func(line string) bool {
		patterns, _ := ignorefile.ReadAll(strings.NewReader(line))
		_, err := patternmatcher.New(patterns)
		return err != nil
	}))
}

// hider makes a Tree's Hides of patterns as a .dockerignore has them.
func hider(patterns []string) (func(name string) (hidden, whole bool), error) {
	matcher, err := patternmatcher.New(patterns)
	if err != nil {
		return nil, err
	}
	// folders has what matched each one. Without it every name's parents would be matched anew.
	folders := map[string]patternmatcher.MatchInfo{".": {}}
	var match func(name string) (bool, patternmatcher.MatchInfo)
	match = func(name string) (bool, patternmatcher.MatchInfo) {
		parent, known := folders[path.Dir(name)]
		if !known {
			_, parent = match(path.Dir(name))
			folders[path.Dir(name)] = parent
		}
		hidden, info, _ := matcher.MatchesUsingParentResults(name, parent)
		return hidden, info
	}
	return func(name string) (hidden, whole bool) {
		hidden, _ = match(name)
		return hidden, hidden && !slices.ContainsFunc(matcher.Patterns(), func(pattern *patternmatcher.Pattern) bool {
			return pattern.Exclusion() && reachesInto(pattern.String(), name)
		})
	}, nil
}

// reachesInto reports whether a pattern may match something inside a folder.
func reachesInto(pattern, folder string) bool {
	parts := strings.Split(pattern, "/")
	for index, name := range strings.Split(folder, "/") {
		if index < len(parts) && strings.Contains(parts[index], "**") {
			return true
		}
		if matched, _ := path.Match(parts[min(index, len(parts)-1)], name); !matched || index >= len(parts)-1 {
			return false
		}
	}
	return true
}

func (c *buildContext) walk(selection buildstep.Selection, visit func(buildstep.File) error) error {
	err := c.tree.Walk(selection, visit)
	missing, isMissing := errors.AsType[*buildstep.MissingError](err)
	switch {
	case !isMissing:
		return err
	case missing.Hidden && c.byGit:
		return api.Errorf(api.CodeForbidden, "git ignores %.200q, so a project's build cannot read it; give it to the build as a setup_secret, or to sandboxes with copy", missing.Name)
	case missing.Hidden:
		return api.Errorf(api.CodeInvalid, "%s leaves out %.200q", c.ignoreFile, missing.Name)
	}
	return api.Errorf(api.CodeNotFound, "the context %s has no %.200q; paths and links are read inside that folder, and --context names another", c.tree.Root, missing.Name)
}

// check finds a source that is missing, and reads no folder.
func (s source) check() error {
	if s.context == nil {
		return nil
	}
	return s.context.walk(s.known(), func(buildstep.File) error { return fs.SkipDir })
}

// known leaves out the patterns that depend on an image.
func (s source) known() buildstep.Selection {
	s.selection.Patterns = slices.DeleteFunc(slices.Clone(s.selection.Patterns), isUnknown)
	return s.selection
}

// localSources visits those that are read on this host, with where they are named.
func (p *Plan) localSources(yield func(position, source) bool) {
	for _, step := range p.steps {
		for _, source := range slices.Concat(step.inputs...) {
			if source.context != nil && !yield(step.at.position, source) {
				return
			}
		}
	}
	for _, feature := range p.features() {
		if feature.files.context != nil && !yield(feature.at, feature.source()) {
			return
		}
	}
}

func (p *Plan) features() []*feature {
	if p.container == nil {
		return nil
	}
	return p.container.Features
}

// Context is the real path of the folder that COPY reads, or "" if the plan has no Dockerfile.
func (p *Plan) Context() string {
	if p.context == nil {
		return ""
	}
	return p.context.tree.Root
}
