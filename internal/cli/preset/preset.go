// Package preset reads presets, which say what a coding agent needs in order to work in a sandbox.
package preset

import (
	"cmp"
	"embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/base/spelling"
	"godel.dev/godel/internal/cli/configfile"
	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
)

//go:embed builtin/*.yaml
var builtin embed.FS

// Preset is one agent's needs. Allow, Env and HomeFiles are as in an api.Spawn.
type Preset struct {
	Description string `json:"description,omitempty"`
	// Tool is the agent's program, and Install the command that installs it.
	Tool    string `json:"tool,omitempty"`
	Install string `json:"install,omitempty"`
	// Command opens the agent's own interface. It defaults to Tool.
	Command []string `json:"command,omitempty"`
	// Keys are the secrets of which the agent needs one.
	Keys      []Key             `json:"keys,omitempty"`
	Allow     []string          `json:"allow,omitempty"`
	Env       map[string]string `json:"env,omitempty"`
	HomeFiles map[string]string `json:"home_files,omitempty"`
}

// Key is a secret with the hosts that it is for.
type Key struct {
	Secret string   `json:"secret"`
	Hosts  []string `json:"hosts"`
	// Description says where a user gets it.
	Description string `json:"description,omitempty"`
}

// File is a preset with where it came from.
type File struct {
	Name string `json:"name"`
	// Path is empty for one that is built in.
	Path string `json:"path,omitempty"`
	Preset
	Text string `json:"-"`
}

// Dir is the folder of the user's own presets, or "" if there is no home. It is never relative, since the
// current folder may be a stranger's repository.
func Dir() string {
	for _, config := range []string{os.Getenv("XDG_CONFIG_HOME"), filepath.Join(os.Getenv("HOME"), ".config")} {
		if filepath.IsAbs(config) {
			return filepath.Join(config, "godel", "presets")
		}
	}
	return ""
}

var extensions = []string{".yaml", ".yml"}

// Names lists the built-in presets and the user's.
func Names() (names []string) {
	own, _ := os.ReadDir(Dir())
	shipped, _ := builtin.ReadDir("builtin")
	for _, entry := range slices.Concat(own, shipped) {
		extension := filepath.Ext(entry.Name())
		if name := strings.TrimSuffix(entry.Name(), extension); slices.Contains(extensions, extension) && api.IsName(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Load returns the user's preset of that name, or else the built-in one.
func Load(name string) (File, error) {
	names := Names()
	if !slices.Contains(names, name) {
		if near := spelling.Nearest(name, names); near != "" {
			return File{}, api.Invalidf("preset", "there is no preset %.64q; did you mean %q?", name, near)
		}
		return File{}, api.Invalidf("preset", "there is no preset %.64q; choose one of %s, or write your own as %s",
			name, strings.Join(names, ", "), filepath.Join(Dir(), "NAME.yaml"))
	}
	file := File{Name: name, Path: ownPath(name)}
	content, err := builtin.ReadFile("builtin/" + name + ".yaml")
	if file.Path != "" {
		content, err = os.ReadFile(file.Path)
	}
	if err != nil {
		return file, err
	}
	file.Text = string(content)
	document, err := configfile.Decode(cmp.Or(file.Path, name), strings.NewReader(file.Text), &file.Preset)
	if err != nil {
		return file, err
	}
	if file.Tool == "" && len(file.Command) == 0 {
		return file, fmt.Errorf("%s:1: a preset needs a tool or a command", file.Path)
	}
	if err := file.validate(); err != nil {
		return file, document.Locate(err)
	}
	if len(file.Command) == 0 {
		file.Command = []string{file.Tool}
	}
	return file, nil
}

// ownPath is the user's file of a preset, or "".
func ownPath(name string) string {
	for _, extension := range extensions {
		path := filepath.Join(Dir(), name+extension)
		if _, err := os.Lstat(path); err == nil && filepath.IsAbs(path) {
			return path
		}
	}
	return ""
}

func (p *Preset) validate() error {
	for index, key := range p.Keys {
		field := fmt.Sprintf("keys[%d]", index)
		if err := api.ValidateSecretName(field+".secret", key.Secret); err != nil {
			return err
		}
		if len(key.Hosts) == 0 {
			return api.Invalidf(field+".hosts", "name the hosts that the key is for")
		}
		if _, err := netrule.ParseBinding(field+".hosts", key.Hosts); err != nil {
			return err
		}
	}
	if _, err := netrule.Parse("allow", p.Allow); err != nil {
		return err
	}
	return (&api.Spawn{Env: p.Env, HomeFiles: p.HomeFiles}).Validate()
}
