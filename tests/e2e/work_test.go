package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
)

func TestCopy(t *testing.T) {
	t.Parallel()
	local := gittest.Folder(t)
	s := upStack(t).in(local.Dir)
	id := s.spawn()
	local.Write("data/deep/a.txt", "a\n", "odd:name", "colon\n")
	local.WriteScript("data/tool", "echo ran")

	s.godel("cp", "data", id+":copy")
	assert.Equal(t, "a\nran\n", s.sh(id, "cat copy/deep/a.txt; copy/tool"), "a missing DST becomes the copy")
	s.godel("cp", "./odd:name", id+":copy")
	s.godel("cp", "data/.", id+":")
	assert.Equal(t, "colon\na\n", s.sh(id, "cat copy/odd:name deep/a.txt"))

	s.godel("cp", id+":copy", "back")
	s.godel("cp", id+":deep", "back/deep")
	s.godel("cp", id+":deep/a.txt", "renamed")
	for _, name := range []string{"back/deep/a.txt", "back/deep/deep/a.txt", "renamed"} {
		assert.Equal(t, "a\n", local.Read(name))
	}

	assert.Equal(t, result{}, s.feed("piped\x00", "cp", "-", id+":piped"))
	assert.Equal(t, "piped\x00", s.godel("cp", id+":piped", "-"))

	s.fails(1, "absent-here", "cp", "absent-here", id+":")
	s.fails(1, "absent-there", "cp", id+":absent-there", "never")
	s.fails(1, "sb-missing", "cp", "data", "sb-missing:")
	assert.NoFileExists(t, local.Path("never"))
}

func TestWork(t *testing.T) {
	t.Parallel()
	s := upStack(t)
	const agent = "echo committed >>README.md; git commit -qam Edit; echo loose >new"

	s.run("diff is a patch, before and after the end", func(t *testing.T, s *stack) {
		repo := gittest.New(t)
		id := s.spawn("--repo", repo.Dir)
		assert.Empty(t, s.godel("diff", id))
		s.sh(id, agent)
		patch := s.godel("diff", id)
		s.godel("rm", id)
		assert.Equal(t, patch, s.godel("diff", id))
		repo.Write(".git/agent.patch", patch)
		repo.Git("apply", ".git/agent.patch")
		assert.Equal(t, "hello\ncommitted\nloose\n", repo.Read("README.md")+repo.Read("new"))
	})

	s.run("pull again brings later work", func(t *testing.T, s *stack) {
		repo := gittest.New(t)
		id := s.spawn("--repo", repo.Dir)
		s.sh(id, agent)
		s.godel("pull", id)
		s.sh(id, "echo later >new")
		pulled := parse[map[string]any](t, s.godel("pull", id, "--json"))
		branch := api.DefaultBranch(id)
		assert.Subset(t, pulled, map[string]any{"id": id, "repo": repo.Dir, "branch": branch, "commit": repo.Git("rev-parse", branch)})
		assert.Equal(t, "later", repo.Git("show", branch+":new"))
		assert.Equal(t, "review\n", s.godel("pull", id, "--branch", "review"))
		s.fails(1, "main", "pull", id, "--branch", "main")
	})

	s.run("work from a URL goes into the caller's clone", func(t *testing.T, s *stack) {
		origin := gittest.New(t)
		clone, other, before := origin.Clone(), origin.Clone(), origin.Fingerprint()
		id := s.spawn("--repo", origin.URL(), "--branch", "topic", "--", "sh", "-ec", agent)
		s.godel("wait", id)
		assert.Equal(t, "topic\n", s.in(clone.Path("src")).godel("pull", id))
		assert.Equal(t, "topic\n", s.godel("pull", id, "--repo", other.Dir))
		for _, repo := range []*gittest.Repo{clone, other} {
			assert.Equal(t, "loose", repo.Git("show", "topic:new"))
		}
		assert.Equal(t, before, origin.Fingerprint())
		s.fails(1, "not a git repository", "pull", id)
		unrelated := gittest.New(t)
		assert.Contains(t, s.in(unrelated.Dir).try("pull", id).stderr, "that was fetched too")
		assert.Equal(t, "loose", unrelated.Git("show", "topic:new"))
	})

	s.run("push", func(t *testing.T, s *stack) {
		origin := gittest.New(t).Clone("--bare")
		s.godel("run", "--repo", origin.URL(), "--branch", "pushed", "--push", "--", "sh", "-ec", agent)
		assert.Equal(t, "loose", origin.Git("show", "pushed:new"))
	})

	s.run("adopt", func(t *testing.T, s *stack) {
		linked := gittest.New(t).Worktree("feature")
		linked.Commit("done", "committed\n")
		linked.Write("README.md", "edited\n", "untracked", "new\n")
		id := idIn(t, s.in(linked.Dir).godel("adopt", ".", "--label", "adopted"))
		assert.Equal(t, id, s.only("adopted"))
		assert.Equal(t, "feature\n M README.md\n?? untracked\n", s.sh(id, "git branch --show-current; git status --porcelain"))

		s.sh(id, "echo agent >untracked")
		assert.Equal(t, []string{api.DefaultBranch(id)}, s.lines("pull", id), "the checked-out branch must not move")
		assert.Equal(t, "agent", linked.Git("show", api.DefaultBranch(id)+":untracked"))
		assert.Equal(t, "new\n", linked.Read("untracked"))

		job := idIn(t, s.godel("adopt", linked.Dir, "grep", "-l", "edited", "README.md"))
		assert.Equal(t, "README.md\n", s.godel("logs", "-f", job))
		s.fails(1, "not in a git repository", "adopt", gittest.Folder(t).Dir)
	})
}
