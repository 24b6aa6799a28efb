package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/internal/testkit/gitserve"
	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
)

func TestGitAsAtHome(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s := teamsStack(t)

	s.run("AnEmptySubmoduleIsSaidOnce", func(t *testing.T, s *stack) {
		upstream := gittest.New(t)
		upstream.AddSubmodule(gittest.New(t), "lib")
		source := upstream.Clone().Dir
		const warning = `the submodule "lib" is not filled: it is not initialised`
		assert.Equal(t, 1, strings.Count(s.try("run", "--repo", source, "--", "true").stderr, warning))
		spawned := s.try("spawn", "--repo", source)
		assert.Contains(t, spawned.stderr, warning)
		assert.Contains(t, s.godel("get", idIn(t, spawned.stdout)), warning)

		long := s.start("run", "--repo", source, "--label", "warned", "--", "sleep", "600")
		long.says(warning)
		s.godel("rm", s.only("warned"))
		assert.Equal(t, 1, strings.Count(long.wait().stderr, warning))
	})

	s.run("ARemoteOnTheHostsLoopbackNamesItsRule", func(t *testing.T, s *stack) {
		source, server := gittest.New(t), gitserve.NewHTTP(t)
		source.Git("remote", "add", "origin", server.Add("app", source))
		id := s.spawn("--repo", source.Dir)
		s.fails(128, "--allow "+server.Host, "exec", id, "git", "fetch", "origin")
		s.godel("allow", id, server.Host)
		s.godel("exec", id, "git", "fetch", "origin")
	})

	s.run("AForkKeepsItsTeamsGrants", func(t *testing.T, s *stack) {
		upstream := gittest.New(t)
		upstream.Git("config", "uploadpack.allowFilter", "true")
		upstream.Commit("README.md", "newer")
		source := upstream.Clone("--filter=blob:none")
		red := s.newTeam("red", "--repo-root", source.Dir)
		parent := red.spawn("--repo", source.Dir)
		for _, id := range []string{parent, idIn(t, red.godel("fork", parent))} {
			red.fails(128, "outside the team's repo_roots", "exec", id, "git", "show", "HEAD~:README.md")
			later := source.Commit()
			assert.Equal(t, later, strings.TrimSpace(red.sh(id, "git fetch -q origin; git rev-parse origin/main")))
		}
	})
}
