package dockerfile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/tailscale/hujson"

	"godel.dev/godel/pkg/api"
)

// container is what a devcontainer.json lays over its image.
type container struct {
	ContainerUser, RemoteUser string
	// RemoteEnv may refer to the image's variables and to Env. A nil value unsets one.
	Env       map[string]string
	RemoteEnv map[string]*string
	// Private has the variables whose values come from the caller's own. They go where a spawn's do, which is encrypted.
	Private      map[string]string
	Features     []*feature
	FeatureOrder []string

	userAt   position
	localEnv []string
}

var reference = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\$\{([a-zA-Z]+)(?::([^:}]*)(?::([^}]*))?)?\}`) })

func (c *container) remoteUser(image api.ImageConfig) string {
	return cmp.Or(c.RemoteUser, image.RemoteUser, c.ContainerUser, image.User)
}

// configure returns the settings of a template that is made of an image.
func (c *container) configure(image api.ImageConfig) api.ImageConfig {
	config := api.ImageConfig{User: image.User, Env: image.Env, Workdir: image.Workdir}
	if c == nil {
		return config
	}
	env := merged(config.Env, c.Env)
	config.Env = maps.Clone(env)
	for name, value := range c.RemoteEnv {
		if delete(config.Env, name); value == nil {
			continue
		}
		config.Env[name] = reference().ReplaceAllStringFunc(*value, func(whole string) string {
			parts := reference().FindStringSubmatch(whole)
			if parts[1] != "containerEnv" {
				return whole
			}
			return cmp.Or(c.Private[parts[2]], env[parts[2]], parts[3])
		})
	}
	config.User = c.remoteUser(image)
	return config
}

// FindDevcontainer returns a folder's devcontainer.json, or "". It takes one of a subfolder if there is no other.
func FindDevcontainer(dir string) string {
	for _, name := range []string{".devcontainer/devcontainer.json", ".devcontainer.json", "devcontainer.json"} {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && !info.IsDir() && (name[0] == '.' || isWithinDevcontainer(dir)) {
			return filepath.Join(dir, name)
		}
	}
	if nested := nestedDevcontainers(dir); len(nested) == 1 {
		return nested[0]
	}
	return ""
}

func isWithinDevcontainer(dir string) bool {
	return strings.Contains(realPath(dir)+"/", "/.devcontainer/")
}

func nestedDevcontainers(dir string) (files []string) {
	entries, _ := os.ReadDir(filepath.Join(dir, ".devcontainer"))
	for _, entry := range entries {
		file := filepath.Join(dir, ".devcontainer", entry.Name(), "devcontainer.json")
		if _, err := os.Stat(file); err == nil {
			files = append(files, file)
		}
	}
	return files
}

// LoadDevcontainer reads a devcontainer.json, or that of a folder. The options win over the file.
func LoadDevcontainer(name string, options Options) (*Plan, error) {
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		dir := name
		if name = FindDevcontainer(dir); name == "" && len(nestedDevcontainers(dir)) > 1 {
			return nil, api.Invalidf("devcontainer", "name one of %s", strings.Join(nestedDevcontainers(dir), ", "))
		} else if name == "" {
			return nil, api.FieldErrorf(api.CodeNotFound, "devcontainer", "%s has neither .devcontainer/devcontainer.json nor .devcontainer.json", dir)
		}
	}
	p := &Plan{file: name, options: options, escape: '\\', container: &container{}}
	text, err := p.readText(name)
	if err != nil {
		return nil, err
	}
	if p.Workspace = filepath.Dir(p.read[0]); strings.Contains(p.read[0], "/.devcontainer/") {
		p.Workspace = cmp.Or(p.read[0][:strings.LastIndex(p.read[0], "/.devcontainer/")], "/")
	}
	// The parser wants a line comment to end.
	root, err := hujson.Parse([]byte(text + "\n"))
	if err != nil {
		var line, column int
		_, _ = fmt.Sscanf(err.Error(), "hujson: line %d, column %d", &line, &column)
		return nil, position{name, max(line, 1)}.errorf("this is not JSON: %v", cmp.Or(errors.Unwrap(err), err))
	}
	d := &devcontainer{plan: p, file: name, text: text}
	if d.read(&root); d.err != nil {
		return nil, d.err
	}
	return p, nil
}

// devcontainer reads one file into a plan. Its methods keep the first error in err.
type devcontainer struct {
	plan       *Plan
	file, text string
	err        error
}

// field is a member of an object. Its value is nil if it is absent or null.
type field struct {
	name  string
	at    position
	value hujson.ValueTrimmed
}

func (d *devcontainer) fail(f field, complaint string) {
	if d.err == nil {
		d.err = f.at.errorf("%.80s %s", f.name, complaint)
	}
}

func (d *devcontainer) fieldOf(name string, offset int, value hujson.ValueTrimmed) field {
	if value.Kind() == 'n' {
		value = nil
	}
	return field{name, position{d.file, 1 + strings.Count(d.text[:offset], "\n")}, value}
}

func (d *devcontainer) members(f field) (fields []field) {
	object, isObject := f.value.(*hujson.Object)
	if !isObject {
		if f.value != nil {
			d.fail(f, "must be an object")
		}
		return nil
	}
	for _, member := range object.Members {
		fields = append(fields, d.fieldOf(member.Name.Value.(hujson.Literal).String(), member.Name.StartOffset, member.Value.Value))
	}
	return fields
}

func (d *devcontainer) byName(f field) map[string]field {
	fields := map[string]field{}
	for _, member := range d.members(f) {
		fields[member.name] = member
	}
	return fields
}

func isEmpty(f field) bool {
	switch value := f.value.(type) {
	case *hujson.Object:
		return len(value.Members) == 0
	case *hujson.Array:
		return len(value.Elements) == 0
	case hujson.Literal:
		return value.Kind() == 'f' || value.String() == ""
	}
	return true
}

// strings returns the values of a list.
func (d *devcontainer) strings(f field) (values []string) {
	list, isList := f.value.(*hujson.Array)
	if !isList {
		if f.value != nil {
			d.fail(f, "must be a list")
		}
		return nil
	}
	for _, element := range list.Elements {
		values = append(values, d.string(field{f.name, f.at, element.Value}))
	}
	return values
}

// string returns a value with its variables replaced. A number or a boolean counts as its text.
func (d *devcontainer) string(f field) string {
	literal, isLiteral := f.value.(hujson.Literal)
	if !isLiteral {
		if f.value != nil {
			d.fail(f, "must be a string")
		}
		return ""
	}
	workspace := d.plan.Workspace
	return reference().ReplaceAllStringFunc(literal.String(), func(whole string) string {
		switch parts := reference().FindStringSubmatch(whole); parts[1] {
		case "localEnv", "env":
			d.plan.container.localEnv = append(d.plan.container.localEnv, parts[2])
			return cmp.Or(os.Getenv(parts[2]), parts[3])
		case "localWorkspaceFolder":
			return workspace
		case "localWorkspaceFolderBasename":
			return filepath.Base(workspace)
		case "containerWorkspaceFolder":
			return api.Workspace
		case "containerWorkspaceFolderBasename":
			return path.Base(api.Workspace)
		case "devcontainerId":
			return hashOf(workspace)
		}
		return whole
	})
}

// runKeys leave the image as it is. They say how Docker is to run it, which a spawn's flags decide here.
var runKeys = [][2]string{
	{"initializeCommand", "nothing of a repository runs on the host"},
	{"postStartCommand", "run it in the sandbox"},
	{"postAttachCommand", "run it in the sandbox"},
	{"mounts", "give the sandbox --mount or --volume"},
	{"runArgs", "a sandbox has its own flags"},
	{"privileged", "--nested lets a sandbox make containers"},
	{"capAdd", "a sandbox's root has Docker's usual capabilities"},
	{"securityOpt", "a sandbox has its own confinement"},
}

func (d *devcontainer) read(root *hujson.Value) {
	whole := d.fieldOf("the file", root.StartOffset, root.Value)
	fields, p := d.byName(whole), d.plan
	if f := fields["dockerComposeFile"]; !isEmpty(f) {
		d.fail(f, "is not supported; name the service's own Dockerfile or image")
	}
	// The file is shared with other tools, for which such a key may have to stay.
	ignored := d.strings(d.byName(d.byName(fields["customizations"])["godel"])["ignore"])
	for _, key := range runKeys {
		if f := fields[key[0]]; !isEmpty(f) && !slices.Contains(ignored, f.name) {
			d.fail(f, fmt.Sprintf(`is not supported; %s. To build without it, add "customizations": {"godel": {"ignore": [%q]}}`, key[1], f.name))
		}
	}
	p.container.ContainerUser, p.container.RemoteUser = d.string(fields["containerUser"]), d.string(fields["remoteUser"])
	p.container.userAt = cmp.Or(fields["remoteUser"].at, fields["containerUser"].at)
	if folder := fields["workspaceFolder"]; !isEmpty(folder) && d.string(folder) != api.Workspace {
		p.Warnings = append(p.Warnings, fmt.Sprintf("%s: workspaceFolder is ignored; a sandbox has its checkout at %s", folder.at, api.Workspace))
	}
	d.readEnv(fields)
	d.readFeatures(fields)
	for _, key := range []string{"onCreateCommand", "updateContentCommand", "postCreateCommand"} {
		d.readCommand(fields[key], true)
	}
	d.readImage(whole, fields)
}

func (d *devcontainer) readEnv(fields map[string]field) {
	c := d.plan.container
	c.Env, c.RemoteEnv, c.Private = map[string]string{}, map[string]*string{}, map[string]string{}
	for _, key := range []string{"containerEnv", "remoteEnv"} {
		for _, f := range d.members(fields[key]) {
			before := len(c.localEnv)
			value := d.string(f)
			delete(c.Private, f.name)
			switch {
			case f.name == "" || strings.Contains(f.name, "="):
				d.fail(f, "is not the name of a variable")
			case f.value == nil:
				c.RemoteEnv[f.name] = nil
			case len(c.localEnv) > before && !strings.Contains(value, "${containerEnv:"):
				c.Private[f.name] = value
			case key == "remoteEnv":
				c.RemoteEnv[f.name] = &value
			default:
				c.Env[f.name] = value
			}
		}
	}
}

// readCommand takes a shell command, an argv, or at the top an object of those, which then run in order.
func (d *devcontainer) readCommand(f field, isTop bool) {
	var command string
	switch f.value.(type) {
	case *hujson.Object:
		if !isTop {
			d.fail(f, "must be a string or a list")
		}
		for _, member := range d.members(f) {
			d.readCommand(member, false)
		}
	case *hujson.Array:
		var words []string
		for _, word := range d.strings(f) {
			words = append(words, "'"+strings.ReplaceAll(word, "'", `'\''`)+"'")
		}
		command = strings.Join(words, " ")
	default:
		// A set-up command ends at its first failure, and one of these goes on.
		if command = d.string(f); strings.ContainsAny(command, ";\n") {
			command = "set +e; " + command
		}
	}
	if command != "" {
		d.plan.Setup = append(d.plan.Setup, command)
	}
}

func (d *devcontainer) readImage(whole field, fields map[string]field) {
	p, build := d.plan, d.byName(fields["build"])
	first := func(candidates ...field) field {
		return candidates[max(0, slices.IndexFunc(candidates, func(f field) bool { return f.value != nil }))]
	}
	fromHere := func(f field) string {
		name := d.string(f)
		if filepath.IsAbs(name) {
			return name
		}
		return filepath.Join(filepath.Dir(d.file), name)
	}
	if !isEmpty(build["options"]) {
		d.fail(build["options"], "is not supported, since no Docker engine reads them")
	}
	// Older files have these two at the top.
	dockerfile, context := first(build["dockerfile"], build["dockerFile"], fields["dockerFile"]), first(build["context"], fields["context"])
	args := map[string]string{}
	for _, f := range d.members(build["args"]) {
		args[f.name] = d.string(f)
	}
	p.options = Options{Context: cmp.Or(p.options.Context, fromHere(context)), Target: cmp.Or(p.options.Target, d.string(build["target"])), Args: merged(args, p.options.Args)}
	switch file, image := fromHere(dockerfile), d.string(fields["image"]); {
	case d.err != nil:
	case !isEmpty(dockerfile):
		d.err = dockerfile.at.wrap(p.loadDockerfile(file))
	case image == "":
		d.fail(whole, "needs an image, or a build with a dockerfile")
	default:
		p.stages = []*stage{{from: &instruction{position: fields["image"].at, args: []string{"'" + image + "'"}}}}
		d.err = p.resolve(runtime.GOARCH)
	}
}
