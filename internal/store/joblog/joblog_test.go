package joblog

import (
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/pkg/api"
)

func open(t *testing.T, path string) *Log {
	log, err := Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = log.Close() })
	return log
}

func newLog(t *testing.T) *Log { return open(t, filepath.Join(t.TempDir(), "log")) }

// scan returns the output from offset on, with stderr in capitals.
func scan(ctx context.Context, log *Log, offset int64, follow bool) (string, error) {
	file, err := log.Reader(ctx, follow)
	if err != nil {
		return "", err
	}
	defer file.Close()
	var output []byte
	err = Scan(file, offset, func(kind frame.Kind, data []byte) error {
		if kind == frame.Stderr {
			data = bytes.ToUpper(data)
		}
		output = append(output, data...)
		return nil
	})
	return string(output), err
}

func TestOffsetsCountBothStreams(t *testing.T) {
	log := newLog(t)
	require.NoError(t, log.Append(frame.Stdout, []byte("abc")))
	require.NoError(t, log.Append(frame.Stderr, []byte("de")))
	require.NoError(t, log.Append(frame.Stdout, []byte("f")))
	assert.EqualValues(t, 6, log.Offset())
	for offset := range int64(7) {
		output, err := scan(t.Context(), log, offset, false)
		require.NoError(t, err)
		assert.Equal(t, "abcDEf"[offset:], output)
	}
}

func TestTailsAreBoundedAndValidText(t *testing.T) {
	log := newLog(t)
	for range 3 {
		require.NoError(t, log.Append(frame.Stdout, []byte(strings.Repeat("€", 4000))))
	}
	require.NoError(t, log.Append(frame.Stderr, []byte("\x80a")))
	assert.Equal(t, &api.JobResult{
		ExitCode: 2, Stdout: strings.Repeat("€", int(api.TailSize)/3), Stderr: "\uFFFDa",
		Output: api.Output{Path: api.LogsPath("sb"), StdoutBytes: 36000, StderrBytes: 2},
	}, log.Result("sb", api.Exit{Code: 2}))
}

func TestFollowerEndsWithTheSealOrItsContext(t *testing.T) {
	log, followed := newLog(t), make(chan string)
	go func() {
		output, err := scan(t.Context(), log, 0, true)
		assert.NoError(t, err)
		followed <- output
	}()
	require.NoError(t, log.Append(frame.Stdout, []byte("late")))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := scan(ended, log, 0, true)
	require.ErrorIs(t, err, context.Canceled)
	log.Seal()
	assert.Equal(t, "late", <-followed)
}

func TestTornFrameIsNeverReadAsOutput(t *testing.T) {
	log := newLog(t)
	require.NoError(t, log.Append(frame.Stdout, []byte("a")))
	// After its first byte, the payload looks like a frame.
	require.NoError(t, log.Append(frame.Stdout, []byte("b\x01\x00\x00\x00\x05ghost, and more")))
	require.NoError(t, os.Truncate(log.file.Name(), log.size-1))

	log = open(t, log.file.Name())
	assert.EqualValues(t, 1, log.Offset())
	require.NoError(t, log.Append(frame.Stdout, []byte("b")))
	output, err := scan(t.Context(), open(t, log.file.Name()), 0, false)
	require.NoError(t, err)
	assert.Equal(t, "ab", output)
}

func TestScanRefusesAnotherFormatAndAShortFile(t *testing.T) {
	var file bytes.Buffer
	require.NoError(t, frame.NewWriter(&file).WriteJSON(frame.Header, header{version + 1}))
	require.ErrorIs(t, Scan(bytes.NewReader(file.Bytes()[:7]), 0, nil), io.ErrUnexpectedEOF)
	assert.ErrorContains(t, Scan(&file, 0, nil), "has format 2")
}
