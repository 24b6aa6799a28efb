// Package preset reads presets, which say what a coding agent needs in order to work in a sandbox.
package preset

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"godel.dev/godel/internal/base/spelling"
	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
)

//go:embed builtin/*.yaml
var builtin embed.FS

// Preset is one agent's needs. Allow, Env and HomeFiles are as in an api.Spawn.
type Preset struct {
	Description string `json:"description,omitempty" yaml:"description"`
	// Tool is the agent's program, and Install the command that installs it.
	Tool    string `json:"tool,omitempty" yaml:"tool"`
	Install string `json:"install,omitempty" yaml:"install"`
	// Command opens the agent's own interface. It defaults to Tool.
	Command []string `json:"command,omitempty" yaml:"command"`
	// Keys are the secrets of which the agent needs one.
	Keys      []Key             `json:"keys,omitempty" yaml:"keys"`
	Allow     []string          `json:"allow,omitempty" yaml:"allow"`
	Env       map[string]string `json:"env,omitempty" yaml:"env"`
	HomeFiles map[string]string `json:"home_files,omitempty" yaml:"home_files"`
}

// Key is a secret with the hosts that it is for.
type Key struct {
	Secret string   `json:"secret" yaml:"secret"`
	Hosts  []string `json:"hosts" yaml:"hosts"`
	// Description says where a user gets it.
	Description string `json:"description,omitempty" yaml:"description"`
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
	for _, extension := range extensions {
		path := filepath.Join(Dir(), name+extension)
		if content, err := os.ReadFile(path); Dir() == "" || errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return File{}, err
		} else {
			return parse(File{Name: name, Path: path}, content)
		}
	}
	content, err := builtin.ReadFile("builtin/" + name + ".yaml")
	if err != nil {
		return File{}, err
	}
	return parse(File{Name: name}, content)
}

func parse(file File, content []byte) (File, error) {
	file.Text = string(content)
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	decoder.KnownFields(true)
	err := decoder.Decode(&file.Preset)
	if err == nil || errors.Is(err, io.EOF) {
		err = file.validate()
	}
	if err != nil {
		return file, fmt.Errorf("%s: %w", file.Path, err)
	}
	if len(file.Command) == 0 {
		file.Command = []string{file.Tool}
	}
	return file, nil
}

func (p *Preset) validate() error {
	if p.Tool == "" && len(p.Command) == 0 {
		return api.Invalidf("tool", "a preset needs a tool or a command")
	}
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
