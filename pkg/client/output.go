package client

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"sync"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/pkg/api"
)

// converse copies a process's streams until its output ends. next gives the call that continues at
// an offset, which is negative until the server has named one.
func (c *Client) converse(ctx context.Context, id, process string, streams Streams, next func(offset int64) call) (*api.Exit, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	reader := outputReader{client: c, streams: streams, offset: -1}
	begin := sync.OnceFunc(func() {
		if streams.Stdin != nil {
			go func() {
				if err := c.copyStdin(ctx, id, process, streams); err != nil {
					cancel(err)
				}
			}()
		}
		if streams.Resizes != nil {
			go c.passResizes(ctx, id, process, streams.Resizes)
		}
	})
	reader.begun = func(header api.Process) error {
		if reader.offset < 0 && streams.Started != nil {
			streams.Started(header)
		}
		begin()
		return nil
	}
	err := c.repeat(ctx, isUnavailable, func() error { return reader.read(ctx, next(reader.offset)) })
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return reader.exit, nil
}

func (c *Client) passResizes(ctx context.Context, id, process string, sizes <-chan api.TerminalSize) {
	for {
		select {
		case size, open := <-sizes:
			if !open {
				return
			}
			_ = c.Resize(ctx, id, process, size)
		case <-ctx.Done():
			return
		}
	}
}

type outputReader struct {
	client  *Client
	streams Streams
	// begun gets each stream's header, before offset is set from it.
	begun  func(api.Process) error
	offset int64
	exit   *api.Exit
}

func (o *outputReader) read(ctx context.Context, request call) error {
	request.header = http.Header{"Accept": {frame.ContentType}}
	body, err := o.client.open(ctx, request)
	if err != nil {
		return err
	}
	defer body.Close()
	buffered := bufio.NewReader(body)
	for frames := frame.NewReader(buffered); ; {
		kind, payload, err := frames.Next()
		if err != nil {
			return o.client.broken(ctx, err)
		}
		switch kind {
		case frame.Header:
			var process api.Process
			if err = json.Unmarshal(payload, &process); err == nil {
				err = o.begun(process)
			}
			o.offset = process.Offset - process.Redraw
		case frame.Stdout:
			err = o.write(o.streams.Stdout, payload)
		case frame.Stderr:
			err = o.write(o.streams.Stderr, payload)
		case frame.Error:
			fault := new(api.Error)
			return cmp.Or[error](json.Unmarshal(payload, fault), fault)
		case frame.Exit, frame.End:
			// Reading to the end lets the connection be used again.
			defer func() { _, _ = buffered.Peek(1) }()
			if kind == frame.End {
				return nil
			}
			return json.Unmarshal(payload, &o.exit)
		}
		if err != nil {
			return err
		}
	}
}

func (o *outputReader) write(to io.Writer, data []byte) (err error) {
	o.offset += int64(len(data))
	if to != nil {
		_, err = to.Write(data)
	}
	return err
}
