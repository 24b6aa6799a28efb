package project

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// ecosystems has, for each language, the files that mark a folder and how to draft its set-up.
var ecosystems = []struct {
	manifests []string
	add       func(folder)
}{
	{[]string{"go.mod", "go.work"}, addGo},
	{[]string{"Cargo.toml"}, addCargo},
	{[]string{"pyproject.toml", "setup.py", "requirements.txt"}, addPython},
	{[]string{"package.json"}, addNode},
}

func addGo(f folder) {
	f.need("go")
	f.reach("go")
	f.run("go mod download")
	// This fills the build cache, also if a package is broken.
	f.run("go list -e -export -test ./... >/dev/null")
	f.dependOn("go.mod", "go.sum", "go.work", "go.work.sum")
	f.testWith("go test ./...")
}

func addCargo(f folder) {
	f.need("cargo")
	f.reach("cargo")
	f.run("cargo fetch")
	f.run("cargo test --no-run || true")
	f.dependOn("Cargo.toml", "Cargo.lock", "rust-toolchain.toml", "rust-toolchain", ".cargo/config.toml")
	f.dependOnMembers("Cargo.lock", "Cargo.toml")
	f.testWith("cargo test")
}

// dependOnMembers lists the manifests of a workspace's members, unless a lock file speaks for them.
func (f folder) dependOnMembers(lock, manifest string) {
	if f.has(lock) {
		return
	}
	for _, name := range f.files {
		if below, inside := strings.CutPrefix(name, strings.TrimPrefix(f.dir+"/", "./")); inside && path.Base(name) == manifest && below != manifest && strings.Count(below, "/") <= 2 {
			f.rebuildOn = addNew(f.rebuildOn, path.Join(f.dir, anyMember(below)))
		}
	}
}

// anyMember turns packages/a/package.json into packages/*/package.json.
func anyMember(manifest string) string {
	return path.Join(path.Dir(path.Dir(manifest)), "*", path.Base(manifest))
}

// homeBin is where the set-up installs a package manager, so that it has the project's version on any base.
const homeBin = "~/.local/bin"

func addNode(f folder) {
	var manifest struct {
		PackageManager string          `json:"packageManager"`
		Workspaces     json.RawMessage `json:"workspaces"`
	}
	_ = json.Unmarshal(f.read("package.json"), &manifest)
	pinned, _, _ := strings.Cut(manifest.PackageManager, "+")
	manager, version, _ := strings.Cut(pinned, "@")
	if !plainName(version) {
		version = ""
	}
	install := func(name, fallback string) {
		f.setup, f.path = addNew(f.setup, "npm install --global --prefix ~/.local "+name+"@"+cmp.Or(version, fallback)), addNew(f.path, homeBin)
	}
	frozen := func(lock, flag string) string {
		if f.dependOn(lock); f.has(lock) {
			return " " + flag
		}
		return ""
	}
	f.need("node", "npm")
	f.reach("npm")
	f.dependOn("package.json", ".npmrc", "patches")
	lock := "package-lock.json"
	switch {
	case manager == "pnpm" || (manager == "" && f.has("pnpm-lock.yaml")):
		manager, lock = "pnpm", "pnpm-lock.yaml"
		install("pnpm", pnpmFor(f.read(lock)))
		f.run("pnpm install" + frozen(lock, "--frozen-lockfile"))
		f.dependOn("pnpm-workspace.yaml")
	case manager == "yarn" || (manager == "" && f.has("yarn.lock")):
		manager, lock = "yarn", "yarn.lock"
		if strings.HasPrefix(version, "1.") || (version == "" && !f.has(".yarnrc.yml")) {
			install("yarn", "1")
			f.run("yarn install" + frozen(lock, "--frozen-lockfile"))
		} else {
			install("@yarnpkg/cli-dist", "4")
			f.run("yarn install" + frozen(lock, "--immutable"))
		}
		f.dependOn(".yarnrc", ".yarnrc.yml", ".yarn/patches")
	case f.has(lock) || f.has("npm-shrinkwrap.json"):
		manager = "npm"
		f.run("npm ci")
		f.dependOn(lock, "npm-shrinkwrap.json")
	default:
		manager = "npm"
		f.run("npm install")
		// This takes in a lock file that comes later.
		f.rebuildOn[slices.Index(f.rebuildOn, path.Join(f.dir, "package.json"))] = path.Join(f.dir, "package*.json")
	}
	if manifest.Workspaces != nil || f.has("pnpm-workspace.yaml") {
		f.dependOnMembers(lock, "package.json")
	}
	f.path = addNew(f.path, path.Join(f.dir, "node_modules/.bin"))
	f.testWith(manager + " test")
}

// pnpmFor returns the major version that writes a lock file's format.
func pnpmFor(lock []byte) string {
	line, _, _ := bytes.Cut(lock, []byte("\n"))
	switch format := strings.Trim(strings.TrimPrefix(string(line), "lockfileVersion:"), " '\"\r"); {
	case strings.HasPrefix(format, "5"):
		return "7"
	case strings.HasPrefix(format, "6"):
		return "8"
	}
	return "10"
}

// pyproject is what a pyproject.toml says about installing.
type pyproject struct {
	Project struct {
		Name   string
		Extras map[string]any `toml:"optional-dependencies"`
	}
	Groups map[string]any `toml:"dependency-groups"`
	Tool   map[string]any
}

// forTests returns the names under which projects list what their tests need. Those for tests alone come first.
func forTests(lists map[string]any) []string {
	names := slices.Sorted(maps.Keys(lists))
	for _, wanted := range [][]string{{"test", "tests", "testing"}, {"dev", "develop", "development"}} {
		if found := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !slices.Contains(wanted, name) }); len(found) > 0 {
			return found
		}
	}
	return nil
}

func flagEach(flag string, values []string) (flags string) {
	for _, value := range values {
		flags += " " + flag + " " + value
	}
	return flags
}

func addPython(f folder) {
	var described pyproject
	_ = toml.Unmarshal(f.read("pyproject.toml"), &described)
	extras, groups := forTests(described.Project.Extras), forTests(described.Groups)
	install := func(name string) {
		own := "~/.local/share/" + name
		f.setup = addNew(f.setup, "python3 -m venv "+own+" && "+own+"/bin/pip install --quiet "+name+" && mkdir -p "+homeBin+" && ln -sf "+own+"/bin/"+name+" "+homeBin)
		f.path = addNew(f.path, homeBin)
	}
	f.need("python3")
	f.reach("pypi")
	f.dependOn("pyproject.toml", "setup.py", "setup.cfg", ".python-version")
	f.path = addNew(f.path, path.Join(f.dir, ".venv/bin"))
	switch {
	case f.has("uv.lock"):
		install("uv")
		f.run("uv sync --frozen" + flagEach("--extra", extras) + flagEach("--group", groups))
		f.dependOn("uv.lock", "uv.toml")
		// Otherwise `uv run` would want the network.
		f.env["UV_NO_SYNC"] = "1"
	case f.has("poetry.lock") || described.Tool["poetry"] != nil:
		install("poetry")
		f.run("poetry install --no-interaction" + flagEach("--extras", extras))
		f.dependOn("poetry.lock", "poetry.toml")
		f.env["POETRY_VIRTUALENVS_IN_PROJECT"] = "true"
	default:
		f.addPip(described.Project.Name != "" || f.has("setup.py"), extras, groups)
	}
	f.testWith("pytest")
}

// dependOnRequirements lists one of pip's files, and those that it includes.
func (f folder) dependOnRequirements(name string) {
	if !f.has(name) || slices.Contains(f.rebuildOn, path.Join(f.dir, name)) {
		return
	}
	f.dependOn(name)
	for line := range strings.Lines(string(f.read(name))) {
		words := strings.Fields(strings.Replace(line, "=", " ", 1))
		if len(words) > 1 && slices.Contains([]string{"-r", "--requirement", "-c", "--constraint"}, words[0]) {
			f.dependOnRequirements(path.Join(path.Dir(name), words[1]))
		}
	}
}

func (f folder) addPip(isPackage bool, extras, groups []string) {
	var lists []string
	for name := range strings.FieldsSeq(`requirements.txt requirements-dev.txt requirements_dev.txt dev-requirements.txt requirements-test.txt requirements_test.txt
		test-requirements.txt requirements/base.txt requirements/test.txt requirements/tests.txt requirements/dev.txt tests/requirements.txt`) {
		if f.has(name) {
			lists = append(lists, name)
		}
	}
	for _, list := range lists {
		f.dependOnRequirements(list)
	}
	f.run("python3 -m venv .venv")
	if len(groups) > 0 {
		f.run(".venv/bin/pip install --quiet 'pip>=25.1'")
	}
	wanted := flagEach("-r", lists) + flagEach("--group", groups)
	if isPackage && len(extras) > 0 {
		wanted += " -e '.[" + strings.Join(extras, ",") + "]'"
	} else if isPackage {
		wanted += " -e ."
	}
	// Many projects leave it to tox or to their CI to install it.
	if len(extras)+len(groups) == 0 && (f.has("tests") || f.has("test")) {
		wanted += " pytest"
	}
	if wanted != "" {
		f.run(".venv/bin/pip install" + wanted)
	}
}
