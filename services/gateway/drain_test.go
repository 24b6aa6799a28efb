package gateway

import (
	"context"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/wire/httpapi"
)

func TestAGatewayThatStopsRefusesNewCallsAndAnswersItsOwn(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	calls := newDrain(listener)
	calls.timeout = time.Minute
	serving, cancel := calls.after(ctx)
	defer cancel()
	served := make(chan error, 1)
	go func() {
		served <- httpapi.Serve(serving, calls, calls.count(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			stop()
			for {
				conn, err := net.Dial("tcp", listener.Addr().String())
				if err != nil {
					break
				}
				_ = conn.Close()
			}
			if r.Context().Err() == nil {
				_, _ = io.WriteString(w, "answered")
			}
		})))
	}()
	response, err := http.Get("http://" + listener.Addr().String())
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, "answered", string(body))
	require.ErrorIs(t, <-served, context.Canceled)
}
