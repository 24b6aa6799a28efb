package project

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"godel.dev/godel/internal/cli/dockerfile"
	"godel.dev/godel/internal/confine/hosttool"
)

// DraftOptions choose a base in place of the repository's own.
type DraftOptions struct {
	Host  bool
	Image string
}

// Draft is a first godel.yaml for a repository.
type Draft struct {
	Text string
	// Test is a command that is likely to run its tests, and Notes say what the user should see to.
	Test  string
	Notes []string
}

// drafter gathers a draft's settings.
type drafter struct {
	Draft
	root string
	// files are those that a sandbox would have.
	files                               []string
	base                                map[string]string
	setup, rebuildOn, allow, tool, path []string
	env                                 map[string]string
}

// NewDraft looks at the files of a work tree. It runs none of them.
func NewDraft(ctx context.Context, workTree string, options DraftOptions) (Draft, error) {
	files, err := ListFiles(ctx, workTree)
	if err != nil {
		return Draft{}, err
	}
	d := &drafter{root: workTree, files: files, base: map[string]string{}, env: map[string]string{}}
	hasOwnSetup := false
	if options.Image != "" {
		d.base["image"] = options.Image
	} else if !options.Host {
		hasOwnSetup = d.findBase()
	}
	for _, kind := range ecosystems {
		for _, dir := range d.foldersWith(kind.manifests) {
			kind.add(folder{d, dir})
		}
	}
	if hasOwnSetup {
		d.setup, d.path, d.env = nil, nil, nil
	}
	if len(d.setup)+len(d.base) == 0 {
		d.Notes = append(d.Notes, "found no dependencies that Godel knows; list the commands that install them under setup")
	}
	d.Text, d.Test = d.text(), cmp.Or(d.Test, "make test")
	return d.Draft, nil
}

// findBase takes the repository's devcontainer.json or else its Dockerfile, and reports whether that installs the dependencies itself.
func (d *drafter) findBase() (hasSetup bool) {
	if found := dockerfile.FindDevcontainer(d.root); found != "" {
		plan, err := dockerfile.LoadDevcontainer(found, dockerfile.Options{})
		if name, _ := filepath.Rel(d.root, found); d.accept("devcontainer", name, err) {
			return len(plan.Setup) > 0
		}
	}
	for _, name := range []string{"Dockerfile.dev", "dev.Dockerfile", "Dockerfile", "Containerfile"} {
		if !slices.Contains(d.files, name) {
			continue
		}
		plan, err := dockerfile.Load(filepath.Join(d.root, name), dockerfile.Options{})
		if d.accept("dockerfile", name, err) {
			if stage := plan.DevelopmentStage(); stage != "" {
				d.base["target"] = stage
			}
			break
		}
	}
	return false
}

func (d *drafter) accept(key, name string, unusable error) bool {
	if unusable != nil {
		d.Notes = append(d.Notes, fmt.Sprintf("%s is not used, since %v", name, unusable))
		return false
	}
	// A Dockerfile may install from anywhere, and the package registries are the most of that.
	d.base[key], d.allow = name, []string{"packages"}
	d.Notes = append(d.Notes, "the environment is built from "+name+"; `godel init --force --host` uses this host's tools instead")
	return true
}

// foldersWith returns the top if it has one of the manifests, and otherwise the folders below it that have.
func (d *drafter) foldersWith(manifests []string) (dirs []string) {
	for _, name := range d.files {
		dir := path.Dir(name)
		switch {
		case !slices.Contains(manifests, path.Base(name)):
		case dir == ".":
			return []string{dir}
		case plainName(dir) && !slices.Contains(sideFolders, dir):
			dirs = addNew(dirs, dir)
		}
	}
	return dirs
}

// sideFolders hold what the project's tests can do without.
var sideFolders = strings.Fields("doc docs website example examples vendor third_party test tests testdata bench benchmarks scripts tools")

// plainName reports whether a repository's text can stand in a command as it is.
func plainName(text string) bool {
	return text != "" && text[0] != '-' && !strings.ContainsFunc(text, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("-_.", r)
	})
}

func addNew(list []string, items ...string) []string {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// folder is one of the repository's that has dependencies of its own.
type folder struct {
	*drafter
	dir string
}

// has reports whether the folder has a file, or a folder with files, of that name.
func (f folder) has(name string) bool {
	return slices.ContainsFunc(f.files, func(file string) bool { return hosttool.Within(file, path.Join(f.dir, name)) })
}

func (f folder) read(name string) []byte {
	root, err := os.OpenRoot(f.root)
	if err != nil {
		return nil
	}
	defer root.Close()
	content, _ := root.ReadFile(path.Join(f.dir, name))
	return []byte(strings.TrimPrefix(string(content), "\uFEFF"))
}

func (f folder) inFolder(command string) string {
	if f.dir == "." {
		return command
	}
	return "cd " + f.dir + " && " + command
}

func (f folder) run(command string) { f.setup = append(f.setup, f.inFolder(command)) }

// dependOn lists those of the files that exist.
func (f folder) dependOn(names ...string) {
	for _, name := range names {
		if f.has(name) {
			f.rebuildOn = addNew(f.rebuildOn, path.Join(f.dir, name))
		}
	}
}

func (f folder) testWith(command string) {
	if f.dir != "." {
		command = "sh -c '" + f.inFolder(command) + "'"
	}
	f.Test = cmp.Or(f.Test, command)
}

func (d *drafter) reach(rule string) {
	if !slices.Contains(d.allow, "packages") {
		d.allow = addNew(d.allow, rule)
	}
}

// need asks for those of the host's programs that lie outside its system folders. An image brings its own.
func (d *drafter) need(programs ...string) {
	for _, name := range programs {
		if len(d.base) > 0 {
			return
		}
		found, err := exec.LookPath(name)
		if err == nil {
			found, err = filepath.EvalSymlinks(found)
		}
		if err != nil {
			d.Notes = addNew(d.Notes, name+" is not on PATH; install it and run `godel init --force`, or name an image that has it")
		} else if !hosttool.WithinAny(found, []string{"/usr", "/bin", "/nix/store"}) {
			d.tool = addNew(d.tool, name)
		}
	}
}

func (d *drafter) text() string {
	var text strings.Builder
	section := func(comment, key string, value any, present bool) {
		if present {
			fmt.Fprintf(&text, "\n# %s\n", comment)
			encoder := yaml.NewEncoder(&text)
			encoder.SetIndent(2)
			if key != "" {
				value = map[string]any{key: value}
			}
			_ = encoder.Encode(value)
			_ = encoder.Close()
		}
	}
	text.WriteString("# The sandboxes of this repository. Any flag of `godel spawn` can be a key here, and flags win.\nversion: 1\n")
	section("What the environment is built on.", "", d.base, len(d.base) > 0)
	section("The host's programs that sandboxes may run.", "tool", d.tool, len(d.tool) > 0)
	section("These run once, in a checkout. What they leave lies under every later one.", "setup", d.setup, len(d.setup) > 0)
	section("What the build may reach.", "setup_allow", d.allow, len(d.allow) > 0)
	section("The environment is built again when one of these changes.", "rebuild_on", d.rebuildOn, len(d.rebuildOn) > 0)
	section("These folders go before PATH.", "path", d.path, len(d.path) > 0)
	section("Variables for the build and the sandboxes.", "env", d.env, len(d.env) > 0)
	text.WriteString("\n# More that you may want:\n# cpu: 2\n# memory: 4Gi\n# allow: [packages, github]\n# copy: [.env]\n")
	return text.String()
}
