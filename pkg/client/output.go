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
	reader.begun = sync.OnceFunc(func() {
		if streams.Stdin != nil {
			go func() {
				if err := c.copyStdin(ctx, id, process, streams.Stdin); err != nil {
					cancel(err)
				}
			}()
		}
		if streams.Resizes != nil {
			go c.passResizes(ctx, id, process, streams.Resizes)
		}
	})
	err := c.repeat(ctx, isUnavailable, func() error {
		request := next(reader.offset)
		request.header = http.Header{"Accept": {frame.ContentType}}
		body, err := c.open(ctx, request)
		if err != nil {
			return err
		}
		defer body.Close()
		return reader.read(ctx, body)
	})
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
	begun   func()
	offset  int64
	exit    *api.Exit
}

func (o *outputReader) read(ctx context.Context, body io.Reader) error {
	buffered := bufio.NewReader(body)
	for frames := frame.NewReader(buffered); ; {
		kind, payload, err := frames.Next()
		if err != nil {
			return o.client.broken(ctx, err)
		}
		switch kind {
		case frame.Header:
			var process api.Process
			err = json.Unmarshal(payload, &process)
			if o.offset < 0 && o.streams.Started != nil {
				o.streams.Started(process)
			}
			o.offset = process.Offset
			o.begun()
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
