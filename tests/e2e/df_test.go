package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
)

func TestDfAndPrune(t *testing.T) {
	t.Parallel()
	needsConfinement(t)
	repo := gittest.New(t)
	s := upStack(t).in(repo.Dir)
	const megabyte = "head -c 1000000 /dev/urandom > "
	job := func(name, script string) {
		s.godel("spawn", "--name", name, "--", "sh", "-c", script)
		s.godel("wait", name)
	}
	sizes := func() map[api.DiskKind]int64 {
		megabytes := map[api.DiskKind]int64{}
		for _, item := range parse[api.DiskUsage](t, s.godel("df", "--json")).Items {
			if item.Bytes >= 1e6 {
				megabytes[item.Kind] += item.Bytes / 1e6
			}
		}
		return megabytes
	}
	repo.Commit("lock", "old", ".gitignore", "ignored\n", "godel.yaml", "setup: "+megabyte+"deps\nrebuild_on: lock\n")
	s.godel("build")
	repo.Commit("lock", "new")
	job("unpulled", megabyte+"ignored; echo work > result")
	job("pulled", megabyte+"ignored; echo other > result")
	s.godel("pull", "pulled")
	live := s.spawn()
	s.sh(live, megabyte+"ignored")
	s.godel("snapshot", "create", live, "--name", "kept")
	s.sh(live, megabyte+"ignored")
	s.godel("snapshot", "create", live)
	s.godel("template", "build", "own", "--setup", megabyte+"own")
	s.fails(1, "exited with 1", "template", "build", "own", "--setup", "false")

	needed := map[api.DiskKind]int64{api.DiskTemplate: 1, api.DiskEnvironment: 1, api.DiskSnapshot: 1, api.DiskUnpulled: 1}
	all := sizes()
	assert.Subset(t, all, needed)
	assert.Subset(t, all, map[api.DiskKind]int64{api.DiskEnded: 1, api.DiskUnnamed: 1, api.DiskUnneeded: 1})
	assert.Regexp(t, `(?s)work that is not pulled +1 +9\d\d\.\d KiB +godel pull.*live sandboxes on \S+ +[\d.]+ [KM]iB.*caches on \S+ +[\d.]+ MiB`, s.godel("df"))

	assert.Len(t, parse[[]api.DiskItem](t, s.godel("prune", "--dry-run", "--json")), 2)
	assert.True(t, strings.HasPrefix(s.godel("prune"), "removed 2, which frees "))
	assert.Equal(t, "other\n", s.godel("cp", "pulled:result", "-"))
	s.godel("prune", "--ended")
	await(t, "the room to be freed", func() bool { return assert.ObjectsAreEqual(needed, sizes()) })

	assert.Equal(t, "work\n", s.godel("cp", "unpulled:result", "-"))
	assert.Equal(t, result{}, s.try("run", "--", "test", "-e", "deps"))
	s.godel("run", "--from", "kept", "--", "test", "-e", "deps")
	s.godel("run", "--no-project", "--template", "own", "--", "test", "-e", "own")

	s.godel("team", "set", "other")
	member := s.with("GODEL_URL="+s.access()["GODEL_URL"], "GODEL_TOKEN="+strings.TrimSpace(s.godel("token", "create", "--team", "other", "--role", "member")))
	assert.JSONEq(t, `{"items": []}`, member.godel("df", "--json"))
	assert.Equal(t, "removed 0, which frees 0 B\n", member.godel("prune", "--ended"))
}
