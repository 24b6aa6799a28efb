package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

func TestALocalRepositoryIsTakenAsItIsOnDisk(t *testing.T) {
	t.Parallel()
	s := upStack(t)

	s.run("unless a ref is named", func(t *testing.T, s *stack) {
		repo := gittest.New(t)
		repo.Write("README.md", "edited\n", "src/new/file", "new\n")
		s = s.in(repo.Dir)
		looked := s.try("run", "--repo", ".", "--", "cat", "README.md", "src/new/file")
		assert.Equal(t, "edited\nnew\n", looked.stdout)
		assert.Equal(t, "hello\n", s.godel("run", "--repo", ".", "--ref", "HEAD", "--", "cat", "README.md"))
		assert.Equal(t, "hello\n", s.godel("run", "--repo", repo.Clone("--bare").Dir, "--", "cat", "README.md"))
		assert.Empty(t, s.godel("diff", s.spawn("--repo", ".")))
		assert.Contains(t, s.godel("diff", s.spawn("--repo", ".", "--dirty")), "+edited")
	})

	s.run("from a subfolder", func(t *testing.T, s *stack) {
		s = s.in(gittest.New(t).Path("src"))
		assert.Equal(t, "main.go\n", s.godel("run", "--repo", ".", "--", "ls"))
		assert.Equal(t, "README.md\nsrc\n", s.godel("run", "--repo", "..", "--", "ls"))
		assert.Equal(t, "README.md\nsrc\n", s.godel("run", "--repo", ".", "-w", ".", "--", "ls"))
	})

	s.run("but git-crypt's files do not leave it as plain text", func(t *testing.T, s *stack) {
		hosttest.RequireProgram(t, "git-crypt", "git-crypt")
		repo := gittest.New(t)
		repo.Git("crypt", "init")
		repo.Commit(".gitattributes", "*.env filter=git-crypt diff=git-crypt\n", "a.env", "PASSWORD=old\n")
		repo.Write("a.env", "PASSWORD=newer\n")
		id := s.spawn("--repo", repo.Dir, "--dirty", "--push", "--", "sh", "-c", "echo PASSWORD=2 > b.env; echo work > kept; git add -A; git commit -qm all")
		s.godel("wait", id)
		assert.Contains(t, s.try("pull", id).stderr, "godel cp "+id+":b.env")
		assert.Equal(t, "kept", repo.Git("diff", "--name-only", "HEAD", api.DefaultBranch(id)))
		assert.NotContains(t, repo.Git("cat-file", "--batch-all-objects", "--batch"), "PASSWORD")
		assert.Equal(t, "PASSWORD=2\n", s.godel("cp", id+":b.env", "-"))
	})
}

func TestWorkIsMarkedUntilItIsPulled(t *testing.T) {
	t.Parallel()
	s, repo := upStack(t), gittest.New(t)
	var ids []string
	for _, script := range []string{"echo BROKEN > f; exit 1", "echo GOOD > f"} {
		ids = append(ids, s.spawn("--repo", repo.Dir, "--branch", "task", "--label", "batch", "--", "sh", "-c", script))
	}
	s.try("wait", "--label", "batch")
	assert.Equal(t, 2, strings.Count(s.godel("ls", "-a"), "unpulled"))
	assert.Contains(t, s.godel("get", ids[0]), "saved until it is pulled")
	assert.Equal(t, "BROKEN\n", s.godel("run", "-q", "--ephemeral", "--from", ids[0], "--", "cat", "f"))
	s.fails(1, "its files are in snapshot "+s.get(ids[0]).Snapshot, "snapshot", "create", ids[0])
	s.fails(1, "godel spawn --from "+ids[0], "fork", ids[0])

	assert.Equal(t, api.DefaultBranch(ids[0])+"\ntask\n", s.try("pull", "--label", "batch").stdout)
	assert.Equal(t, "GOOD", repo.Git("show", "task:f"))
	assert.NotContains(t, s.godel("ls", "-a"), "unpulled")

	s.godel("rm", "--discard", ids[0])
	s.fails(1, "discarded", "cp", ids[0]+":f", "-")
	assert.NotContains(t, s.try("fork", ids[0]).stderr, "--from")
	s.fails(api.ExitGodelFailed, "not kept", "run", "--from", ids[0], "--", "true")
}

func TestForksAreListedInOrder(t *testing.T) {
	t.Parallel()
	s := upStack(t)
	parent := s.spawn()
	s.godel("fork", parent, "-n", "6", "--label", "try", "--", "sh", "-c", "printf $GODEL_FORK_INDEX")
	for index, child := range parse[[]api.Sandbox](t, s.godel("wait", "--label", "try", "--json")) {
		assert.Equal(t, &index, child.ForkIndex)
		assert.Equal(t, string(rune('0'+index)), child.Stdout)
	}
	child := idIn(t, s.godel("fork", parent, "-e", "GODEL_FORK_INDEX=13", "--", "sh", "-c", "printf $GODEL_FORK_INDEX"))
	assert.Equal(t, "13", s.godel("logs", "-f", child))
}
