package repl

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime/debug"
	"strings"
	"sync"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/services/rlm/internal/source"
)

const (
	maxAsking = 512
	// smallMessage is the size up to which a message takes none of the run's room.
	smallMessage = 2 << 10
	maxRead      = 2 << 20
	maxHits      = 1000
)

// Caller carries out the calls of a worker's code. Each method is called in the order of the calls, and
// returns the work, which runs beside the others'.
type Caller interface {
	Query(prompt string) func(context.Context) (string, error)
	Delegate(ctx context.Context, child Child) (func(context.Context) Result, error)
}

// Child is a call of rlm_agent.
type Child struct {
	Query   string
	Options json.RawMessage
	// Text is its context if Context has no source.
	Context source.Range
	Text    []byte
}

// Result is what rlm_agent returns.
type Result struct {
	Text   string `json:"text"`
	Tokens int64  `json:"tokens"`
	// Cost is in dollars, and Duration in seconds.
	Cost     float64 `json:"cost"`
	Duration float64 `json:"duration"`
	Children int     `json:"children"`
	Error    *string `json:"error"`
}

func (r *REPL) receive(from io.Reader) error {
	isReady := false
	for messages := bufio.NewReader(from); ; {
		release := func() {}
		m, err := readMessage(messages, func(size int64) (err error) {
			release, err = r.makeRoom(size)
			return err
		})
		if err != nil || m.ID == 0 {
			release()
		}
		if errors.Is(err, errGarbled) {
			return err
		} else if err != nil {
			// The interpreter's end has the cause.
			<-r.life.Done()
			return context.Cause(r.life)
		}
		if m.ID != 0 {
			r.serve(m, release)
			continue
		}
		r.mutex.Lock()
		switch b := r.block; {
		case m.Op == "ready" && !isReady:
			r.interpreters.cacheCompiled(m.body)
			isReady = true
			close(r.ready)
		case m.Op == "answer" && b != nil:
			b.answer = new(strings.ToValidUTF8(string(m.body), "\uFFFD"))
		case m.Op == "done" && b != nil:
			r.block = nil
			b.done <- m
		default:
			err = fmt.Errorf("%w: %.20q came out of turn", errGarbled, m.Op)
		}
		if r.mutex.Unlock(); err != nil {
			return err
		}
	}
}

func (r *REPL) makeRoom(size int64) (release func(), err error) {
	if size <= smallMessage {
		return func() {}, nil
	}
	r.mutex.Lock()
	if r.block != nil {
		// The wait is for other agents' calls.
		defer r.block.clock.Hold()()
	}
	r.mutex.Unlock()
	if err := r.interpreters.room.Acquire(r.life, size); err != nil {
		return func() {}, err
	}
	return sync.OnceFunc(func() { r.interpreters.room.Release(size) }), nil
}

// serve releases the message's room once it has been answered.
func (r *REPL) serve(m message, release func()) {
	if r.asking.Acquire(r.life, 1) != nil {
		release()
		return
	}
	r.mutex.Lock()
	b := r.block
	if b != nil {
		b.serving.Add(1)
	}
	r.mutex.Unlock()
	id, work := m.ID, r.prepare(b, m)
	if m.Op == "agent" {
		// Its text is on disk by now, and the child needs room too.
		release()
	}
	r.working.Go(func() {
		defer r.asking.Release(1)
		defer release()
		if b != nil {
			defer b.serving.Done()
		}
		defer r.recoverPanic()
		if err := work(); err != nil {
			_ = r.sendJSON(reply{id: id, failed: 1}, api.AsError(err), nil)
		}
	})
}

// recoverPanic keeps a fault that a worker's message has found from taking every team's service down.
func (r *REPL) recoverPanic() {
	if fault := recover(); fault != nil {
		slog.Error("serving a worker has panicked", "sandbox", r.sandbox, "panic", fault, "stack", string(debug.Stack()))
		r.end(api.Errorf(api.CodeInternal, "serving the worker has failed: %v", fault))
	}
}

// prepare returns what answers the message, unless it fails.
func (r *REPL) prepare(b *block, m message) func() error {
	refuse := func(err error) func() error { return func() error { return err } }
	answer := reply{id: m.ID}
	if b == nil {
		return refuse(api.Errorf(api.CodeNotRunning, "the block that this thread came from has ended"))
	}
	if m.Op == "llm" {
		query, resume := r.caller.Query(strings.ToValidUTF8(string(m.body), "\uFFFD")), b.clock.Hold()
		return func() error {
			defer resume()
			text, err := query(b.ctx)
			if err != nil {
				return err
			}
			r.send(answer.with([]byte(strings.ToValidUTF8(text, "\uFFFD"))))
			return nil
		}
	}
	child := Child{Query: m.Child.Query, Options: m.Child.Options, Text: m.body}
	within, err := r.context.Within(m.Start, m.Stop)
	if !m.Child.ByValue || m.Op != "agent" {
		if child.Context = within; err != nil {
			return refuse(err)
		}
	}
	if m.Op != "agent" {
		return func() error { return r.read(b.ctx, m, within) }
	}
	delegate, err := r.caller.Delegate(b.ctx, child)
	if err != nil {
		return refuse(err)
	}
	resume := b.clock.Hold()
	return func() error {
		defer resume()
		return r.sendJSON(answer, delegate(b.ctx), nil)
	}
}

func (r *REPL) sendJSON(answer reply, value any, err error) error {
	if err != nil {
		return err
	}
	body, err := api.Marshal(value)
	if err != nil {
		return err
	}
	r.send(answer.with(body))
	return nil
}

func (r *REPL) sendText(ctx context.Context, answer reply, within source.Range) error {
	encoded := answer.blank(int(within.Size()))
	if _, err := within.Read(ctx, encoded[replyHead:]); err != nil {
		return err
	}
	r.send(encoded)
	return nil
}

// searched are the buffers of ranges of which little may be sent.
var searched = sync.Pool{New: func() any { return new([]byte) }}

// sendAround sends what a search needs of a range, since moving text costs more than finding a literal in it.
func (r *REPL) sendAround(ctx context.Context, answer reply, within source.Range, literal []byte, margin int) (err error) {
	text := searched.Get().(*[]byte)
	defer searched.Put(text)
	if *text, err = within.Read(ctx, *text); err != nil {
		return err
	}
	r.send(answer.withSpans(*text, around(*text, literal, margin)))
	return nil
}

// read answers a question about the context. One that has changed ends the REPL, whatever its code would catch.
func (r *REPL) read(ctx context.Context, m message, within source.Range) (err error) {
	if err := r.readers.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.readers.Release(1)
	defer func() {
		if api.HasCode(err, api.CodeConflict) {
			r.end(err)
		}
	}()
	switch answer := (reply{id: m.ID}); {
	case m.Op == "read" && within.Size() <= maxRead:
		return r.sendText(ctx, answer, within)
	case m.Op == "around" && within.Size() <= maxRead && m.Count >= minMargin:
		return r.sendAround(ctx, answer, within, m.body, int(min(m.Count, maxRead)))
	case m.Op == "files":
		return r.sendJSON(answer, within.Parts(), nil)
	case m.Op == "skip":
		passed, offset, err := within.SkipLines(ctx, m.Count)
		return r.sendJSON(answer, map[string]int64{"passed": passed, "offset": offset}, err)
	case m.Op == "lookup":
		hits, err := within.Lookup(ctx, m.body, m.After, int(min(m.Count, maxHits)))
		return r.sendJSON(answer, hits, err)
	}
	return api.Errorf(api.CodeInvalid, "%.20q is nothing that a worker can ask for", m.Op)
}
