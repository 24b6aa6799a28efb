package relay_test

import (
	"bytes"
	"crypto/rand"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/base/relay"
)

func pair(t *testing.T) (net.Conn, net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	far, err := listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

func joined(t *testing.T) (client, server net.Conn) {
	client, a := pair(t)
	b, server := pair(t)
	go relay.Join(a, b)
	return client, server
}

// There are more transfers than pipes, and those that break off must leave nothing in theirs.
func TestTransfersDoNotMix(t *testing.T) {
	var transfers sync.WaitGroup
	for index := range 32 {
		client, server := joined(t)
		sent := make([]byte, 6<<20)
		_, _ = rand.Read(sent)
		transfers.Go(func() {
			_, _ = server.Write(sent)
			_ = relay.CloseWrite(server)
		})
		transfers.Go(func() {
			if index%2 == 0 {
				_, _ = io.CopyN(io.Discard, client, 1<<20)
				relay.Reset(client)
				return
			}
			received, err := io.ReadAll(client)
			assert.NoError(t, err)
			assert.True(t, bytes.Equal(sent, received))
			_, err = client.Write([]byte("the other way is still open"))
			assert.NoError(t, err)
			_, err = server.Read(make([]byte, 1))
			assert.NoError(t, err)
		})
	}
	transfers.Wait()
}

func TestAResetIsPassedOn(t *testing.T) {
	client, server := joined(t)
	_, err := server.Write(make([]byte, 64<<10))
	require.NoError(t, err)
	_, err = io.CopyN(io.Discard, client, 64<<10)
	require.NoError(t, err)
	relay.Reset(server)
	_, err = client.Read(make([]byte, 1))
	assert.ErrorContains(t, err, "reset")
}

func TestARefusedUploadStillGetsItsAnswer(t *testing.T) {
	client, server := joined(t)
	go func() { _, _ = io.Copy(client, rand.Reader) }()
	_, err := io.CopyN(io.Discard, server, 1<<20)
	require.NoError(t, err)
	_, err = server.Write([]byte("enough"))
	require.NoError(t, err)
	require.NoError(t, server.Close())
	answer, _ := io.ReadAll(client)
	assert.Equal(t, "enough", string(answer))
}
