package dockerfile

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"io"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/internal/testkit/imagetest"
)

// inputOf returns the function that sends the input of a Dockerfile's only step.
func inputOf(t *testing.T, text string) func(io.Writer) error {
	b := &builder{plan: load(t, text, Options{}), digests: map[string]string{}, buffer: make([]byte, bufferSize)}
	t.Cleanup(b.closeSpooled)
	_, err := b.digest(b.request.Recipe)
	require.NoError(t, err)
	send, err := b.openInputs(t.Context(), b.plan.steps[0].inputs)
	require.NoError(t, err)
	return send
}

func TestAFileThatChangesIsNotCachedUnderItsOldContent(t *testing.T) {
	inFolder(t, map[string]string{"file": "old"})
	send := inputOf(t, "FROM a\nCOPY file /")
	write(t, map[string]string{"file": "new"})
	assert.ErrorContains(t, send(io.Discard), "the files changed")
}

func TestAddUnpacksByContent(t *testing.T) {
	gzipped := func(data []byte) []byte {
		var packed bytes.Buffer
		writer := gzip.NewWriter(&packed)
		_, _ = writer.Write(data)
		require.NoError(t, writer.Close())
		return packed.Bytes()
	}
	firstName := func(t *testing.T, content []byte) string {
		inFolder(t, map[string]string{"file": string(content)})
		var sent bytes.Buffer
		require.NoError(t, inputOf(t, "FROM a\nADD file /")(&sent))
		header, err := tar.NewReader(&sent).Next()
		require.NoError(t, err)
		return header.Name
	}
	archive := imagetest.Layer{"inside": {Content: "content"}}.Tar(t)
	for _, packed := range [][]byte{archive, gzipped(archive)} {
		assert.Equal(t, "inside", firstName(t, packed))
	}
	for _, other := range [][]byte{nil, []byte("text"), gzipped([]byte("text")), []byte("\x1f\x8b")} {
		assert.Equal(t, "file", firstName(t, other))
	}
	write(t, map[string]string{"a.tar.zst": ""})
	require.ErrorContains(t, inputOf(t, "FROM a\nADD a.tar.zst /")(io.Discard), "cannot unpack zstd")
	for program, from := range map[string]string{"xz": "xz-utils", "bzip2": "bzip2"} {
		t.Run(program, func(t *testing.T) {
			hosttest.RequireProgram(t, program, from)
			pack := exec.Command(program)
			pack.Stdin = bytes.NewReader(archive)
			packed, err := pack.Output()
			require.NoError(t, err)
			assert.Equal(t, "inside", firstName(t, packed))
		})
	}
}
