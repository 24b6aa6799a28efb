package worktree

import (
	"os"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/pkg/driver/drivertest"
)

var hostPathCases = []drivertest.Case{
	{Name: "MountShowsPrivateFoldersAndFiles", Run: mountShowsPrivateFoldersAndFiles},
	{Name: "MountRefusals", Run: mountRefusals},
	{Name: "ToolBringsItsInterpreterAndNothingElse", Run: toolBringsItsInterpreter},
}

func mountShowsPrivateFoldersAndFiles(t *drivertest.T) {
	host := gittest.Folder(t)
	host.Write("private/key", "key ", "private/sub/hidden", "", "inner/file", "inner ", "single", "single", "beside", "")
	require.NoError(t, os.Chmod(host.Path("private/key"), 0o600))
	require.NoError(t, os.Chmod(host.Path("private"), 0o700))
	id := t.Spawn(api.Spawn{Mount: []string{
		host.Path("inner") + ":/data/sub:ro", host.Path("private") + ":/data", host.Path("private"), host.Path("single") + ":/home/agent/.config/single",
	}})
	assert.Equal(t, "key key inner single", t.Sh(id, `cat /data/key "$1/key" /data/sub/file ~/.config/single`, host.Path("private")))
	t.Sh(id, `test ! -e "$1"; touch ~/.config/own`, host.Path("beside"))
	assert.Contains(t, string(t.Try(id, "chmod 644 /data/key").Stderr), "Read-only file system")
}

func mountRefusals(t *drivertest.T) {
	host := gittest.Folder(t)
	host.Symlink("state", t.StateDir)
	for mount, code := range map[string]api.Code{
		host.Path("missing"):          api.CodeInvalid,
		"/":                           api.CodeForbidden,
		t.StateDir:                    api.CodeForbidden,
		t.DriverDir() + ":/mnt":       api.CodeForbidden,
		host.Path("state") + ":/mnt":  api.CodeForbidden,
		host.Dir + ":/":               api.CodeInvalid,
		host.Dir + ":/workspace/data": api.CodeInvalid,
		host.Dir + ":/mnt/../proc":    api.CodeInvalid,
		host.Dir + ":/usr/no-such":    api.CodeInvalid,
	} {
		_, err := t.TrySpawn(api.Spawn{Mount: []string{mount}}, client.SpawnOptions{})
		t.Refused(err, code, "mount")
	}
}

func toolBringsItsInterpreter(t *drivertest.T) {
	// This is how npm installs a program under a version manager's node.
	home := gittest.At(t, t.UserHome)
	home.WriteScript(".versions/v1/bin/lang", `cat "$(dirname "$(readlink -f "$0")")/../lib/runtime" "$(dirname "$(readlink -f "$1")")/data"`)
	home.Write(".versions/v1/lib/runtime", "runtime ", ".packages/node_modules/coder/data", "data",
		".packages/node_modules/coder/cli", "#!/usr/bin/env lang\n", ".local/bin/broken", "#!/usr/bin/env no-such-lang\n", ".local/share/token", "")
	require.NoError(t, os.Chmod(home.Path(".packages/node_modules/coder/cli"), 0o700))
	require.NoError(t, os.Chmod(home.Path(".local/bin/broken"), 0o700))
	home.Symlink(".local/bin/coder", "../../.packages/node_modules/coder/cli")
	home.Symlink(".local/bin/lang", home.Path(".versions/v1/bin/lang"))

	assert.Equal(t, api.ExitNotFound, t.Job(api.Spawn{Command: []string{"coder"}}).ExitCode)
	id := t.Spawn(api.Spawn{Tool: []string{"coder"}})
	assert.Equal(t, "runtime data", t.Sh(id, "coder"))
	t.Sh(id, `cd "$1"; test ! -e .local/share; test ! -e .local/bin/broken; test ! -w .versions/v1/lib`, t.UserHome)

	for tool, cause := range map[string]string{"no-such-tool": "not on PATH", "broken": "needs no-such-lang"} {
		_, err := t.TrySpawn(api.Spawn{Tool: []string{tool}}, client.SpawnOptions{})
		assert.Contains(t, t.Refused(err, api.CodeInvalid, "tool"), cause)
		_, err = t.TrySpawn(api.Spawn{Tool: []string{"coder", tool}}, client.SpawnOptions{})
		assert.Contains(t, t.Refused(err, api.CodeInvalid, "tool"), cause)
	}
}
