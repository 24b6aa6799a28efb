package httpapi

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"godel.dev/godel/internal/base/relay"
	"godel.dev/godel/pkg/api"
)

const (
	// writePiece is the most that one write takes, so that a large answer shows its progress.
	writePiece = 128 << 10
	// muchData is what a call must have moved before its buffers can be full.
	muchData = 32 << 10
	// lastWords is how long a client gets for what is left to read or write when its call has ended.
	lastWords = 30 * time.Second
)

// pacedCall is the response and the request's body of a call, which note when they wait for the client.
type pacedCall struct {
	http.ResponseWriter
	body  io.ReadCloser
	pacer *pacer

	// reading and writing are when the read and the write under way began, or zero. holding is that write's size.
	reading, writing, holding atomic.Int64
	// digesting is when the handler got the last of its input, if it has not asked for more since.
	digesting, moved         atomic.Int64
	patient, brokenOff       atomic.Bool
	expectsAnswer, answering atomic.Bool
	// hasReadDeadline says that the handler has set one.
	bodyEnded, hasReadDeadline atomic.Bool
	// hijacked is the connection, once the handler has taken it over.
	hijacked atomic.Pointer[pacedConn]
	isLarge  bool

	// The pacer's mutex guards the rest.
	team            *teamLoad
	turn            chan struct{}
	admitted, ended bool
	weight          api.Size
	// blocked is as of the last sample.
	blocked, admittedAt, slowUntil time.Duration
}

type callKey struct{}

func callOf(ctx context.Context) *pacedCall {
	call, _ := ctx.Value(callKey{}).(*pacedCall)
	return call
}

// BePatient frees the call of ctx from the deadline for progress. It is for a command's input and
// output, at which a person may sit for hours. The team's budget still holds.
func BePatient(ctx context.Context) {
	if call := callOf(ctx); call != nil {
		call.patient.Store(true)
	}
}

// ExpectAnswer starts the probation of the call of ctx only with its answer, which is about to begin.
// On a busy host, calls would otherwise be admitted faster than they show that they are slow.
func ExpectAnswer(ctx context.Context) {
	if call := callOf(ctx); call != nil {
		call.expectsAnswer.Store(true)
	}
}

// WasBrokenOff reports whether the server has ended the call of ctx because its client stood still.
func WasBrokenOff(ctx context.Context) bool {
	call := callOf(ctx)
	return call != nil && call.brokenOff.Load()
}

func (p *pacer) pace(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		call := &pacedCall{ResponseWriter: w, body: r.Body, pacer: p}
		r = r.WithContext(context.WithValue(r.Context(), callKey{}, call))
		if call.bodyEnded.Store(r.ContentLength == 0); r.ContentLength != 0 {
			r.Body = pacedBody{call}
		}
		p.add(call)
		defer call.end()
		handler.ServeHTTP(call, r)
	})
}

// end bounds what the server does after the handler: it sends the rest, and reads what is left of the body.
func (c *pacedCall) end() {
	if c.pacer.remove(c); c.hijacked.Load() != nil || c.brokenOff.Load() {
		return
	}
	if c.Header().Get("Connection") == "close" && c.Header().Get("Content-Length") != "" && !c.bodyEnded.Load() {
		c.linger()
		return
	}
	deadline := time.Now().Add(min(lastWords, c.pacer.progress))
	if _ = c.control().SetWriteDeadline(deadline.Add(lastWords)); !c.bodyEnded.Load() && !c.hasReadDeadline.Load() {
		_ = c.control().SetReadDeadline(deadline)
	}
}

// linger ends the connection of a whole answer that came before the end of its request. Closing it with
// unread bytes would reset it, and the client would get that error in place of the answer.
func (c *pacedCall) linger() {
	deadline := time.Now().Add(time.Second)
	if c.control().SetWriteDeadline(deadline.Add(lastWords)) != nil || c.control().Flush() != nil {
		return
	}
	if conn, _, err := c.control().Hijack(); err == nil {
		defer conn.Close()
		_ = conn.SetDeadline(deadline)
		_, _ = io.Copy(io.Discard, conn)
	}
}

func (c *pacedCall) control() *http.ResponseController {
	return http.NewResponseController(c.ResponseWriter)
}

func (c *pacedCall) blockedFor(now time.Duration) (longest time.Duration) {
	for _, since := range []int64{c.reading.Load(), c.writing.Load()} {
		if since != 0 {
			longest = max(longest, now-time.Duration(since))
		}
	}
	return longest
}

// weigh says what the call counts for now. The slower a team's other clients are, the longer a new call is on probation.
func (c *pacedCall) weigh(now time.Duration) (weight api.Size, slow bool) {
	if c.blocked > blockedAfter {
		c.slowUntil = now + slowFor
	}
	if c.expectsAnswer.Load() && (c.answering.Load() || now-c.admittedAt > maxProbation) {
		c.expectsAnswer.Store(false)
		c.admittedAt = now
	}
	age := now - c.admittedAt
	switch share := min(float64(c.team.slow)/float64(c.team.budget), 1); {
	case c.brokenOff.Load():
		return 0, false
	case now < c.slowUntil:
		return callCost + api.Size(c.holding.Load()), true
	case c.isHeldUp(now):
		return callCost, true
	case age < maxProbation && c.moved.Load() > muchData:
		// The kernel's buffers take the first megabytes, whether or not the client reads.
		return callCost, true
	case c.expectsAnswer.Load(), age < minProbation+time.Duration(share*float64(maxProbation)):
		return callCost, false
	}
	return 0, false
}

// isHeldUp reports whether the call's input waits for the sandbox. That is not the client's fault, so it is not broken off.
func (c *pacedCall) isHeldUp(now time.Duration) bool {
	since := time.Duration(c.digesting.Load())
	return since != 0 && now-since > blockedAfter && c.moved.Load() > muchData
}

// take reads the call's input, and notes when the handler is slow to come for more.
func (c *pacedCall) take(from io.Reader, into []byte) (int, error) {
	c.digesting.Store(0)
	count, err := from.Read(into)
	if c.moved.Add(int64(count)); err == nil && count > 0 {
		c.digesting.Store(int64(c.pacer.now()))
	}
	return count, err
}

func (c *pacedCall) setWeight(weight api.Size) {
	c.team.held, c.weight = c.team.held+weight-c.weight, weight
}

// breakOff leaves a client that has only stopped sending the time to read why.
func (c *pacedCall) breakOff() {
	if c.brokenOff.Swap(true) {
		return
	}
	if conn := c.hijacked.Load(); conn != nil {
		// Closing a TLS connection can block.
		go relay.Reset(conn)
		return
	}
	deadline := time.Now()
	if _ = c.control().SetReadDeadline(deadline); c.writing.Load() == 0 {
		deadline = deadline.Add(lastWords)
	}
	_ = c.control().SetWriteDeadline(deadline)
}

func (c *pacedCall) Write(data []byte) (written int, err error) {
	c.answering.Store(true)
	c.holding.Store(int64(len(data)))
	defer c.holding.Store(0)
	defer c.writing.Store(0)
	for piece := range slices.Chunk(data, writePiece) {
		c.writing.Store(int64(c.pacer.now()))
		count, err := c.ResponseWriter.Write(piece)
		c.moved.Add(int64(count))
		if written += count; err != nil {
			return written, err
		}
	}
	return written, nil
}

func (c *pacedCall) FlushError() error {
	c.answering.Store(true)
	c.writing.Store(int64(c.pacer.now()))
	defer c.writing.Store(0)
	return c.control().Flush()
}

func (c *pacedCall) SetReadDeadline(deadline time.Time) error {
	c.hasReadDeadline.Store(true)
	return c.control().SetReadDeadline(deadline)
}

func (c *pacedCall) Unwrap() http.ResponseWriter { return c.ResponseWriter }

type pacedBody struct{ call *pacedCall }

func (b pacedBody) Read(into []byte) (int, error) {
	c := b.call
	c.reading.Store(int64(c.pacer.now()))
	defer c.reading.Store(0)
	count, err := c.take(c.body, into)
	switch {
	case errors.Is(err, io.EOF):
		c.bodyEnded.Store(true)
	case err != nil && c.brokenOff.Load():
		err = api.FieldErrorf(api.CodeTimeout, "body", "stood still for %s, or for %s while the team had many slow clients", c.pacer.progress, c.pacer.crowded)
	}
	return count, err
}

func (b pacedBody) Close() error { return b.call.body.Close() }
