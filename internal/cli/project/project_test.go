package project

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
)

func TestMain(m *testing.M) {
	gittest.Isolate()
	os.Exit(m.Run())
}

func load(t *testing.T, repo *gittest.Repo, text string) *Project {
	t.Helper()
	repo.Write(FileName, text)
	found, err := Find(repo.Dir)
	require.NoError(t, err)
	return found
}

func TestAFileReadsTheSameHoweverItIsSaved(t *testing.T) {
	const text = "setup:\n  - |\n    one\n    two\nrebuild_on: [./lock]\nidle_timeout: 5m\nenv:\n  a-b: no\ncommand: npm test\npath: [bin, ~/bin]\nmount: [data:/data]\nrepo: .\n"
	repo := gittest.New(t)
	wanted := load(t, repo, text).File
	assert.Equal(t, Environment{Setup: []string{"one\ntwo\n"}, RebuildOn: []string{"lock"}}, wanted.Environment)
	assert.Equal(t, map[string]string{"a-b": "no", api.PathPrefixVariable: "/workspace/bin:/home/agent/bin"}, wanted.Env)
	assert.Equal(t, []string{"sh", "-c", "npm test"}, wanted.Command)
	assert.Equal(t, []string{repo.Path("data") + ":/data"}, wanted.Mount)
	for _, saved := range []string{"\uFEFF" + text, strings.ReplaceAll(text, "\n", "\r\n"), strings.TrimSpace(text), strings.ReplaceAll(text, "_", "-")} {
		assert.Equal(t, wanted, load(t, repo, saved).File, "%q", saved)
	}
	assert.Zero(t, load(t, repo, "# nothing yet\n").File)
}

func TestMistakesHaveTheirLine(t *testing.T) {
	repo := gittest.New(t)
	for text, wanted := range map[string]string{
		"version: 2":                          ":1: version: this Godel reads only version 1",
		"image: a\ndockerfile: b":             ":2: dockerfile: an environment has one base",
		"cpu: 1\ntty: true":                   ":2: tty: this is about one run",
		"from: x":                             ":1: from: this is about one run",
		"tool:\n- make\n- ./bin/own":          ":3: tool[1]: ",
		"repo: /elsewhere":                    ":1: repo: the file is about the repository",
		"rebuild_on:\n- lock\n- ../lock":      ":3: rebuild_on[1]:",
		"env: {PATH: 'bin:$PATH'}":            ":1: env: values are not expanded",
		"setup:\n- echo note: this":           ":2: setup[0]: must be a single value; put it in quotes",
		"cpu: 1\nisolation: container":        ":2: isolation:",
		"env:\n- A=b":                         ":2: env: must be keys with values",
		"cpu: 1\nmemory: 4":                   ":2: memory:",
		"rebuild_on: lock\nrebuild-on: other": ":2: the key \"rebuild-on\" is given twice",
	} {
		repo.Write(FileName, text)
		_, err := Find(repo.Dir)
		assert.ErrorContains(t, err, repo.Path(FileName)+wanted)
	}
	repo.Remove(FileName)
	repo.Write("godel.yml", "")
	_, err := Find(repo.Dir)
	assert.ErrorContains(t, err, "rename")
}

func TestAllThatReachesBeyondTheSandboxIsListed(t *testing.T) {
	repo, outside := gittest.New(t), gittest.Folder(t)
	repo.Symlink("link", outside.Dir)
	assert.Empty(t, load(t, repo, "image: node:22\nsetup: [make]\nmemory: 1Gi\nenv: {A: b}\nisolation: process").Reach())
	assert.ElementsMatch(t, []string{
		"allow: npm", "setup_allow: pypi", "secret: A", "setup_secret: B", "mount: " + outside.Dir + ":/m", "tool: node", "copy: ./.env", "env_file: " + outside.Dir,
		"volume: v:/v", "isolation: none", "nested: true", "branch: main", "preset: claude", "team: other", "backend: e2b", "ephemeral: true", "image: /images/a",
	}, load(t, repo, `{allow: npm, setup_allow: pypi, secret: A, setup_secret: B, mount: "link:/m", tool: node, copy: .env, env_file: link, volume: "v:/v",
  isolation: none, nested: true, ephemeral: true, branch: main, preset: claude, team: other, backend: e2b, image: /images/a}`).Reach())
	keys := slices.Collect(maps.Keys(maps.Collect(fields(&File{}))))
	assert.Subset(t, keys, harmless)
}

func TestApprovalsAreNotAddedUp(t *testing.T) {
	repo, dir := gittest.New(t), t.TempDir()
	asked := func(in *gittest.Repo, text string, approve bool) []string {
		p := load(t, in, text)
		approvals, err := p.Approvals(dir)
		require.NoError(t, err)
		items := approvals.Asked(p.Reach())
		if approve {
			require.NoError(t, approvals.Add(items))
		}
		return items
	}
	assert.Len(t, asked(repo, "secret: KEY\nallow: npm", true), 2)
	assert.Len(t, asked(repo, "allow: example.com", true), 1)
	assert.Empty(t, asked(repo, "secret: KEY", false))
	assert.Empty(t, asked(repo.Worktree("other"), "secret: KEY", false))
	assert.NotEmpty(t, asked(gittest.New(t), "secret: KEY", false))
	assert.NotEmpty(t, asked(repo, "secret: KEY\nallow: example.com", false))

	assert.NotEmpty(t, asked(repo, "isolation: vm", true))
	assert.Equal(t, []string{"isolation: process"}, asked(repo, "cpu: 1", true))
	assert.Empty(t, asked(repo, "cpu: 1", false))

	assert.NotEmpty(t, asked(repo, "{isolation: vm, allow: [internet, '!example.org']}", true))
	assert.NotEmpty(t, asked(repo, "{isolation: vm, allow: internet}", false))
	assert.NotEmpty(t, asked(repo, "tool: make", true))
	assert.NotEmpty(t, asked(repo, "allow: [internet, '!example.org']", false))

	assert.Empty(t, asked(repo, "secret: KEY", false))
	require.NoError(t, os.RemoveAll(repo.Path(".git")))
	repo.Git("init")
	assert.NotEmpty(t, asked(repo, "secret: KEY", false), "another repository at the same path")
}

func TestFlagsAddToListsAndReplaceEntries(t *testing.T) {
	request := api.Spawn{Allow: []string{"pypi"}, Secret: []string{"KEY:file"}, Volume: []string{"mine:/v:ro"}, Mount: []string{"/b:/m"}}
	load(t, gittest.New(t), `{allow: [npm, pypi], secret: [KEY, OTHER], volume: ["team:/v"], mount: ["/a:/m", /c], pids: 99}`).Fill(&request, nil)
	assert.Equal(t, api.Spawn{
		Repo: ".", Allow: []string{"npm", "pypi"}, Secret: []string{"OTHER", "KEY:file"}, Volume: []string{"mine:/v:ro"}, Mount: []string{"/c", "/b:/m"}, Resources: api.Resources{Pids: 99},
	}, request)
}

func TestInputsAreTheSameOnDiskAndAtACommit(t *testing.T) {
	repo := gittest.New(t)
	repo.Commit(".gitignore", "node_modules\n", "lock", "1", "real/shared", "2", "patches/a/b", "3", "packages/a/package.json", "4", "packages/a/code", "5", "x/y/z/go.mod", "6")
	repo.Symlink("linked", "real/shared")
	repo.Commit()
	repo.Write("node_modules/go.mod", "ignored")
	p := load(t, repo, "rebuild_on: [lock, missing, linked, patches/, packages/*/package.json, '**/go.mod']")
	onDisk, err := p.Inputs(t.Context(), "")
	require.NoError(t, err)
	assert.Equal(t, []string{"linked", "lock", "packages/a/package.json", "patches/a/b", "x/y/z/go.mod"}, slices.Sorted(maps.Keys(onDisk)))
	committed, err := p.Inputs(t.Context(), "HEAD")
	require.NoError(t, err)
	assert.Equal(t, onDisk, committed)
	assert.Equal(t, []string{"missing"}, p.Unmatched(onDisk))

	sub := repo.AddSubmodule(gittest.New(t), "lib/sub")
	p = load(t, repo, "rebuild_on: lib/sub/README.md")
	before, err := p.Inputs(t.Context(), "HEAD")
	require.NoError(t, err)
	sub.Commit("README.md", "changed")
	repo.Commit()
	after, err := p.Inputs(t.Context(), "HEAD")
	require.NoError(t, err)
	assert.NotEqual(t, before, after)
	_, err = p.Inputs(t.Context(), "nowhere")
	assert.ErrorContains(t, err, `"nowhere" is not a branch`)
}

func TestDrafts(t *testing.T) {
	const uv, poetry = "[project]\nname = 'a'\n[dependency-groups]\ntests = ['pytest']\ndocs = []\n", "[tool.poetry]\nname = 'a'\n"
	for name, each := range map[string]struct {
		files           []string
		last, rebuildOn string
	}{
		"npm":          {[]string{"package.json", "{}", "package-lock.json", ""}, "npm ci", "package.json package-lock.json"},
		"ignored lock": {[]string{"package.json", "{}", "package-lock.json", "", ".gitignore", "package-lock.json"}, "npm install", "package*.json"},
		"workspaces":   {[]string{"package.json", `{"workspaces": []}`, "packages/a/package.json", "{}"}, "npm install", "package*.json packages/*/package.json"},
		"pnpm":         {[]string{"package.json", "\uFEFF" + `{"packageManager": "pnpm@9.1.0+sha.1"}`}, "pnpm@9.1.0\npnpm install", "package.json"},
		"old pnpm":     {[]string{"package.json", "{}", "pnpm-lock.yaml", "lockfileVersion: '6.0'\r\n"}, "pnpm@8\npnpm install --frozen-lockfile", "package.json pnpm-lock.yaml"},
		"odd version":  {[]string{"package.json", `{"packageManager": "pnpm@1; reboot"}`}, "pnpm@10\npnpm install", "package.json"},
		"yarn 1":       {[]string{"package.json", "{}", "yarn.lock", ""}, "yarn@1\nyarn install --frozen-lockfile", "package.json yarn.lock"},
		"yarn 4":       {[]string{"package.json", "{}", "yarn.lock", "", ".yarnrc.yml", ""}, "cli-dist@4\nyarn install --immutable", "package.json yarn.lock .yarnrc.yml"},
		"pip":          {[]string{"pyproject.toml", "[project]\nname = 'a'\noptional-dependencies = {test = [], all = []}"}, "pip install -e '.[test]'", "pyproject.toml"},
		"requirements": {[]string{"api/requirements.txt", "-r lists/prod.txt\r\n", "api/lists/prod.txt", "--constraint=../pins.txt", "api/pins.txt", "", "docs/requirements.txt", ""}, "cd api && .venv/bin/pip install -r requirements.txt", "api/requirements.txt api/lists/prod.txt api/pins.txt"},
		"uv":           {[]string{"pyproject.toml", uv, "uv.lock", ""}, "uv sync --frozen --group tests", "pyproject.toml uv.lock"},
		"poetry":       {[]string{"pyproject.toml", poetry}, "poetry install --no-interaction", "pyproject.toml"},
		"go":           {[]string{"go.mod", "", "go.sum", ""}, "go mod download\ngo list -e -export -test ./... >/dev/null", "go.mod go.sum"},
		"cargo":        {[]string{"Cargo.toml", "", "Cargo.lock", "", "a/Cargo.toml", ""}, "cargo fetch\ncargo test --no-run || true", "Cargo.toml Cargo.lock"},
	} {
		t.Run(name, func(t *testing.T) {
			repo := gittest.Empty(t)
			repo.Write(each.files...)
			p := draftOf(t, repo, DraftOptions{})
			assert.True(t, strings.HasSuffix(strings.Join(p.Setup, "\n"), each.last), "%q", p.Setup)
			assert.Equal(t, each.rebuildOn, strings.Join(p.RebuildOn, " "))
			assert.Len(t, p.SetupAllow, 1)
		})
	}
}

func draftOf(t *testing.T, repo *gittest.Repo, options DraftOptions) *Project {
	draft, err := NewDraft(t.Context(), repo.Dir, options)
	require.NoError(t, err)
	return load(t, repo, draft.Text)
}

func TestADraftBuildsOnTheRepositorysOwnImage(t *testing.T) {
	repo := gittest.Empty(t)
	repo.Write("go.mod", "", "Dockerfile", "FROM golang AS builder\nFROM scratch\n", ".devcontainer.json", `{"dockerComposeFile": "compose.yaml"}`)
	p := draftOf(t, repo, DraftOptions{})
	assert.Equal(t, []string{repo.Path("Dockerfile"), "builder", ""}, []string{p.Dockerfile, p.Target, p.Devcontainer})
	assert.Empty(t, draftOf(t, repo, DraftOptions{Host: true}).Dockerfile)
	assert.Equal(t, "golang:1.26", draftOf(t, repo, DraftOptions{Image: "golang:1.26"}).Image)

	repo.Write(".devcontainer.json", `{"image": "golang", "postCreateCommand": "make"}`)
	p = draftOf(t, repo, DraftOptions{})
	assert.Equal(t, Environment{Devcontainer: repo.Path(".devcontainer.json"), SetupAllow: []string{"packages"}, RebuildOn: []string{"go.mod"}}, p.Environment)
}
