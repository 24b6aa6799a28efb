package guest_test

import (
	"bytes"
	"crypto/rand"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/workspace/tarcopy"
	"godel.dev/godel/pkg/api"
)

func (s *sandbox) read(path string) string {
	s.t.Helper()
	var content strings.Builder
	require.NoError(s.t, s.ReadFile(s.ctx, path, &content))
	return content.String()
}

func TestFailedUploadLeavesTheOldFile(t *testing.T) {
	s := startUnclaimed(t)
	require.NoError(t, s.Claim(s.ctx, guestclient.Identity{SandboxID: "sandbox", MaxFileSize: 1 << 20}))
	const path = "new/odd\n name"
	require.NoError(t, s.WriteFile(s.ctx, "/workspace/"+path, 0o600, strings.NewReader("old")))

	broken := io.MultiReader(io.LimitReader(rand.Reader, 500000), iotest.ErrReader(io.ErrUnexpectedEOF))
	require.ErrorIs(t, s.WriteFile(s.ctx, path, 0o600, broken), io.ErrUnexpectedEOF)
	requireCode(t, api.CodeExhausted, s.WriteFile(s.ctx, path, 0o600, rand.Reader))

	require.Eventually(t, func() bool {
		entries, _ := os.ReadDir(s.workspace + "/new")
		return len(entries) == 1
	}, patience, poll)
	assert.Equal(t, "old", s.read(path))
	assert.NotZero(t, s.run(api.Exec{Command: shell("head -c 2000000 /dev/zero > big")}).exit.Code)
}

func TestReadErrorsWriteNothing(t *testing.T) {
	s := start(t)
	require.NoError(t, syscall.Mkfifo(s.workspace+"/fifo", 0o600))
	var written bytes.Buffer
	for path, code := range map[string]api.Code{"/workspace/absent": api.CodeNotFound, "fifo": api.CodeInvalid, "/dev/zero": api.CodeInvalid} {
		for _, err := range []error{s.ReadFile(s.ctx, path, &written), s.ReadTree(s.ctx, path, &written)} {
			requireCode(t, code, err)
			require.ErrorContains(t, err, path)
		}
	}
	requireCode(t, api.CodeInvalid, s.ReadFile(s.ctx, "/workspace", &written))
	assert.Zero(t, written.Len())
}

func TestTreesUseTheCallersNames(t *testing.T) {
	s := start(t)
	require.NoError(t, s.WriteFile(s.ctx, "sub/file", 0, strings.NewReader("content")))
	for path, file := range map[string]string{"/workspace": "workspace/sub/file", "/workspace/.": "sub/file", "sub/": "sub/file"} {
		var archive bytes.Buffer
		require.NoError(t, s.ReadTree(s.ctx, path, &archive))
		destination := t.TempDir()
		require.NoError(t, tarcopy.UnpackAs(&archive, destination, tarcopy.TopName(path)))
		assert.FileExists(t, destination+"/"+file)
	}

	var archive bytes.Buffer
	require.NoError(t, s.ReadTree(s.ctx, "sub", &archive))
	require.NoError(t, s.WriteTree(s.ctx, "/workspace/deep/copy", &archive))
	assert.Equal(t, "content", s.read("deep/copy/file"))
	requireCode(t, api.CodeInvalid, s.WriteTree(s.ctx, "garbage", rand.Reader))
}

func TestRemoveDropsEmptyParents(t *testing.T) {
	s := start(t)
	for _, path := range []string{"a/b/c/file", "a/kept"} {
		require.NoError(t, s.WriteFile(s.ctx, path, 0, strings.NewReader("")))
	}
	require.NoError(t, s.Remove(s.ctx, []string{"a/b/c/file", "absent", "a/kept/under"}))
	assert.NoDirExists(t, s.workspace+"/a/b")
	for _, path := range []string{"", ".", "/workspace/", "a/.."} {
		requireCode(t, api.CodeInvalid, s.Remove(s.ctx, []string{path}))
	}
	assert.FileExists(t, s.workspace+"/a/kept")
	require.NoError(t, s.Remove(s.ctx, []string{"/workspace/a/kept"}))
	assert.NoDirExists(t, s.workspace+"/a")
	assert.DirExists(t, s.workspace)
}

func TestKillAllEndsUploadsAndRemovesTheirParts(t *testing.T) {
	s := start(t)
	stalled, _ := io.Pipe()
	defer stalled.Close()
	written := make(chan error, 1)
	go func() { written <- s.WriteFile(s.ctx, "file", 0, io.MultiReader(strings.NewReader("half"), stalled)) }()
	entries := func() []os.DirEntry {
		found, _ := os.ReadDir(s.workspace)
		return found
	}
	require.Eventually(t, func() bool { return len(entries()) > 0 }, patience, poll)
	require.NoError(t, s.KillAll(s.ctx, api.ReasonRequested, 0))
	assert.Empty(t, entries())
	requireCode(t, api.CodeNotRunning, <-written)
}
