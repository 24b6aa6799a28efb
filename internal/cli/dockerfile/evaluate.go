package dockerfile

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"godel.dev/godel/internal/workspace/buildstep"
	"godel.dev/godel/pkg/api"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// unknown stands for the value of a variable that an image may have, before that image is fetched.
const unknown = "\uffff"

func isUnknown(text string) bool { return strings.Contains(text, unknown) }

// variables are what an instruction's words can refer to.
type variables struct {
	values map[string]string
	// open says that there may be more.
	open bool
}

func (v variables) Get(name string) (string, bool) {
	if value, set := v.values[name]; set || !v.open {
		return value, set
	}
	return unknown, true
}

func (v variables) Keys() []string { return slices.Sorted(maps.Keys(v.values)) }

// step is an instruction that changes files.
type step struct {
	at   *instruction
	spec buildstep.Step
	// inputs are the archives that it reads, each made of some sources.
	inputs [][]source
	// offline is RUN --network=none.
	offline bool
	// secrets are those that its mounts ask for.
	secrets []secretMount
}

// scope is what the instructions so far have set. Its methods keep the first error in err.
type scope struct {
	plan *Plan
	// config.Env has what ENV has set, over imageEnv. vars has the ARGs too.
	config   api.ImageConfig
	imageEnv map[string]string
	vars     variables
	// folders are the WORKDIRs that the next step is to make.
	folders []buildstep.Folder
	// code is the folder that is laid out as the context is. isAllCode says that all of that was copied there.
	code      string
	isAllCode bool

	stage *stage
	at    *instruction
	err   error
}

func (p *Plan) newScope(image api.ImageConfig, open bool) *scope {
	s := &scope{plan: p, config: image, imageEnv: image.Env}
	s.config.Env = map[string]string{"PATH": defaultPath}
	maps.Copy(s.config.Env, image.Env)
	s.vars = variables{values: maps.Clone(s.config.Env), open: open}
	if len(image.Shell) == 0 {
		s.config.Shell = []string{"/bin/sh", "-c"}
	}
	return s
}

func (s *scope) fail(err error) {
	if s.err == nil {
		s.err = s.at.wrap(err)
	}
}

func (s *scope) failf(format string, args ...any) { s.fail(s.at.errorf(format, args...)) }

func (s *scope) expand(word string) string {
	expanded, _, err := s.plan.lexer().ProcessWord(word, s.vars)
	if err != nil {
		s.failf("%v", err)
	}
	return expanded
}

func (s *scope) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join("/", s.config.Workdir, name)
}

// evaluate returns the steps of a stage that builds on this scope, and the scope at its end.
func (s *scope) evaluate(stage *stage) (steps []step, end *scope, err error) {
	if len(s.config.OnBuild) > 0 {
		return nil, nil, stage.from.errorf("its base has ONBUILD instructions, which are not supported; write them out after this line, on a base without them")
	}
	end = new(*s)
	end.config.Env, end.vars.values, end.folders, end.stage = maps.Clone(s.config.Env), maps.Clone(s.vars.values), slices.Clone(s.folders), stage
	for _, end.at = range stage.body {
		if next := end.apply(); next != nil {
			next.at, next.spec.Folders, end.folders = end.at, end.folders, nil
			steps = append(steps, *next)
		}
		if end.err != nil {
			return nil, nil, end.err
		}
	}
	return steps, end, nil
}

func (s *scope) apply() *step {
	switch args := s.at.args; s.at.keyword {
	case "RUN":
		return s.run()
	case "COPY", "ADD":
		return s.copy()
	case "ARG":
		s.declare()
	case "ENV":
		s.setEnv()
	case "USER":
		s.config.User = s.expand(args[0])
	case "SHELL":
		s.config.Shell = args
	case "ONBUILD":
		s.config.OnBuild = []string{s.at.text}
	case "WORKDIR":
		s.config.Workdir = s.absolute(s.expand(args[0]))
		s.folders = append(s.folders, buildstep.Folder{Path: s.config.Workdir, User: s.config.User})
	}
	return nil
}

func (s *scope) declare() {
	for _, arg := range s.at.args {
		name, value, hasDefault := strings.Cut(arg, "=")
		if name = s.expand(name); name == "" {
			s.failf("write ARG NAME or ARG NAME=DEFAULT")
		}
		if given, isGiven := s.plan.options.Args[name]; isGiven {
			s.vars.values[name] = given
		} else if hasDefault {
			s.vars.values[name] = s.expand(value)
		} else if global, isGlobal := s.plan.globalArgs.values[name]; isGlobal {
			s.vars.values[name] = global
		}
	}
}

// setEnv reads all values before it sets any. The parser gives a name, a value and a separator for each.
func (s *scope) setEnv() {
	set := map[string]string{}
	for pair := range slices.Chunk(s.at.args, 3) {
		name := s.expand(pair[0])
		if set[name] = s.expand(pair[1]); name == "" || strings.Contains(name, "=") {
			s.failf("write ENV NAME=VALUE")
		}
	}
	maps.Copy(s.config.Env, set)
	maps.Copy(s.vars.values, set)
}

// runEnv leaves out what the sandbox has from the image, so that the proxy's variables stay on top of that.
func (s *scope) runEnv() map[string]string {
	env := maps.Clone(s.vars.values)
	maps.DeleteFunc(env, func(name, value string) bool {
		own, set := s.imageEnv[name]
		return set && own == value && !slices.Contains(buildstep.SandboxVariables, name)
	})
	return env
}

func (s *scope) workdir() string { return cmp.Or(s.config.Workdir, "/") }
