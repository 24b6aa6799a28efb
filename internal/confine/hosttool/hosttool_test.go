package hosttool

import (
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
)

// install writes executable files.
func install(t *testing.T, namesAndContents ...string) *gittest.Repo {
	home := gittest.Folder(t)
	home.Write(namesAndContents...)
	for index := 0; index < len(namesAndContents); index += 2 {
		require.NoError(t, os.Chmod(home.Path(namesAndContents[index]), 0o755))
	}
	return home
}

func TestInterpreter(t *testing.T) {
	for head, want := range map[string]string{
		"#!/bin/sh -e\n":                     "/bin/sh",
		"#! /usr/bin/env node\r\n":           "node",
		"#!/usr/bin/env -S A=1 deno run\n":   "deno",
		"#!/usr/bin/env -u DEBUG python3 -I": "python3",
		"#!\n/bin/sh":                        "",
		"\x7fELF":                            "",
	} {
		assert.Equal(t, want, Interpreter(install(t, "program", head).Path("program")), head)
	}
}

func TestLocateFollowsInterpreters(t *testing.T) {
	home := install(t, "tool", "#!/usr/bin/env lang\n", "lang", "", "orphan", "#!/usr/bin/env gone\n", "loop", "#!/usr/bin/env loop\n")
	t.Setenv("PATH", home.Dir)
	programs, err := Locate("tool")
	require.NoError(t, err)
	assert.Equal(t, []string{home.Path("tool"), home.Path("lang")}, programs)

	_, err = Locate("orphan")
	require.ErrorContains(t, err, "needs gone")
	_, err = Locate("missing")
	require.ErrorContains(t, err, "not on PATH")
	programs, _ = Locate("loop")
	assert.Len(t, programs, 5)
}

func TestAddShowsAnInstallationAndNoMore(t *testing.T) {
	home := install(t, "bin/alone", "", "lib/private", "", "sdk/bin/compiler", "", "sdk/lib/runtime", "", "npm/node_modules/a/cli.js", "",
		".local/bin/pipped", "#!/usr/bin/python3\n", ".local/lib/python3.12/module", "", ".local/share/keyring", "")
	home.Symlink("bin/linked", "../npm/node_modules/a/cli.js")
	home.Symlink("current", "sdk")
	for program, want := range map[string]Needs{
		"bin/alone":            {Paths: []string{home.Path("bin/alone")}},
		"sdk/bin/compiler":     {Paths: []string{home.Path("sdk")}},
		"current/bin/compiler": {Paths: []string{home.Path("sdk")}, Links: map[string]string{home.Path("current/bin"): home.Path("sdk/bin")}},
		"bin/linked":           {Paths: []string{home.Path("npm/node_modules")}, Links: map[string]string{home.Path("bin/linked"): "../npm/node_modules/a/cli.js"}},
		".local/bin/pipped": {
			Paths: []string{home.Path(".local/lib/python3.12"), home.Path(".local/bin/pipped")},
			Env:   map[string]string{"PYTHONUSERBASE": home.Path(".local")},
		},
	} {
		var needs Needs
		require.NoError(t, needs.Add(home.Path(program), []string{home.Dir}))
		assert.Equal(t, want.Paths, needs.Paths, program)
		assert.True(t, maps.Equal(want.Links, needs.Links), "%s: %v", program, needs.Links)
		assert.True(t, maps.Equal(want.Env, needs.Env), "%s: %v", program, needs.Env)
		assert.Equal(t, []string{filepath.Dir(home.Path(program))}, needs.SearchPath, program)
	}

	home.Symlink("bin/loop", "loop")
	assert.ErrorContains(t, new(Needs).Add(home.Path("bin/loop"), nil), "loop of symbolic links")
}

func TestRustupsProxyBringsItsToolchainsButNoCredentials(t *testing.T) {
	home := install(t, ".cargo/bin/rustup", "", ".cargo/bin/other", "", ".cargo/credentials.toml", "", ".rustup/toolchains/stable/bin/rustc", "")
	t.Setenv("RUSTUP_HOME", "")
	home.Symlink(".cargo/bin/cargo", "rustup")
	require.NoError(t, os.Link(home.Path(".cargo/bin/rustup"), home.Path(".cargo/bin/rustc")))
	var needs Needs
	require.NoError(t, needs.Add(home.Path(".cargo/bin/cargo"), []string{home.Dir}))
	assert.Equal(t, Needs{
		Paths:      []string{home.Path(".cargo/bin/rustup"), home.Path(".rustup")},
		Links:      map[string]string{home.Path(".cargo/bin/cargo"): "rustup", home.Path(".cargo/bin/rustc"): "rustup"},
		SearchPath: []string{home.Path(".cargo/bin")}, Env: map[string]string{"RUSTUP_HOME": home.Path(".rustup")},
	}, needs)
}

func TestWithin(t *testing.T) {
	assert.True(t, Within("/a", "/a"))
	assert.True(t, Within("/a/b", "/"))
	assert.False(t, Within("/ab", "/a"))
	assert.False(t, Within("/a", ""))
}
