package gcs

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/internal/base/version"
)

const (
	firstPause   = time.Second
	longestPause = 30 * time.Second
)

type request struct {
	method, url string
	query       url.Values
	header      http.Header
	body        []byte
	// repeatable says that it does no harm if it arrives twice.
	repeatable bool
}

// reply is an answer that is no error. Whoever gets it from send closes its body.
type reply struct {
	status int
	header http.Header
	body   io.ReadCloser
	// length is that of the body, or -1 if it is not known.
	length int64
}

// statusError is an error that the server answered with.
type statusError struct {
	status  int
	message string
}

func (e *statusError) Error() string {
	return fmt.Sprintf("GCS answered %d %s: %s", e.status, http.StatusText(e.status), e.message)
}

// send makes one attempt. A status of 400 or more is a *statusError.
func (b *bucket) send(ctx context.Context, r request) (reply, error) {
	if len(r.query) > 0 {
		r.url += "?" + r.query.Encode()
	}
	outgoing, err := http.NewRequestWithContext(ctx, r.method, r.url, bytes.NewReader(r.body))
	if err != nil {
		return reply{}, err
	}
	maps.Copy(outgoing.Header, r.header)
	outgoing.Header.Set("User-Agent", "godel/"+version.String())
	response, err := b.client.Do(outgoing)
	if err != nil {
		return reply{}, err
	}
	if response.StatusCode < http.StatusBadRequest {
		return reply{response.StatusCode, response.Header, response.Body, response.ContentLength}, nil
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, 4<<10))
	var refusal struct{ Error struct{ Message string } }
	_ = json.Unmarshal(body, &refusal) // a body of another shape is shown whole
	return reply{}, &statusError{response.StatusCode, cmp.Or(refusal.Error.Message, string(body))}
}

// call decodes the answer's JSON into result unless that is nil.
func (b *bucket) call(ctx context.Context, r request, result any) (answer reply, err error) {
	attempt := func() (err error) {
		if answer, err = b.send(ctx, r); err != nil {
			return err
		}
		defer answer.body.Close()
		body, err := io.ReadAll(answer.body)
		if err != nil || result == nil {
			return err
		}
		return json.Unmarshal(body, result)
	}
	if r.repeatable {
		err = retry(ctx, attempt)
	} else {
		err = attempt()
	}
	return answer, err
}

// retry repeats attempt while its failure may pass, with growing pauses of random length.
func retry(ctx context.Context, attempt func() error) error {
	for limit := backoff.New(firstPause, longestPause); ; {
		err := attempt()
		if err == nil || !isTransient(err) {
			return err
		}
		if backoff.Sleep(ctx, rand.N(limit.Next())) != nil {
			return fmt.Errorf("%w; the last attempt: %w", ctx.Err(), err)
		}
	}
}

func isTransient(err error) bool {
	if refusal, ok := errors.AsType[*statusError](err); ok {
		return refusal.status == http.StatusRequestTimeout || refusal.status == http.StatusTooManyRequests || refusal.status >= http.StatusInternalServerError
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return lookup.IsTemporary || lookup.IsTimeout
	}
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		return true
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, net.ErrClosed) {
		return true
	}
	// net/http has no types for most of these.
	broken := []string{"connection refused", "connection reset", "broken pipe", "connection lost", "closed idle connection", "stream error", "GOAWAY"}
	return slices.ContainsFunc(broken, func(text string) bool { return strings.Contains(err.Error(), text) })
}
