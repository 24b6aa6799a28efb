package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/internal/testkit/imagetest"
	"godel.dev/godel/pkg/api"
)

func (s *stack) environments(repo *gittest.Repo) (templates []api.Template) {
	for _, template := range parse[[]api.Template](s.t, s.godel("template", "ls", "--json")) {
		if template.Note[api.ProjectNote] == repo.Dir {
			templates = append(templates, template)
		}
	}
	return templates
}

func TestProjects(t *testing.T) {
	t.Parallel()
	needsConfinement(t)
	s := upStack(t)
	s.run("TheEnvironmentIsBuiltOnceForEachLockFile", environmentFollowsItsInputs)
	s.run("InitAndNpmTest", initAndNpmTest)
	s.run("FlagsWin", flagsWinOverTheProject)
	s.run("WhatReachesOutNeedsApproval", reachNeedsApproval)
	s.run("AFailedSetupIsTriedAgain", failedSetupIsTriedAgain)
	s.run("OnAnImageADockerfileAndADevcontainer", environmentsOnImages)
	s.run("TheRepositoryCannotBeMounted", repositoryCannotBeMounted)
}

func environmentFollowsItsInputs(t *testing.T, s *stack) {
	repo := gittest.New(t)
	repo.Commit("lock", "one\n", "sub/code", "first\n", "godel.yaml", `
setup:
  - mkdir -p deps/bin && cp lock deps/installed
  - printf '#!/bin/sh\ncat /workspace/deps/installed\n' > deps/bin/installed && chmod +x deps/bin/installed
rebuild_on: lock
path: deps/bin
`)
	first := repo.Head()
	s = s.in(repo.Dir)
	var askers []*process
	for range 4 {
		askers = append(askers, s.start("run", "--", "installed"))
	}
	var progress strings.Builder
	for _, asker := range askers {
		ended := asker.wait()
		assert.Equal(t, "one\n", ended.stdout, ended.stderr)
		progress.WriteString(ended.stderr)
	}
	assert.Contains(t, progress.String(), "+ mkdir -p deps/bin")
	require.Len(t, s.environments(repo), 1)

	repo.Commit("sub/code", "second\n")
	assert.Equal(t, result{stdout: "one\nsecond\n"}, s.in(repo.Path("sub")).try("run", "--", "sh", "-c", "installed; cat code"))
	assert.Equal(t, "one\n", s.in(repo.Worktree("other").Dir).godel("run", "--", "installed"))
	require.Len(t, s.environments(repo), 1)

	repo.Write("lock", "two\n")
	assert.Equal(t, "two\n", s.godel("run", "--", "installed"))
	assert.Equal(t, result{stdout: "one\n"}, s.try("run", "--ref", first, "--", "installed"))
	repo.Commit("lock", "two\n")
	assert.Equal(t, result{stdout: "two\n"}, s.try("run", "--ref", "HEAD", "--", "installed"))
	require.Len(t, s.environments(repo), 2)

	template := strings.TrimSpace(s.godel("build"))
	assert.Equal(t, "two\n", s.godel("run", "--no-project", "--template", template, "--repo", ".", "--", "installed"))
	assert.Equal(t, strings.TrimSuffix(template, "1")+"2\n", s.godel("build", "--rebuild"))
	repo.Write("godel.yaml", "setup: echo other > recipe\n")
	assert.Equal(t, "other\n", s.godel("run", "--", "cat", "recipe"))
	s.fails(api.ExitGodelFailed, "--no-project", "run", "--isolation", "none", "--", "true")
}

func initAndNpmTest(t *testing.T, s *stack) {
	hosttest.RequireProgram(t, "npm", "npm")
	repo := gittest.New(t)
	repo.Commit(".npmrc", "offline=true\naudit=false\nupdate-notifier=false\n", "lib/package.json", `{"name": "lib", "version": "1.0.0"}`, "lib/index.js", "console.log('first')",
		"package.json", `{"dependencies": {"lib": "file:lib"}, "scripts": {"test": "node -r lib -e ''"}}`)
	s = s.in(repo.Dir)
	assert.Contains(t, s.try("init").stderr, "try `godel run -- npm test`")
	s.fails(1, "--force replaces it", "init")
	assert.Equal(t, "first\n", s.godel("run", "--", "npm", "test", "--silent"))
	repo.Commit("lib/index.js", "console.log('second')")
	assert.Equal(t, "second\n", s.godel("run", "--", "sh", "-c", "npm test --silent; git status --porcelain"))
	assert.Len(t, s.environments(repo), 1)
}

func flagsWinOverTheProject(t *testing.T, s *stack) {
	repo := gittest.New(t)
	repo.Commit("godel.yaml", "memory: 256Mi\ncpu: 0.5\ntimeout: 1h\nttl: 1h\nenv: {A: file, B: file, C: 007}\nlabel: {from: file}\nisolation: none\n")
	repo.Write("vars", "A=dotenv\nB=dotenv\n")
	s = s.in(repo.Dir)
	id := s.spawn("--isolation", "process", "--memory", "128Mi", "--ttl", "0", "-e", "A=flag", "--env-file", "vars", "-l", "and=flag")
	got := s.get(id)
	assert.Equal(t, []any{repo.Dir, 128 * api.MiB, api.Core / 2, true}, []any{got.Repo, got.Resources.Memory, got.Resources.CPU, got.ExpiresAt.IsZero()})
	assert.Equal(t, map[string]string{"from": "file", "and": "flag"}, got.Labels)
	assert.Equal(t, "flag dotenv 007", strings.TrimSpace(s.sh(id, "echo $A $B $C; echo kept > result")))
	s.godel("rm", id)
	assert.Equal(t, "kept\n", s.godel("run", "--isolation", "process", "--from", id, "--", "cat", "result"))
	assert.Empty(t, s.godel("run", "--no-project", "--name", "stranger", "--", "ls"))
	assert.Equal(t, "\n", s.godel("run", "--from", "stranger", "--", "sh", "-c", "echo $C"))

	repo.Write("godel.yaml", "command: echo from the file\n")
	assert.Equal(t, "from the file\n", s.godel("run"))

	repo.Write("godel.yaml", "cpu: 1\nmemroy: 1Gi\n")
	s.fails(api.ExitGodelFailed, `godel.yaml:2: unknown key "memroy"; did you mean "memory"?`, "run", "--", "true")
}

func reachNeedsApproval(t *testing.T, s *stack) {
	repo, private := gittest.New(t), filepath.Join(t.TempDir(), "private")
	require.NoError(t, os.WriteFile(private, []byte("KEY=private\n"), 0o600))
	repo.Commit(".gitignore", ".env\n", "godel.yaml", "copy: .env\n")
	repo.Write(".env", "KEY=value\n")
	s = s.in(repo.Dir)
	show := []string{"run", "--", "cat", ".env"}
	s.fails(api.ExitGodelFailed, "copy: ./.env\ngodel: If you trust it, run `godel approve "+repo.Dir+"`", show...)
	assert.Equal(t, "approved:\n  copy: ./.env\n", s.godel("approve"))
	assert.Equal(t, "KEY=value\n", s.godel(show...))

	repo.Write("godel.yaml", "copy: .env\nmemory: 256Mi\n")
	assert.Equal(t, "KEY=value\n", s.godel(show...))
	repo.Remove(".env")
	repo.Symlink(".env", private)
	s.fails(api.ExitGodelFailed, "copy: "+private+"   (new)", show...)

	repo.Write("godel.yaml", "allow: [example.com]\n")
	refusing := s.onTerminal("run", "--", "echo", "ran")
	refusing.shows("allow: example.com   (new)")
	refusing.shows("[y/N]")
	refusing.press("\n")
	refusing.exits(api.ExitGodelFailed)
	agreeing := s.onTerminal("run", "--", "echo", "ran")
	agreeing.shows("[y/N]")
	agreeing.press("y\n")
	agreeing.exits(0)
	assert.Equal(t, []string{"example.com"}, s.get(s.spawn()).Allow)
	s.godel("approve", "--revoke")
	s.fails(1, "allow: example.com", "spawn")
	assert.Empty(t, s.get(s.spawn("--allow", "")).Allow)
}

func failedSetupIsTriedAgain(t *testing.T, s *stack) {
	repo := gittest.New(t)
	repo.Commit("godel.yaml", "cpu: 1\nsetup: cp needed made\n")
	s = s.in(repo.Dir)
	s.fails(api.ExitGodelFailed, "godel.yaml:2: setup: a command exited with 1", "run", "--", "cat", "made")
	repo.Write("needed", "there\n")
	assert.Equal(t, "there\n", s.godel("run", "--", "cat", "made"))

	programs := gittest.Folder(t)
	programs.WriteScript("installer", "echo host > made")
	repo.WriteScript("venv/installer", "echo venv > made")
	repo.Write("godel.yaml", "setup: installer\nrebuild_on: [neded]\n")
	s = s.with("PATH=" + repo.Path("venv") + ":" + programs.Dir + ":" + os.Getenv("PATH"))
	failed := s.try("run", "--", "cat", "made")
	assert.Contains(t, failed.stderr, "list it under tool in godel.yaml")
	assert.Contains(t, failed.stderr, `rebuild_on has "neded", which names no file`)
	repo.Write("godel.yaml", "setup: installer\ntool: installer\n")
	s.godel("approve")
	assert.Equal(t, "host\n", s.godel("run", "--", "cat", "made"))
}

func environmentsOnImages(t *testing.T, s *stack) {
	registry := imagetest.NewRegistry(t)
	base := func(word string) v1.Image {
		return imagetest.New(t, imagetest.Config{}, imagetest.Base(t).With(imagetest.Layer{"base": {Content: word + "\n"}}))
	}
	image, repo := registry.Push("base:1", base("image")), gittest.New(t)
	s = s.in(repo.Dir)
	repo.Commit("lock", "one\n", "godel.yaml", "image: "+image+"\nsetup: cat /base lock > made\nrebuild_on: [lock]\n")
	assert.Equal(t, "image\none\n", s.godel("run", "--", "cat", "made"))
	registry.Push("base:1", base("moved"))
	repo.Write("lock", "two\n")
	assert.Equal(t, "image\ntwo\n", s.godel("run", "--", "cat", "made"), "the image is fetched once")
	s.godel("build", "--rebuild")
	assert.Equal(t, "moved\ntwo\n", s.godel("run", "--", "cat", "made"))

	repo.Write("Dockerfile", "FROM "+image+"\nCOPY lock /copied\nWORKDIR /workspace\nCOPY lock stale\n", "godel.yaml", "dockerfile: Dockerfile\nsetup: cat /copied > made\n")
	assert.Equal(t, "two\n", s.godel("run", "--", "sh", "-ec", "test ! -e stale; cat made"))
	repo.Write("lock", "three\n")
	assert.Equal(t, "three\n", s.godel("run", "--", "cat", "made"))

	repo.Write(".devcontainer/devcontainer.json", `{"image": "`+image+`", "postCreateCommand": "echo $WORD > made", "containerEnv": {"WORD": "${localEnv:WORD}"}}`)
	repo.Remove("godel.yaml")
	assert.Contains(t, s.godel("init"), "devcontainer: .devcontainer/devcontainer.json\n")
	s = s.with("WORD=host")
	s.fails(api.ExitGodelFailed, "a host variable for its build: WORD", "run", "--", "cat", "made")
	s.godel("approve")
	assert.Equal(t, "host\n", s.godel("run", "--", "cat", "made"))
}

func repositoryCannotBeMounted(t *testing.T, s *stack) {
	repo := gittest.New(t)
	repo.Commit("data/file", "shown\n")
	link := filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.Symlink(repo.Dir, link))
	s = s.in(repo.Dir)
	for _, mount := range []string{".", repo.Dir + ":/src", link + ":/src", ".."} {
		s.fails(api.ExitGodelFailed, "holds the repository itself", "run", "--repo", "data", "--mount", mount, "--", "true")
	}
	assert.Equal(t, "shown\n", s.godel("run", "--repo", ".", "--mount", "data:/data", "--", "cat", "/data/file"))
}
