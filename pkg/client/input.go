package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"godel.dev/godel/pkg/api"
)

// WriteStdin returns when the command has taken data. With last set, it then reads end of file.
func (c *Client) WriteStdin(ctx context.Context, id, process string, data []byte, last bool) error {
	return c.repeat(ctx, hadNoEffect, func() error { return c.once(ctx, stdinCall(id, process, bytes.NewReader(data), last), nil) })
}

// hadNoEffect says which writes can be repeated. After any other the command might get the bytes twice.
func hadNoEffect(err error) bool { return isUnreachable(err) || api.HasCode(err, api.CodeRateLimited) }

func stdinCall(id, process string, body io.Reader, last bool) call {
	return call{method: http.MethodPost, path: sandboxPath(id, "processes", process, "stdin"), query: url.Values{"close": {strconv.FormatBool(last)}}, body: body}
}

// piece is the result of one read of a command's input.
type piece struct {
	data []byte
	err  error
}

// input reads a piece only when one is asked for, so that pieces grow while a call is under way.
type input struct {
	from   io.Reader
	buffer []byte
	// reading has the result of the read that has begun, if any.
	reading chan piece
}

// next returns false if quiet comes first. A piece is valid until the following call.
func (in *input) next(quiet <-chan time.Time) (piece, bool) {
	if in.reading == nil {
		in.reading = make(chan piece, 1)
		go func(result chan<- piece) {
			count, err := in.from.Read(in.buffer)
			result <- piece{in.buffer[:count], err}
		}(in.reading)
	}
	select {
	case read := <-in.reading:
		in.reading = nil
		return read, true
	case <-quiet:
		return piece{}, false
	}
}

// putBack has next return the piece again.
func (in *input) putBack(read piece) {
	in.reading = make(chan piece, 1)
	in.reading <- read
}

const (
	// A burst begins after burstAfter pieces in a row that each come within burstGap and are smaller than burstPiece.
	burstAfter, burstGap, burstPiece = 8, 50 * time.Millisecond, 32 << 10
	// It is kept short, so that a server which restarts can let it finish.
	longestBurst, largestBurst = time.Second, 1 << 20
)

// copyStdin returns an error if the command would otherwise go on with only a part of its input.
func (c *Client) copyStdin(ctx context.Context, id, process string, streams Streams) error {
	// Each piece takes a round trip, so a distant server needs large ones. This is also SSH's window.
	in := &input{from: streams.Stdin, buffer: make([]byte, 2<<20)}
	for inRow := 0; ; {
		asked := time.Now()
		read, _ := in.next(nil)
		last := errors.Is(read.err, io.EOF)
		if read.err != nil && !last {
			return fmt.Errorf("reading standard input: %w", read.err)
		}
		if inRow++; !streams.Chatty || !read.isSmall() || time.Since(asked) > burstGap {
			inRow = 0
		}
		var err error
		if inRow < burstAfter {
			err = c.WriteStdin(ctx, id, process, read.data, last)
		} else {
			inRow, err = 0, c.writeBurst(ctx, id, process, read, in)
		}
		if isUnavailable(err) || api.HasCode(err, api.CodeRateLimited) || api.HasCode(err, api.CodeTimeout) {
			return errors.New("some input may not have arrived: " + err.Error())
		}
		// Any other refusal means that the command has ended or closed its input.
		if err != nil || last {
			return nil //nolint:nilerr // Its exit tells the rest.
		}
	}
}

func (p piece) isSmall() bool { return p.err == nil && len(p.data) < burstPiece }

// writeBurst sends small pieces in the body of one call, each as it comes. The call ends when the input
// pauses, which also keeps a proxy that waits for whole bodies from holding them for long.
func (c *Client) writeBurst(ctx context.Context, id, process string, read piece, in *input) error {
	body, feed := io.Pipe()
	answered := make(chan error, 1)
	go func() {
		answered <- c.once(ctx, stdinCall(id, process, body, false), nil)
		_ = body.Close()
	}()
	var sent []byte
	for began, more := time.Now(), true; more; {
		sent = append(sent, read.data...)
		if _, err := feed.Write(read.data); err != nil || len(sent) > largestBurst || time.Since(began) > longestBurst {
			break
		}
		if read, more = in.next(time.After(burstGap)); more && !read.isSmall() {
			in.putBack(read)
			break
		}
	}
	_ = feed.Close()
	err := <-answered
	if hadNoEffect(err) {
		return c.WriteStdin(ctx, id, process, sent, false)
	}
	return err
}
