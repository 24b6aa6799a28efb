package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/client"
)

func TestSync(t *testing.T) {
	t.Parallel()
	s := upStack(t)

	s.run("once", func(t *testing.T, s *stack) {
		id, dir := s.spawn(), gittest.Folder(t)
		sync := func(flags ...string) []string { return append([]string{"sync", dir.Dir, id + ":app"}, flags...) }
		dir.Write(".gitignore", "*.tmp\n", "a", "1\n", "b", "2\n", "c.tmp", "")
		assert.Equal(t, "3 sent (10 B)\n", s.godel(sync()...))
		assert.Equal(t, "nothing changed\n", s.in(dir.Dir).godel("sync", id+":/workspace/app/", "."))

		s.sh(id, `cd app; rm b; echo 3 > "$(printf 'bell\a')"`)
		ended := s.start(sync("-v")...)
		assert.Equal(t, "received: bell \ndeleted locally: b\n1 received, 1 deleted locally (2 B)\n", ended.succeed())
		trash, named := strings.CutPrefix(strings.TrimSpace(ended.stderr.String()), "godel: the old version of b is kept for 30 days in ")
		require.True(t, named, trash)
		assert.Equal(t, "2\n", gittest.At(t, trash).Read("b"))

		dir.Write("a", "mine\n")
		s.sh(id, "echo theirs > app/a")
		ended = s.start(sync("--json")...)
		conflict := parse[client.SyncReport](t, ended.succeed()).Conflicts[0]
		assert.Equal(t, "godel: both sides changed a; the sandbox's version is now "+conflict.Copy+"\n", ended.stderr.String())
		assert.Equal(t, "theirs\n", dir.Read(conflict.Copy))

		s.sh(id, "rm app/*")
		s.fails(1, "a sync would delete 3 in "+dir.Dir, sync()...)
		assert.Equal(t, "3 sent (14 B)\n", s.godel(sync("--reset")...))
		s.sh(id, "rm app/*")
		assert.Equal(t, "3 deleted locally (0 B)\n", s.godel(sync("--force")...))
	})

	s.run("mistakes", func(t *testing.T, s *stack) {
		id, dir := s.spawn(), gittest.Folder(t)
		dir.Write("file", "")
		s.sh(id, "touch file")
		s.fails(1, "exactly one side", "sync", "a", "b")
		s.fails(1, "no sandbox", "sync", dir.Dir, "sb-missing:")
		s.fails(1, "neither", "sync", dir.Path("none"), id+":none")
		s.fails(1, "not a directory", "sync", dir.Path("file"), id+":")
		s.fails(1, "in the sandbox: open", "sync", dir.Dir, id+":file")
		s.fails(1, "Godel's own state", "sync", ".", id+":")
		s.as("--role", "viewer").fails(1, "can only read", "sync", dir.Dir, id+":")
	})
}

func TestSyncWatch(t *testing.T) {
	t.Parallel()
	s := upStack(t)
	id, dir := s.spawn(), gittest.Folder(t)
	dir.Write("stays", "")
	watch := s.start("sync", dir.Dir, id+":", "--watch")
	arrives := func(name string) {
		t.Helper()
		dir.Write(name, name)
		watch.until(name+" in the sandbox", func() bool { return s.try("exec", id, "cat", name).stdout == name })
	}
	arrives("first")
	s.fails(1, "another `godel sync`", "sync", dir.Dir, id+":")
	s.sh(id, "mv first moved")
	watch.until("the move", func() bool {
		_, err := os.Stat(dir.Path("moved"))
		return err == nil
	})
	assert.NoFileExists(t, dir.Path("first"))

	s.godel("pause", id)
	dir.Write("paused", "")
	s.godel("resume", id)
	arrives("resumed")
	s.endDaemon(syscall.SIGKILL)
	s.godel("up")
	arrives("restarted")

	assert.Equal(t, "moved\npaused\nrestarted\nresumed\nstays\n", s.sh(id, "ls -A"))
	s.godel("rm", id)
	assert.Equal(t, 1, watch.wait().code)
	assert.Regexp(t, "^godel: the old version of first is kept .*\ngodel: sandbox "+id+` is stopped \(requested\)\n$`, watch.wait().stderr)
	assert.FileExists(t, dir.Path("moved"))
}

func TestSyncAndCopyShowProgress(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s := upStack(t)
	id, dir := s.spawn(), gittest.Folder(t)
	// Holes take no room, and this many take far longer to send than the meter takes to appear.
	dir.Write("large", "")
	require.NoError(t, os.Truncate(dir.Path("large"), 9<<30))
	for _, args := range [][]string{{"sync", dir.Dir, id + ":synced"}, {"cp", dir.Path("large"), id + ":copied"}} {
		screen := s.onTerminal(args...)
		screen.shows("% of 9.0 GiB, ")
		screen.press("\x03")
		screen.exits(130)
		await(t, "the meter to go", func() bool { return strings.HasSuffix(screen.screen.String(), "\r\x1b[K") })
	}
	await(t, "the parts to go", func() bool { return s.sh(id, "find . -type f") == "" })
}
