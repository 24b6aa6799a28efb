package guestclient

import (
	"context"
	"io"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/pkg/api"
)

// maxProcessSize bounds one process's description. The guest shortens long commands to fit.
const maxProcessSize = 128 << 10

// Output is a command's output as it comes. Closing or losing it does not end the command, unless
// that is a tool.
type Output struct {
	// Process describes the command. Its Offset is the first byte that Next returns.
	Process api.Process

	call *call
	exit api.Exit
	err  error
}

func (c *Client) output(ctx context.Context, request guestwire.Request) (*Output, error) {
	output := &Output{call: c.start(ctx, request, nil)}
	if err := output.readHeader(); err != nil {
		output.call.close()
		return nil, err
	}
	return output, nil
}

func (o *Output) readHeader() error {
	kind, payload, err := o.call.next()
	if err != nil {
		return err
	}
	if kind != frame.Header {
		return malformed("output without a header")
	}
	return decode(payload, maxProcessSize, &o.Process)
}

// Next returns the next piece of frame.Stdout or frame.Stderr, which is valid until the following
// call, and io.EOF after the exit. A lost connection is api.CodeUnavailable, and falling behind
// what a detached command keeps is api.CodeOutputGone.
func (o *Output) Next() (frame.Kind, []byte, error) {
	for o.err == nil {
		kind, payload, err := o.call.next()
		switch {
		case err != nil:
			o.err = err
		case kind == frame.Stdout, kind == frame.Stderr:
			return kind, payload, nil
		case kind == frame.Exit:
			if o.err = decode(payload, maxStatusSize, &o.exit); o.err == nil {
				o.err = io.EOF
			}
		}
	}
	o.call.close()
	return 0, nil, o.err
}

// Exit is how the command ended. It is valid once Next has returned io.EOF.
func (o *Output) Exit() api.Exit { return o.exit }

// Close releases both sides of the stream without waiting for the guest. It may be called while
// Next is blocked.
func (o *Output) Close() error {
	o.call.close()
	return nil
}
