// Package dockerfile builds a template from a Dockerfile or a devcontainer.json, with no Docker engine.
//
// Load reads the files into a Plan, and needs no server. Build then makes a chain of cached templates: one for
// each base image, and one for each RUN, COPY and ADD, which package buildstep carries out inside the sandbox.
// A step's name is the hash of its parent and of all that it reads. So the scheduler finds what is built already,
// and builds a step once however many ask for it.
package dockerfile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"godel.dev/godel/pkg/api"
)

// Options are those of `docker build`.
type Options struct {
	// Context is the folder that COPY reads. It defaults to the Dockerfile's.
	Context string
	// Target is the stage to build. It defaults to the last.
	Target string
	Args   map[string]string
}

// Plan is a build that has been checked as far as is possible without its images.
type Plan struct {
	// Setup has a devcontainer's lifecycle commands, to be run in the checkout. Build leaves them to its caller.
	Setup []string
	// Warnings say what is ignored.
	Warnings []string
	// Workspace is the folder that a devcontainer is for.
	Workspace string

	// file is the Dockerfile as the caller named it. read has the absolute paths of the files that the plan
	// was made of, and texts their contents.
	file        string
	read, texts []string
	options     Options
	escape      rune
	globals     []*instruction
	stages      []*stage
	context     *buildContext
	// container is nil for a Dockerfile by itself.
	container *container
	project   *project

	// The rest is for one architecture.
	architecture string
	globalArgs   variables
	target       *stage
	// steps and images are all that the target needs, as they look if nothing is known about the images.
	steps  []step
	images []string
}

// stage is a FROM and what follows it.
type stage struct {
	name string
	from *instruction
	body []*instruction
	base origin
}

// origin is a stage or an image. Its zero value is neither.
type origin struct {
	stage *stage
	image string
}

// Load reads a Dockerfile. Its errors begin with the file and the line.
func Load(path string, options Options) (*Plan, error) {
	p := &Plan{options: options}
	if err := p.loadDockerfile(path); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Plan) loadDockerfile(path string) error {
	p.file = path
	text, err := p.readText(path)
	if err != nil {
		return err
	}
	if err := p.parse(text); err != nil {
		return err
	}
	if err := p.openContext(cmp.Or(p.options.Context, filepath.Dir(path))); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(p.options.Args)) {
		if !p.declares(name) {
			p.Warnings = append(p.Warnings, fmt.Sprintf("%s has no ARG %.80s, so its value is ignored", path, name))
		}
	}
	return p.resolve(runtime.GOARCH)
}

func (p *Plan) declares(name string) bool {
	all := slices.Clone(p.globals)
	for _, stage := range p.stages {
		all = append(all, stage.body...)
	}
	_, builtIn := platformArgs("")[name]
	return builtIn || slices.ContainsFunc(all, func(in *instruction) bool {
		return in.keyword == "ARG" && slices.ContainsFunc(in.args, func(arg string) bool { return strings.HasPrefix(arg+"=", name+"=") })
	})
}

func platformArgs(architecture string) map[string]string {
	args := map[string]string{}
	for _, side := range []string{"BUILD", "TARGET"} {
		args[side+"PLATFORM"], args[side+"OS"], args[side+"ARCH"], args[side+"VARIANT"] = "linux/"+architecture, "linux", architecture, ""
	}
	return args
}

// resolve finds the stages that the target needs on an architecture, and checks them.
func (p *Plan) resolve(architecture string) error {
	p.architecture, p.steps, p.images, p.target = architecture, nil, nil, p.stages[len(p.stages)-1]
	if p.options.Target != "" {
		if p.target = p.findStage(p.options.Target, nil); p.target == nil {
			return api.Invalidf("target", "%s has no stage %.80q%s", p.file, p.options.Target, p.listStages())
		}
	}
	p.globalArgs = variables{values: platformArgs(architecture)}
	p.globalArgs.values["TARGETSTAGE"] = cmp.Or(p.target.name, "default")
	for name := range p.globalArgs.values {
		if value, given := p.options.Args[name]; given {
			p.globalArgs.values[name] = value
		}
	}
	global := &scope{plan: p, vars: p.globalArgs}
	for _, in := range p.globals {
		global.at = in
		global.declare()
	}
	if global.err != nil {
		return global.err
	}
	_, err := p.check(origin{stage: p.target}, map[*stage]*scope{})
	return err
}

// check evaluates a stage, after all that it needs.
func (p *Plan) check(from origin, checked map[*stage]*scope) (*scope, error) {
	stage := from.stage
	if stage == nil {
		if from.image != "" && !slices.Contains(p.images, from.image) {
			p.images = append(p.images, from.image)
		}
		return p.newScope(api.ImageConfig{}, from.image != api.ScratchImage), nil
	}
	if checked[stage] != nil {
		return checked[stage], nil
	}
	global := &scope{plan: p, vars: p.globalArgs, at: stage.from}
	if stage.base = global.locate(global.expand(stage.from.args[0]), stage, false); global.err != nil {
		return nil, global.err
	}
	base, err := p.check(stage.base, checked)
	if err != nil {
		return nil, err
	}
	steps, end, err := base.evaluate(stage)
	if err != nil {
		return nil, err
	}
	for _, step := range steps {
		for _, source := range slices.Concat(step.inputs...) {
			if _, err := p.check(source.from, checked); err != nil {
				return nil, err
			}
			if err := source.check(); err != nil {
				return nil, step.at.wrap(err)
			}
		}
	}
	p.steps, checked[stage] = append(p.steps, steps...), end
	return end, nil
}

// findStage looks at those before another, or at all for nil.
func (p *Plan) findStage(name string, before *stage) *stage {
	for _, stage := range p.stages {
		if stage == before {
			break
		}
		if strings.EqualFold(stage.name, name) {
			return stage
		}
	}
	return nil
}

func (p *Plan) listStages() string {
	var names []string
	for _, stage := range p.stages {
		if stage.name != "" {
			names = append(names, stage.name)
		}
	}
	if len(names) == 0 {
		return "; name one with FROM IMAGE AS NAME"
	}
	return "; it has " + strings.Join(names, ", ")
}

// locate finds what FROM names, or with isSource what --from does.
func (s *scope) locate(name string, within *stage, isSource bool) origin {
	p := s.plan
	index, notNumber := strconv.Atoi(name)
	switch found := p.findStage(name, within); {
	case name == "":
		s.failf("the image's name is empty; give its ARG a default, or a value with --build-arg")
	case isUnknown(name):
		s.failf("--from needs a variable that no ARG or ENV has set")
	case found != nil:
		return origin{stage: found}
	case isSource && notNumber == nil && index >= 0 && index < slices.Index(p.stages, within):
		return origin{stage: p.stages[index]}
	case isSource && (notNumber == nil || p.findStage(name, nil) != nil):
		s.failf("--from=%.80s must name a stage above this one", name)
	}
	image, err := AbsoluteImage(name, filepath.Dir(p.file))
	s.fail(err)
	return origin{image: image}
}

// AbsoluteImage makes the path of an image that lies on this host absolute, from dir. It leaves a registry's
// reference alone, even if a folder there has the same name.
func AbsoluteImage(image, dir string) (string, error) {
	local, isLocal := api.ImagePath(image)
	path := local
	if !filepath.IsAbs(local) {
		path = filepath.Join(dir, local)
	}
	if info, _ := os.Stat(path); image == api.ScratchImage || (!isLocal && !strings.HasPrefix(local, ".") && (info == nil || info.IsDir())) {
		return image, nil
	}
	absolute, err := filepath.Abs(path)
	return strings.TrimSuffix(image, local) + absolute, err
}

func (p *Plan) lexer() *shell.Lex { return shell.NewLex(p.escape) }

// position is a line of a file.
type position struct {
	file string
	line int
}

func (p position) String() string { return fmt.Sprintf("%s:%d", p.file, p.line) }

func (p position) errorf(format string, args ...any) error {
	return p.wrap(api.Errorf(api.CodeInvalid, format, args...))
}

// wrap puts the position before an error, unless that has one.
func (p position) wrap(err error) error {
	if err == nil || errors.As(err, new(placedError)) {
		return err
	}
	return placedError{fmt.Errorf("%s: %w", p, err)}
}

type placedError struct{ error }

func (e placedError) Unwrap() error { return e.error }
