package guestwire

import (
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
)

func TestProofCannotBeReplayed(t *testing.T) {
	key := []byte("key")
	var firstProof []byte
	for _, want := range []byte{accepted, refused} {
		dialer, guest := net.Pipe()
		go func() { _ = challenge(guest, key) }()
		greeting := make([]byte, greetingSize)
		_, err := io.ReadFull(dialer, greeting)
		require.NoError(t, err)
		if firstProof == nil {
			firstProof = proof(key, greeting)
		}
		_, err = dialer.Write(firstProof)
		require.NoError(t, err)
		var verdict [1]byte
		_, err = io.ReadFull(dialer, verdict[:])
		require.NoError(t, err)
		assert.Equal(t, want, verdict[0])
	}
}

func TestDialRefusesAnUnknownVersion(t *testing.T) {
	dialer, guest := net.Pipe()
	greeting := make([]byte, greetingSize)
	greeting[copy(greeting, magic)] = Version + 1
	go func() { _, _ = guest.Write(greeting) }()
	_, err := Dial(dialer, []byte("key"))
	assert.True(t, api.HasCode(err, api.CodeUnsupported), err)
}
