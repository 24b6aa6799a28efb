package git_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/workspace/git"
)

func TestTetheredGitKeepsItsStreamsAndExitCode(t *testing.T) {
	runner := git.Runner{Dir: gittest.New(t).Dir, Tethered: true}
	output, err := runner.Feed(t.Context(), "$a  b  \n", "stripspace")
	require.NoError(t, err)
	assert.Equal(t, "$a  b", output)

	err = runner.Run(t.Context(), "rev-parse", "--verify", "no such ref")
	assert.Equal(t, &git.Error{Command: "rev-parse", ExitCode: 128, Stderr: "fatal: Needed a single revision"}, err)
}
