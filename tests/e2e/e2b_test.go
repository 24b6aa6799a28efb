package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/internal/testkit/imagetest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/tests/e2bsdk"
)

func TestE2BsOwnSDKAndCLI(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	node, dir, err := e2bsdk.Find()
	hosttest.Require(t, err == nil, fmt.Sprint("E2B's SDK (", err, ")"), e2bsdk.Remedy)
	hosttest.Require(t, hostIsolation == api.IsolationProcess, "isolation process", "see `godel doctor`")
	for _, program := range []string{"curl", "python3", "perl"} {
		hosttest.RequireProgram(t, program, program)
	}
	image := imagetest.New(t, imagetest.Config{}, imagetest.Base(t, "bash", "tar", "gzip", "mktemp", "cp", "chmod"))
	s := upStack(t)
	s = s.with(append(e2bsdk.Environment(s.access()),
		"GODEL_PROGRAM="+filepath.Join(programs, "godel"), "TEST_IMAGE="+imagetest.NewRegistry(t).Push("tools:1", image), "TMPDIR="+t.TempDir())...)
	files, _ := filepath.Glob(filepath.Join(dir, "*.test.mjs"))
	require.NotEmpty(t, files)
	for _, file := range files {
		s.run(strings.TrimSuffix(filepath.Base(file), ".test.mjs"), func(t *testing.T, s *stack) {
			output, err := s.program(node, "--test", "--test-timeout=240000", "--test-force-exit", "--test-reporter=spec", file).CombinedOutput()
			require.NoError(t, err, "%s", output)
		})
	}
}
