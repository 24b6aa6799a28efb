package e2e

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
)

func TestABackupRestoresEverythingElsewhere(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s := pricedStack(t)
	red := s.newTeam("red")
	red.feed("hidden", "secret", "set", "KEY")
	id := red.spawn("--key", "once")
	red.sh(id, "echo kept >notes")
	red.godel("snapshot", "create", id, "--name", "moment")
	job := red.spawn("--", "echo", "printed")
	red.godel("wait", job)
	red.godel("rm", "--grace", "0", id)
	backup, charged := start(t, s.godeld("log-backup")).succeed(), s.charged()

	restored := newStack(t)
	require.NoError(t, os.MkdirAll(string(restored.home), 0o700))
	start(t, exec.Command("cp", "-a", s.home.Path("secret"), s.home.Path("keyring"), s.home.Path("blobs"), string(restored.home))).succeed()
	restore := func(input string) result {
		command := restored.godeld("log-restore")
		command.Stdin = strings.NewReader(input)
		return start(t, command).wait()
	}
	assert.Contains(t, restore("nonsense\n").stderr, "not a backup")
	assert.NotZero(t, restore(backup[:len(backup)-100]).code, "a backup that was cut short")
	require.Contains(t, restore(backup).stderr, "restored the log up to entry")
	restored.godel("up")
	assert.Contains(t, restore(backup).stderr, "has Godel's streams already")

	assert.Equal(t, charged, restored.charged())
	// The same token, at the new address.
	red = red.with("GODEL_HOME="+string(restored.home), "GODEL_URL="+restored.access()["GODEL_URL"])
	assert.Equal(t, "printed\n", red.godel("logs", job))
	assert.Equal(t, id, red.spawn("--key", "once"))
	assert.Equal(t, "kept\n6\n", red.godel("run", "--from", "moment", "--secret", "KEY:env", "--", "sh", "-c", "cat notes; echo ${#KEY}"))
	restored.tenant("red").runs("afterwards")
}
