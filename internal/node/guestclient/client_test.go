package guestclient_test

import (
	"context"
	"crypto/rand"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/pkg/api"
)

var key = []byte("key")

// connect returns a client of a guest that answers each call with reply and closes its stream.
func connect(t *testing.T, reply func(stream io.Writer)) *guestclient.Client {
	t.Helper()
	ours, theirs := net.Pipe()
	go func() {
		session, err := guestwire.Accept(theirs, key)
		for err == nil {
			var stream net.Conn
			if stream, err = session.Accept(); err == nil {
				_, _, _ = frame.NewReader(stream).Next()
				reply(stream)
				_ = stream.Close()
			}
		}
	}()
	client, err := guestclient.New(t.Context(), ours, key)
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func framed(kind frame.Kind, payload string) string {
	var encoded strings.Builder
	_ = frame.NewWriter(&encoded).Write(kind, []byte(payload))
	return encoded.String()
}

func TestBadRepliesAreErrors(t *testing.T) {
	header := framed(frame.Header, "{}")
	for name, test := range map[string]struct {
		reply string
		code  api.Code
	}{
		"nothing":         {"", api.CodeUnavailable},
		"no exit":         {header + framed(frame.Stdout, "text"), api.CodeUnavailable},
		"half a frame":    {header + framed(frame.Exit, "{}")[:6], api.CodeUnavailable},
		"oversized frame": {header + "\x01\xff\xff\xff\xff", api.CodeUnavailable},
		"no header":       {framed(frame.Stdout, "text"), api.CodeInternal},
		"bad exit":        {header + framed(frame.Exit, "["), api.CodeInternal},
		"empty error":     {framed(frame.Error, "null"), api.CodeInternal},
		"oversized error": {framed(frame.Error, `{"code":"conflict","message":"`+strings.Repeat("a", 1<<20)+`"}`), api.CodeInternal},
	} {
		t.Run(name, func(t *testing.T) {
			client := connect(t, func(stream io.Writer) { _, _ = io.WriteString(stream, test.reply) })
			output, err := client.Attach(t.Context(), "id", 0)
			for err == nil {
				_, _, err = output.Next()
			}
			require.NotErrorIs(t, err, io.EOF)
			assert.True(t, api.HasCode(err, test.code), err)
		})
	}
}

func TestEndlessListIsAnError(t *testing.T) {
	client := connect(t, func(stream io.Writer) {
		for many := strings.Repeat(framed(frame.Data, "{}"), 1000); ; {
			if _, err := io.WriteString(stream, many); err != nil {
				return
			}
		}
	})
	_, err := client.Processes(t.Context())
	require.ErrorContains(t, err, "too long")
}

// frozenConn passes the handshake and then neither reads nor writes.
type frozenConn struct {
	net.Conn
	reads int
	thaw  chan struct{}
}

func (c *frozenConn) Read(into []byte) (int, error) {
	if c.reads++; c.reads > 1 {
		<-c.thaw
	}
	return c.Conn.Read(into)
}

func TestCallsHonourTheirContextAgainstAFrozenGuest(t *testing.T) {
	ours, theirs := net.Pipe()
	frozen := &frozenConn{Conn: theirs, thaw: make(chan struct{})}
	defer close(frozen.thaw)
	go func() { _, _ = guestwire.Accept(frozen, key) }()
	client, err := guestclient.New(t.Context(), ours, key)
	require.NoError(t, err)
	defer client.Close()

	// There are more calls than may be opening at once.
	for range 20 {
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		require.ErrorIs(t, client.WriteFile(ctx, "file", 0, rand.Reader), context.DeadlineExceeded)
		cancel()
		ctx, cancel = context.WithTimeout(t.Context(), time.Millisecond)
		_, err := client.Exec(ctx, api.Exec{})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		cancel()
	}
}

func TestHandshakeWithASilentPeerEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, _ := net.Pipe()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := guestclient.New(ctx, ours, key)
		require.ErrorIs(t, err, context.DeadlineExceeded)

		ours, _ = net.Pipe()
		_, err = guestclient.New(t.Context(), ours, key)
		assert.True(t, api.HasCode(err, api.CodeUnavailable), err)
	})
}
