package guestclient_test

import (
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/pkg/api"
)

// FuzzReplies has a guest answer every call with the same bytes. Each call ends, and none harms the driver.
func FuzzReplies(f *testing.F) {
	f.Add(framed(frame.Header, `{"id":"a"}`) + framed(frame.Stdout, "text") + framed(frame.Exit, `{"exit_code":1}`))
	f.Add(framed(frame.Data, `{"name":"a"}`) + framed(frame.End, ""))
	f.Add(framed(frame.Error, `{"code":"not_found","message":"no"}`))
	f.Fuzz(func(t *testing.T, reply string) {
		ctx, client := t.Context(), connect(t, func(stream io.Writer) { _, _ = io.WriteString(stream, reply) })
		failed := func(_ any, err error) error { return err }
		for _, err := range []error{
			failed(client.Wait(ctx, "a")), failed(client.Processes(ctx)), failed(client.Stat(ctx, "a")), client.List(ctx, "a", 1, func(api.Entry) error { return nil }),
			failed(client.Sample(ctx)), client.ReadFile(ctx, "a", io.Discard), client.Watch(ctx, "a", false, func(api.FileEvent) error { return nil }),
		} {
			require.NotErrorIs(t, err, io.EOF, "it would pass for a clean end")
		}
		output, err := client.Attach(ctx, "a", 0)
		for size := 0; err == nil; {
			var piece []byte
			_, piece, err = output.Next()
			size += len(piece)
			require.LessOrEqual(t, size, len(reply))
		}
	})
}
