package gitwork

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
)

// copyIn writes files as the node would have.
func (s *sandbox) copyIn(namesAndContents ...string) {
	s.agent.Write(namesAndContents...)
	s.request.Copied = Copied{}
	for i := 0; i < len(namesAndContents); i += 2 {
		s.request.Copied[namesAndContents[i]] = s.agent.Git("hash-object", namesAndContents[i])
	}
}

func TestUntouchedCopiesAreNoWork(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, gittest.New(t))
	s.copyIn("odd: name", "hush", "README.md", "hush too")
	assert.Equal(t, saved{Summary: Summary{Commit: s.request.Base}}, s.save())
	s.agent.Commit()
	assert.Equal(t, saved{Summary: Summary{Commit: s.request.Base}}, s.save())

	parsed, err := parseRequest(s.request.Args())
	require.NoError(t, err)
	assert.Equal(t, s.request, parsed)
}

func TestWhatIsWithheldOfCopiesIsNamed(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, gittest.New(t))
	s.copyIn(".env", "hush", "README.md", "hush too", "example", "package main")
	s.agent.Git("mv", "src/main.go", "moved.go")
	s.agent.Write("README.md", "hush, edited", "backup", "hush")
	work := s.save()
	assert.ElementsMatch(t, []api.LeftOut{
		{Path: "README.md", Why: "it came with --copy"}, {Path: "backup", Why: "it is the same as .env, which came with --copy"},
	}, work.LeftOut)
	assert.NotContains(t, work.patch, "hush")
	assert.Contains(t, work.patch, "rename to moved.go", "what the repository has anyway is not withheld")
}

func TestCopiesInASubmodule(t *testing.T) {
	t.Parallel()
	user := gittest.New(t)
	user.AddSubmodule(gittest.New(t), "lib")
	s := newSandbox(t, user, "--recurse-submodules")
	s.copyIn("lib/.env", "hush", "work", "hush too")
	s.agent.In("lib").Commit("work", "the agent's", "backup", "hush too")
	patch := s.save().patch
	assert.Contains(t, patch, "the agent's")
	assert.NotContains(t, patch, "hush")
}
