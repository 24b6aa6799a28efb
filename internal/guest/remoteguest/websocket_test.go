package remoteguest

import (
	"crypto/rand"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/require"
)

func TestEchoesEverySizeAndAnswersPings(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	go func() {
		for {
			conn, err := WebSocketListener{listener}.Accept()
			if err != nil {
				return
			}
			// An odd size makes reads end inside the mask.
			_, _ = io.CopyBuffer(conn, conn, make([]byte, 70_001))
			_ = conn.Close()
		}
	}()
	url := "http://" + listener.Addr().String()
	plain, err := http.Get(url)
	require.NoError(t, err)
	require.NoError(t, plain.Body.Close())
	require.Equal(t, http.StatusUpgradeRequired, plain.StatusCode)

	socket, _, err := websocket.Dial(t.Context(), url, nil) //nolint:bodyclose // Dial has.
	require.NoError(t, err)
	defer socket.CloseNow() //nolint:errcheck // The test is over.
	conn, pinged := websocket.NetConn(t.Context(), socket, websocket.MessageBinary), make(chan error, 1)
	for _, size := range []int{1, 125, 126, 65535, 65536, 1 << 20} {
		sent, got := make([]byte, size), make([]byte, size)
		_, _ = rand.Read(sent)
		go func() {
			err := socket.Ping(t.Context())
			_, _ = conn.Write(sent)
			pinged <- err
		}()
		_, err := io.ReadFull(conn, got)
		require.NoError(t, err)
		require.NoError(t, <-pinged)
		require.Equal(t, sent, got)
	}
}
