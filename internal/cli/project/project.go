// Package project reads and writes godel.yaml, a repository's settings for its sandboxes, and keeps the
// user's approvals of what such a file asks for.
package project

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/cli/configfile"
	"godel.dev/godel/internal/confine/hosttool"
	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/pkg/api"
)

// FileName is the file's name at the top of a work tree.
const FileName = "godel.yaml"

const fileVersion = 1

// File is the content of a godel.yaml.
type File struct {
	Version int `json:"version"`
	api.Spawn
	Team    string   `json:"team"`
	Preset  string   `json:"preset"`
	EnvFile []string `json:"env_file"`
	// Path has folders to put before PATH.
	Path []string `json:"path"`
	Environment

	// These hide the spawn's.
	HiddenFrom      commandLineOnly `json:"from"`
	HiddenFilesOnly commandLineOnly `json:"files_only"`
	HiddenStdin     commandLineOnly `json:"stdin"`
	HiddenTTY       commandLineOnly `json:"tty"`
	HiddenWorkTree  commandLineOnly `json:"work_tree"`
}

// Environment says how to build what the project's sandboxes start from. The base is the host, unless one of
// Image, Dockerfile, Devcontainer and the spawn's Template is set.
type Environment struct {
	Image        string            `json:"image"`
	Dockerfile   string            `json:"dockerfile"`
	Devcontainer string            `json:"devcontainer"`
	Context      string            `json:"context"`
	Target       string            `json:"target"`
	BuildArg     map[string]string `json:"build_arg"`
	Setup        []string          `json:"setup"`
	SetupAllow   []string          `json:"setup_allow"`
	SetupSecret  []string          `json:"setup_secret"`
	RebuildOn    []string          `json:"rebuild_on"`
}

type commandLineOnly struct{}

func (*commandLineOnly) UnmarshalJSON([]byte) error {
	return errors.New("this is about one run, so it belongs on the command line")
}

// Project is a repository with a godel.yaml. The host's paths in its File are absolute.
type Project struct {
	File
	git.Layout
	document configfile.Document
	// ownIsolation says that the caller has chosen one.
	ownIsolation bool
}

// Locate returns the work tree that dir is in.
func Locate(dir string) (git.Layout, bool) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	for ; err == nil && dir != "/" && filepath.Base(dir) != ".git"; dir = filepath.Dir(dir) {
		if layout, found := git.Locate(dir); found {
			return layout, layout.WorkTree != ""
		}
	}
	return git.Layout{}, false
}

// Find reads the file of the work tree that dir is in. It returns nil if there is none.
func Find(dir string) (*Project, error) {
	layout, found := Locate(dir)
	if !found {
		return nil, nil
	}
	file, err := os.OpenInRoot(layout.WorkTree, FileName)
	if errors.Is(err, fs.ErrNotExist) {
		if git.Exists(layout.WorkTree, "godel.yml") {
			return nil, fmt.Errorf("rename %s to %s", filepath.Join(layout.WorkTree, "godel.yml"), FileName)
		}
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	p := &Project{Layout: layout}
	if p.document, err = configfile.Decode(p.FilePath(), file, &p.File); err != nil {
		return nil, err
	}
	p.expand()
	return p, p.Locate(p.validate())
}

// SkipOwnPrograms takes a work tree's folders out of this process's PATH. With a virtual environment active,
// python3 then still means the host's installation.
func SkipOwnPrograms(workTree string) error {
	return os.Setenv("PATH", strings.Join(slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool {
		resolved, _ := filepath.EvalSymlinks(dir)
		return !filepath.IsAbs(dir) || hosttool.Within(dir, workTree) || hosttool.Within(resolved, workTree)
	}), ":"))
}

// FilePath is where the file is.
func (p *Project) FilePath() string { return filepath.Join(p.WorkTree, FileName) }

// Locate adds the file and line to an error about one of its fields.
func (p *Project) Locate(err error) error { return p.document.Locate(err) }

// Home is the same for all of a repository's work trees.
func (p *Project) Home() string {
	common := filepath.Clean(p.CommonDir)
	if filepath.Base(common) == ".git" {
		return filepath.Dir(common)
	}
	return common
}

// IsAt reports whether a spawn's repo is one of this repository's work trees.
func (p *Project) IsAt(repo string) bool {
	layout, found := Locate(repo)
	return filepath.IsAbs(repo) && found && filepath.Clean(layout.CommonDir) == filepath.Clean(p.CommonDir)
}

// expand turns what a file may write briefly into what a spawn needs.
func (p *Project) expand() {
	for _, paths := range [][]string{p.Mount, p.Copy, p.EnvFile} {
		for index, entry := range paths {
			paths[index] = p.hostPath(entry)
		}
	}
	for index, tool := range p.Tool {
		if strings.Contains(tool, "/") {
			p.Tool[index] = p.hostPath(tool)
		}
	}
	if local, isLocal := api.ImagePath(p.Image); isLocal || strings.HasPrefix(local, ".") || strings.HasPrefix(local, "~/") || strings.HasSuffix(local, ".tar") {
		p.Image = strings.TrimSuffix(p.Image, local) + p.hostPath(local)
	}
	if p.Devcontainer == "true" {
		p.Devcontainer = "."
	}
	p.Dockerfile, p.Devcontainer, p.Context = p.hostPath(p.Dockerfile), p.hostPath(p.Devcontainer), p.hostPath(p.Context)
	if len(p.Command) == 1 && strings.ContainsAny(p.Command[0], " \n") {
		p.Command = []string{"sh", "-c", p.Command[0]}
	}
	for index, folder := range p.Path {
		if rest, inHome := strings.CutPrefix(folder, "~/"); inHome {
			p.Path[index] = path.Join("/home/agent", rest)
		} else if !path.IsAbs(folder) {
			p.Path[index] = path.Join(api.Workspace, folder)
		}
	}
	if len(p.Path) > 0 {
		p.Env = overMap(map[string]string{api.PathPrefixVariable: strings.Join(p.Path, ":")}, p.Env)
	}
	for index, pattern := range p.RebuildOn {
		p.RebuildOn[index] = path.Clean(pattern)
	}
}

// hostPath makes the path before any colon absolute.
func (p *Project) hostPath(entry string) string {
	written, _, _ := strings.Cut(entry, ":")
	switch rest, inHome := strings.CutPrefix(written, "~/"); {
	case written == "" || filepath.IsAbs(written):
		return entry
	case inHome:
		return filepath.Join(os.Getenv("HOME"), rest) + entry[len(written):]
	}
	return filepath.Join(p.WorkTree, written) + entry[len(written):]
}

func (p *Project) validate() error {
	bases := slices.DeleteFunc([][2]string{{"template", p.Template}, {"image", p.Image}, {"dockerfile", p.Dockerfile}, {"devcontainer", p.Devcontainer}},
		func(base [2]string) bool { return base[1] == "" })
	switch {
	case p.Version > fileVersion:
		return api.Invalidf("version", "this Godel reads only version %d", fileVersion)
	case p.Repo != "" && p.Repo != ".":
		return api.Invalidf("repo", "the file is about the repository that it lies in, so leave this out")
	case len(bases) > 1:
		return api.Invalidf(bases[1][0], "an environment has one base, so leave out this or %s", bases[0][0])
	case p.Dockerfile == "" && p.Context != "":
		return api.Invalidf("context", "needs a dockerfile")
	case p.Dockerfile+p.Devcontainer == "" && p.Target != "":
		return api.Invalidf("target", "needs a dockerfile")
	case p.Dockerfile+p.Devcontainer == "" && len(p.BuildArg) > 0:
		return api.Invalidf("build_arg", "needs a dockerfile")
	case slices.ContainsFunc(p.Path, func(folder string) bool { return strings.ContainsAny(folder, ":$") }):
		return api.Invalidf("path", "list each folder by itself, as in [.venv/bin, ~/go/bin]; the rest of PATH follows them")
	case strings.Contains(p.Env["PATH"], "$"):
		return api.Invalidf("env", "values are not expanded, so PATH would hold a $; list the folders to add under path")
	}
	for index, tool := range p.Tool {
		// Its #! line and the folders beside it would choose what is shown of the host.
		if hosttool.Within(tool, p.WorkTree) || strings.HasPrefix(p.Shown(tool), "./") {
			return api.Invalidf(fmt.Sprintf("tool[%d]", index), "%.200s lies in the repository, which sandboxes have already; list its folder under path", tool)
		}
	}
	for index, pattern := range p.RebuildOn {
		if _, err := path.Match(pattern, ""); err != nil || !fs.ValidPath(pattern) || pattern == "." {
			return api.Invalidf(fmt.Sprintf("rebuild_on[%d]", index), "%.80q must be a file, a folder or a pattern inside the repository, such as packages/*/package.json", pattern)
		}
	}
	p.Repo = ""
	// Whether there is a command is known only later.
	checked := p.Spawn
	checked.Repo, checked.IdleTimeout = p.WorkTree, 0
	if len(checked.Command) == 0 {
		checked.Command = []string{"true"}
	}
	return checked.Validate()
}
