package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
)

// logFile is one of the log's files in a NATS server's storage.
func logFile(storage, name string) string {
	return filepath.Join(storage, "jetstream", "GODEL", "streams", "GODEL_LOG", name)
}

// spoil overwrites eight bytes in the midst of the first entry that holds the text.
func spoil(t *testing.T, storage, text string) {
	t.Helper()
	path := logFile(storage, "msgs/1.blk")
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	place := strings.Index(string(content), text)
	require.Positive(t, place)
	copy(content[place:], "XXXXXXXX")
	require.NoError(t, os.WriteFile(path, content, 0o600))
}

func (s *stack) branches() []int {
	s.t.Helper()
	s.godel("audit", "head")
	return parse[struct{ Branches []int }](s.t, s.godel("audit", "verify", "--json")).Branches
}

func TestADamagedLogIsRebuiltFromItsArchive(t *testing.T) {
	t.Parallel()
	needsConfinement(t)
	const revocation = "dev.godel.token.revoked"
	for name, harm := range map[string]struct {
		end    syscall.Signal
		damage func(t *testing.T, storage string)
	}{
		// NATS cuts the file off at the bad bytes.
		"bad bytes after a crash": {syscall.SIGKILL, func(t *testing.T, storage string) { spoil(t, storage, revocation) }},
		// NATS trusts its index, and passes over the entry.
		"bad bytes after a stop": {syscall.SIGTERM, func(t *testing.T, storage string) { spoil(t, storage, revocation) }},
		"a file cut short": {syscall.SIGTERM, func(t *testing.T, storage string) {
			require.NoError(t, os.Truncate(logFile(storage, "msgs/1.blk"), 2000))
		}},
		"its settings lost": {syscall.SIGKILL, func(t *testing.T, storage string) { require.NoError(t, os.Truncate(logFile(storage, "meta.inf"), 0)) }},
	} {
		t.Run(name, func(t *testing.T) {
			if name != "bad bytes after a stop" {
				hosttest.Slow(t, hosttest.CI)
			}
			t.Parallel()
			s := upStack(t)
			leaver := s.newTeam("red")
			s.godel("token", "revoke", leaver.caller().Token)
			id := s.spawn()
			s.sh(id, "echo kept > notes")
			s.godel("snapshot", "create", id, "--name", "keep")
			s.godel("usage", "add", "tokens", "--cost", "400")
			s.godel("audit", "head")
			s.endDaemon(harm.end)
			harm.damage(t, s.home.Path("nats"))

			s.godel("up")
			leaver.fails(1, "revoked", "whoami")
			assert.Contains(t, s.godel("usage"), "$400")
			assert.Equal(t, "kept\n", s.sh(id, "cat notes"))
			assert.Equal(t, "kept\n", s.godel("run", "--from", "keep", "--", "cat", "notes"))
			assert.Empty(t, s.branches())
		})
	}
}

func TestARevocationIsSealedAtOnce(t *testing.T) {
	t.Parallel()
	needsConfinement(t)
	s := upStack(t, "--audit-interval", "24h")
	leaver := s.newTeam("red")
	s.godel("token", "revoke", leaver.caller().Token)
	await(t, "a seal", func() bool {
		_, err := os.Stat(s.home.Path("audit.head"))
		return err == nil
	})
	s.endDaemon(syscall.SIGKILL)
	require.NoError(t, os.RemoveAll(s.home.Path("nats")))
	s.godel("up")
	leaver.fails(1, "revoked", "whoami")
}

func TestADamagedLogWithoutItsArchiveIsRefused(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s := upStack(t)
	s.godel("usage", "add", "tokens", "--cost", "400")
	id := s.spawn()
	s.sh(id, "echo kept > notes")
	s.godel("audit", "head")
	s.endDaemon(syscall.SIGTERM)
	spoil(t, s.home.Path("nats"), "dev.godel.usage.recorded")
	archive, elsewhere := s.home.Path("blobs", "audit"), filepath.Join(s.dir, "archive")
	require.NoError(t, os.Rename(archive, elsewhere))
	s.fails(1, "cannot be rebuilt from the archive", "up")

	assert.Contains(t, s.try("down").stderr, "their files are kept")
	require.NoError(t, os.Rename(elsewhere, archive))
	s.godel("up")
	assert.Contains(t, s.godel("usage"), "$400")
	s.try("wait", id)
	assert.Equal(t, "kept\n", s.godel("run", "--from", s.get(id).Snapshot, "--", "cat", "notes"), "`godel down` has ended it, and the start has saved it")
}

func TestServicesStopWhenAnExternalLogGoesBack(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s := newSplit(t, true)
	storage := filepath.Join(s.dir, "nats")
	sealer := start(t, s.service("audit"))
	sealer.says("serving")
	s.godel("usage", "add", "tokens", "--cost", "400")
	s.godel("audit", "head")

	s.running[natsServer].kill()
	spoil(t, storage, "dev.godel.usage.recorded")
	s.running[natsServer] = startUnowned(t, s.natsCommand())
	for _, service := range []*process{s.running["gateway"], s.running["snapshot"], s.running["worktree-driver"], sealer} {
		assert.Regexp(t, "the log is damaged.*`godeld log-rebuild`", service.wait().stderr)
	}

	for _, part := range s.running {
		part.kill()
	}
	require.NoError(t, os.RemoveAll(storage))
	s.running[natsServer] = startUnowned(t, s.natsCommand())
	s.running[natsServer].says("serving")
	assert.Contains(t, start(t, s.service("gateway")).wait().stderr, "`godeld log-rebuild`", "nor is an empty log served")
	start(t, s.service("log-rebuild")).succeed()
	start(t, s.service("audit")).says("serving")
	s.startMissing()
	assert.Contains(t, s.godel("usage"), "$400")
	assert.Empty(t, s.branches())
}
