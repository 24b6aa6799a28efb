package e2e

import (
	"bytes"
	"compress/gzip"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/store/blob"
	"godel.dev/godel/internal/store/joblog"
	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/workspace/tarcopy"
	"godel.dev/godel/pkg/api"
)

// A release that changes what is stored adds a fixture, and keeps the earlier ones.
var writeState = flag.String("write-state", "", "first add this version's state folder to testdata/state, under this `name`")

// A fixture is opened years after it was written, so nothing here relies on what Godel keeps for only 7 days.
func TestStateFoldersOfEarlierVersionsOpenWhole(t *testing.T) {
	t.Parallel()
	needsConfinement(t)
	if *writeState != "" {
		writeStateFixture(t, "testdata/state/"+*writeState+".tar.gz")
	}
	fixtures, err := filepath.Glob("testdata/state/*.tar.gz")
	require.NoError(t, err)
	require.NotEmpty(t, fixtures)
	for _, fixture := range fixtures {
		t.Run(strings.TrimSuffix(filepath.Base(fixture), ".tar.gz"), func(t *testing.T) { openStateFixture(t, fixture) })
	}
}

// tokenFile is no part of a state folder. It has a member's token, of which the folder has only the hash.
const tokenFile = "fixture-token"

func writeStateFixture(t *testing.T, path string) {
	s := pricedStack(t)
	s.godel("org", "set", "acme", "--max-sandboxes", "7")
	red := s.newTeam("red", "--org", "acme", "--max-cpu", "3")
	red.feed("hidden", "secret", "set", "KEY")
	red.godel("volume", "create", "cache", "--size", "64Mi")
	red.godel("template", "build", "tools", "--setup", "echo built > ~/tool")
	id := red.spawn("--template", "tools", "--volume", "cache:/cache")
	red.sh(id, "echo kept > notes; echo cached > /cache/file")
	red.godel("snapshot", "create", id, "--name", "moment")
	red.godel("rm", "--grace", "0", id)
	red.godel("run", "--", "sh", "-c", "echo printed; echo work > result")
	red.godel("usage", "add", "tokens", "--cost", "1.25")
	token := red.access()["GODEL_TOKEN"]
	s.godel("down")

	require.NoError(t, os.WriteFile(s.home.Path(tokenFile), []byte(token), 0o600))
	// These describe the processes of one host.
	require.NoError(t, os.RemoveAll(s.home.Path("run")))
	require.NoError(t, os.Remove(s.home.LogFile()))
	var archive, compressed bytes.Buffer
	require.NoError(t, tarcopy.Pack(&archive, string(s.home)))
	for _, local := range []string{s.dir, programs} {
		require.False(t, bytes.Contains(archive.Bytes(), []byte(local)), "the fixture names %s", local)
	}
	compressor := gzip.NewWriter(&compressed)
	_, err := archive.WriteTo(compressor)
	require.NoError(t, err)
	require.NoError(t, compressor.Close())
	require.NoError(t, os.WriteFile(path, compressed.Bytes(), 0o644))
}

func openStateFixture(t *testing.T, path string) {
	s := newStack(t)
	compressed, err := os.ReadFile(path)
	require.NoError(t, err)
	archive, err := gzip.NewReader(bytes.NewReader(compressed))
	require.NoError(t, err)
	require.NoError(t, tarcopy.Unpack(archive, string(s.home)))
	readExpiringBlobs(t, s)
	s.godel("audit", "verify")

	s.godel("up", "--", "--log-retention", "0")
	token, err := os.ReadFile(s.home.Path(tokenFile))
	require.NoError(t, err)
	red := s.with("GODEL_TOKEN=" + string(token))
	assert.Equal(t, "ada", red.caller().Member)
	team := parse[api.TeamStatus](t, red.godel("team", "get", "red", "--json"))
	assert.Equal(t, []any{"acme", 3 * api.Core}, []any{team.Organisation, team.MaxCPU})
	assert.Equal(t, 7, parse[api.OrganisationStatus](t, s.godel("org", "get", "acme", "--json")).MaxSandboxes)
	assert.Contains(t, s.godel("price", "ls"), "3600")
	assert.Positive(t, s.charged())
	assert.Regexp(t, `(?m)^tokens,.*,1\.25$`, red.godel("usage", "--from", "2020-01-01", "--by", "item", "--csv"))
	assert.Contains(t, red.godel("audit", "export", "--type", "sandbox.finished"), `"stdout":"printed\n"`)

	red.godel("snapshot", "get", "moment", "--verify")
	assert.Equal(t, "built\n", red.godel("run", "--template", "tools", "--", "sh", "-c", "cat ~/tool"))
	assert.Equal(t, "kept\ncached\n6\n", red.godel("run", "--from", "moment", "--volume", "cache:/cache", "--secret", "KEY:env", "--",
		"sh", "-c", "cat notes /cache/file; echo ${#KEY}"))
	s.tenant("red").runs("afterwards")

	s.godel("down")
	assert.Empty(t, parse[struct{ Branches []int }](t, s.godel("audit", "verify", "--json")).Branches, "the old log was carried on, not begun anew")
}

// readExpiringBlobs reads the job's output and work before a stack can prune them.
func readExpiringBlobs(t *testing.T, s *stack) {
	blobs, err := blob.Open(s.home.Path("blobs"))
	require.NoError(t, err)
	outputs, _ := filepath.Glob(blobs.Path("*", blob.Output))
	var printed strings.Builder
	for _, path := range outputs {
		stored, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, joblog.Scan(bytes.NewReader(stored), 0, func(_ frame.Kind, piece []byte) error {
			_, err := printed.Write(piece)
			return err
		}))
	}
	assert.Contains(t, printed.String(), "printed\n")

	bundles, _ := filepath.Glob(blobs.Path("*", blob.Bundle))
	repo, saved := gittest.New(t), ""
	for _, path := range bundles {
		repo.Git("fetch", path, "refs/godel/work")
		saved += repo.Git("ls-tree", "--name-only", "FETCH_HEAD") + "\n"
	}
	assert.Contains(t, saved, "result\n")
}
