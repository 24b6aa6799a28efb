package sftpd

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// What OpenSSH's clients send is tested with them, in tests/e2e.

func packet(kind byte, fields reply) []byte {
	return append(append(reply{}.uint32(uint32(5+len(fields))), kind).uint32(7), fields...)
}

// codes serves the packets, and returns each reply's status, or for another reply its kind.
func codes(t *testing.T, dir string, packets ...[]byte) (codes []uint32) {
	var out bytes.Buffer
	require.NoError(t, Serve(bytes.NewReader(slices.Concat(packets...)), &out, func(name string) string { return filepath.Join(dir, name) }))
	for replies := (request{rest: out.Bytes()}); len(replies.rest) > 0; {
		answer := request{rest: replies.bytes()}
		code := uint32(answer.take(1)[0])
		if answer.uint32(); code == kindStatus {
			code = answer.uint32()
		}
		codes = append(codes, code)
	}
	return codes
}

func TestBadRequestsChangeNothing(t *testing.T) {
	const missing, failure, badMessage, unsupported = 2, 4, 5, 8
	const writeAndTruncate = 2 | 16
	dir := t.TempDir()
	for _, name := range []string{"a", "b"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(name), 0o644))
	}
	assert.Equal(t, []uint32{badMessage, badMessage, badMessage, failure, failure, failure, missing, unsupported, unsupported}, codes(t, dir,
		packet(kindOpen, reply{}.string("a").uint32(writeAndTruncate)),
		packet(kindSetstat, reply{}.string("a").uint32(hasSize)),
		packet(kindRemove, reply{}.uint32(1<<32-1)),
		packet(kindRename, reply{}.string("b").string("a")),
		packet(kindRmdir, reply{}.string(".")),
		packet(kindRead, reply{}.string("no handle").uint64(0).uint32(1)),
		packet(kindRealpath, reply{}.string("no/such")),
		packet(99, nil),
		packet(kindExtended, reply{}.string("unknown@example.com")),
	))
	content, err := os.ReadFile(filepath.Join(dir, "a"))
	require.NoError(t, err)
	assert.Equal(t, "a", string(content))
	assert.ErrorContains(t, Serve(bytes.NewReader([]byte("SSH-2.0-")), new(bytes.Buffer), nil), "not SFTP")
}

func TestAppendingIgnoresTheOffset(t *testing.T) {
	const writeAppendAndCreate = 2 | 4 | 8
	dir := t.TempDir()
	assert.Equal(t, []uint32{kindHandle, 0, 0, 0}, codes(t, dir,
		packet(kindOpen, reply{}.string("log").uint32(writeAppendAndCreate).uint32(0)),
		packet(kindWrite, reply{}.string("1").uint64(0).string("one ")),
		packet(kindWrite, reply{}.string("1").uint64(0).string("two")),
		packet(kindClose, reply{}.string("1")),
	))
	content, err := os.ReadFile(filepath.Join(dir, "log"))
	require.NoError(t, err)
	assert.Equal(t, "one two", string(content))
}
