package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
)

func TestNamesAndPrefixes(t *testing.T) {
	t.Parallel()
	s := upStack(t)
	repo, dir := gittest.New(t), t.TempDir()
	first := s.spawn("--name", "fix", "--repo", repo.Dir)
	s.fails(1, "sandbox "+first+" is named fix", "spawn", "--name", "fix")
	s.fails(1, "looks like an id", "spawn", "--name", "sb-1")
	for _, ref := range []string{"fix", first[:8], first[3:8]} {
		assert.Equal(t, first, s.get(ref).ID)
	}
	assert.Regexp(t, `^ID +NAME +TEAM.*\n`+first+` +fix +default `, s.godel("ls"))
	assert.Regexp(t, `(?m)^name +fix$`, s.godel("get", "fix"))

	s.sh("fix", "echo one >result")
	assert.Equal(t, "one\n", s.godel("cp", "fix:result", "-"))
	s.godel("sync", dir, "fix:/workspace")
	assert.FileExists(t, filepath.Join(dir, "result"))
	child := idIn(t, s.godel("fork", "fix"))
	assert.Empty(t, s.get(child).Name)
	s.sh(child[:9], "echo two >result")
	assert.Contains(t, s.godel("diff", "fix", child[3:9]), "-one\n+two\n")
	assert.Contains(t, s.godel("snapshot", "ls", "fix"), first)
	s.godel("usage", "add", "tokens", "--cost", "1", "--sandbox", "fix", "--team", "default")
	assert.Contains(t, s.godel("audit", "timeline", "fix"), "usage.recorded")

	follower := s.start("events", "fix", "--follow")
	follower.says("sandbox.running")
	s.godel("rm", "fix")
	follower.says("sandbox.stopped")
	assert.Contains(t, s.godel("diff", "fix"), "+one\n")
	assert.Equal(t, api.DefaultBranch(first)+"\n", s.godel("pull", "fix"))
	assert.Equal(t, "one\n", s.godel("run", "--from", "fix", "--name", "fix", "--", "cat", "result"))
	assert.NotEqual(t, first, s.get("fix").ID)
	assert.Equal(t, "one\n", s.godel("logs", "fix"))
}

func TestANameIsItsTeamsAlone(t *testing.T) {
	needsConfinement(t)
	t.Parallel()
	s := upStack(t)
	s.godel("team", "set", "red")
	ada := s.with("GODEL_TOKEN=" + strings.TrimSpace(s.godel("token", "create", "--team", "red", "--user", "ada")))
	agent := s.with("GODEL_TOKEN=" + strings.TrimSpace(ada.godel("token", "create", "--agent", "bot")))
	hers := ada.spawn("--name", "fix")
	s.fails(1, "for another team's, give its id: "+hers, "rm", "fix")
	own := s.spawn("--name", "fix")
	assert.Equal(t, own, s.get("fix").ID)
	assert.Equal(t, hers, ada.get("fix").ID)

	ada.fails(1, "there is no sandbox", "get", own[:10])
	for _, args := range [][]string{{"get", "fix"}, {"get", hers[:10]}, {"spawn", "--name", "fix"}, {"spawn", "--from", "fix"}} {
		refused := agent.try(args...)
		require.Equal(t, 1, refused.code, args)
		assert.NotContains(t, refused.stderr, hers)
	}
}
