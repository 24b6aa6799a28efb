package guestclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hashicorp/yamux"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/pkg/api"
)

const (
	uploadPiece = 64 << 10
	// maxStatusSize bounds an error or an exit, which end up in logs and events.
	maxStatusSize = 64 << 10
)

var errCallClosed = errors.New("the call to the guest was closed")

// call is one stream. Any use of a yamux stream can block on a frozen peer whatever its deadline,
// so only the call's own goroutines touch it, and the caller waits on channels.
type call struct {
	caller  context.Context
	ctx     context.Context
	end     context.CancelCauseFunc
	replies chan reply
}

type reply struct {
	kind    frame.Kind
	payload []byte
}

// start sends request, and then upload if it is not nil. The caller closes the call.
func (c *Client) start(ctx context.Context, request guestwire.Request, upload io.Reader) *call {
	if c.view != nil && request.Operation.IsViewable() {
		view := *c.view
		view.Operation, request.Operation, request.View = request.Operation, guestwire.OpView, &view
	}
	started := &call{caller: ctx, replies: make(chan reply)}
	started.ctx, started.end = context.WithCancelCause(ctx)
	go func() { started.end(started.run(c.session.Session, request, upload)) }()
	return started
}

// do makes a call whose reply is only success or failure.
func (c *Client) do(ctx context.Context, request guestwire.Request) error {
	return c.start(ctx, request, nil).finish(nil)
}

func (c *call) close() { c.end(errCallClosed) }

func (c *call) run(session *yamux.Session, request guestwire.Request, upload io.Reader) error {
	header, err := json.Marshal(request)
	if err != nil {
		return err
	}
	if len(header) > frame.MaxPayload {
		return api.Errorf(api.CodeTooLarge, "the request takes %d bytes, and the limit is %d", len(header), frame.MaxPayload)
	}
	if err := c.ctx.Err(); err != nil {
		return err
	}
	stream, err := session.OpenStream()
	if err != nil {
		return lost(err)
	}
	context.AfterFunc(c.ctx, func() {
		_ = stream.SetDeadline(time.Unix(1, 0))
		_ = stream.Close()
	})
	requests := frame.NewWriter(stream)
	if err := requests.Write(frame.Header, header); err != nil {
		return lost(err)
	}
	if upload != nil {
		go c.send(requests, upload)
	}
	return c.receive(stream)
}

// send leaves a failure to write to receive, which learns its cause.
func (c *call) send(requests *frame.Writer, upload io.Reader) {
	piece := make([]byte, uploadPiece)
	for c.ctx.Err() == nil {
		count, err := upload.Read(piece)
		if count > 0 && requests.Write(frame.Data, piece[:count]) != nil {
			return
		}
		if err == io.EOF {
			_ = requests.Write(frame.End, nil)
			return
		}
		if err != nil {
			c.end(fmt.Errorf("reading the data to send: %w", err))
		}
	}
}

func (c *call) receive(stream io.Reader) error {
	// Two readers take turns, so that one's payload stays valid while the other reads ahead.
	current, other := frame.NewReader(stream), frame.NewReader(stream)
	for {
		kind, payload, err := current.Next()
		if err != nil {
			return lost(err)
		}
		select {
		case c.replies <- reply{kind, payload}:
			current, other = other, current
		case <-c.ctx.Done():
			return nil
		}
	}
}

// next returns the next frame, valid until the following call. A frame.Error becomes the error.
func (c *call) next() (frame.Kind, []byte, error) {
	if c.ctx.Err() == nil {
		select {
		case received := <-c.replies:
			if received.kind == frame.Error {
				return 0, nil, decodeError(received.payload)
			}
			return received.kind, received.payload, nil
		case <-c.ctx.Done():
		}
	}
	if err := c.caller.Err(); err != nil {
		return 0, nil, err
	}
	return 0, nil, context.Cause(c.ctx)
}

// finish passes each frame.Data to use, if it is not nil, until frame.End, and closes the call.
func (c *call) finish(use func(data []byte) error) error {
	defer c.close()
	for {
		kind, payload, err := c.next()
		if err != nil || kind == frame.End {
			return err
		}
		if kind == frame.Data && use != nil {
			if err := use(payload); err != nil {
				return err
			}
		}
	}
}

// lost does not wrap its cause, which may be io.EOF and must not pass for a clean end.
func lost(cause error) error {
	return api.Errorf(api.CodeUnavailable, "the connection to the guest was lost: %v", cause)
}

func decode(payload []byte, limit int, into any) error {
	if len(payload) > limit {
		return malformed(fmt.Sprintf("%d bytes where at most %d belong", len(payload), limit))
	}
	if err := json.Unmarshal(payload, into); err != nil {
		return malformed(err.Error())
	}
	return nil
}

func decodeError(payload []byte) error {
	var reported api.Error
	if err := decode(payload, maxStatusSize, &reported); err != nil {
		return err
	}
	if reported.Code == "" || reported.Message == "" {
		return malformed("an error with no code or no message")
	}
	return &reported
}

func malformed(what string) error {
	return api.Errorf(api.CodeInternal, "the guest sent a malformed reply: %s", what)
}
